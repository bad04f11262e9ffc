"""Seeded score matrices with many ties. NumPy alone, so other environments can load it."""

import numpy as np


def random_matrix(seed):
    """Scores (probe, gallery), and the subjects of both. A quarter of the probes are strangers."""
    rng = np.random.RandomState(seed)
    gallery = np.repeat(np.arange(23), 1 + seed % 2)
    probes = rng.randint(0, 31, 97)
    scores = rng.normal(5, 1, (97, len(gallery))) - 2 * (probes[:, None] == gallery)
    return (np.round(scores * 8) / 8 if seed % 3 else scores).astype(np.float32), probes, gallery
