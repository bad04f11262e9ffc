from itertools import product

import numpy as np
import pytest

from dfm.features import pca_sift, sift
from dfm.features.pca import UNIT, fit_projection, to_unit_length

IMAGE = np.random.default_rng(0).uniform(0, 2, (60, 45)).astype(np.float32)


def sift_at(image, row, column, cell, root):
    """One descriptor, by voting pixel after pixel."""
    histogram = np.zeros((4, 4, 8))
    near = range(1 - sift.margin(cell), sift.margin(cell))
    for y, x in product(near, near):
        dy = image[row + y + 1, column + x] - image[row + y - 1, column + x]
        dx = image[row + y, column + x + 1] - image[row + y, column + x - 1]
        turn = (np.arctan2(dy, dx) / (np.pi / 4) - np.arange(8) + 4) % 8 - 4
        shares = (
            np.maximum(0, 1 - abs(d))
            for d in (y / cell + 1.5 - np.arange(4), x / cell + 1.5 - np.arange(4), turn)
        )
        histogram += np.hypot(dy, dx) * np.einsum("i,j,k->ijk", *shares)
    vector = histogram.ravel()
    vector = np.sqrt(vector) if root else np.minimum(vector / np.linalg.norm(vector), 0.2)
    return 512 * vector / np.linalg.norm(vector)


@pytest.mark.parametrize("cell", [2, 4])
@pytest.mark.parametrize("root", [False, True])
def test_dense_sift_equals_voting(cell, root):
    dense, margin = sift.dense_sift(IMAGE, cell, root=root), sift.margin(cell)
    assert dense.shape == (60 - 2 * margin, 45 - 2 * margin, 128)
    for row, column in [(0, 0), (7, 3), (len(dense) - 1, dense.shape[1] - 1)]:
        expected = sift_at(IMAGE, row + margin, column + margin, cell, root)
        np.testing.assert_allclose(dense[row, column], expected, atol=0.51)


@pytest.mark.parametrize("whitening", [0, 1])
def test_projection_is_pca_and_exact_in_float32(whitening):
    rows = sift.dense_sift(IMAGE, 2, root=True).reshape(-1, 128)
    mean, basis = fit_projection([rows[:100], rows[100:]], 30, whitening)
    _, singular, vectors = np.linalg.svd(rows - rows.mean(0), full_matrices=False)
    lengths = np.linalg.norm(basis, axis=0)
    assert (np.abs(vectors[:30] @ basis).diagonal() / lengths > 0.999).all()
    gains = lengths * singular[:30] ** whitening
    np.testing.assert_allclose(gains, gains[0], rtol=0.01)
    np.testing.assert_array_equal(rows @ basis.astype(np.float32), rows.astype(int) @ basis)
    np.testing.assert_allclose(mean, rows.mean(0), atol=0.501)


def test_unit_length_is_exact_and_close():
    vectors = np.rint(1e3 * np.random.default_rng(1).normal(size=(5000, 30)) ** 3)
    unit = to_unit_length(vectors)
    assert (np.abs(unit).sum(-1) == UNIT).all()
    assert np.abs(unit - UNIT * vectors / np.abs(vectors).sum(-1, keepdims=True)).max() <= 1.001


@pytest.mark.parametrize(("cell", "root", "stride"), [(2, True, 1), (2, True, 2), (4, False, 2)])
def test_describing_in_runs_equals_projecting_each_descriptor(cell, root, stride):
    settings = pca_sift.PcaSift(cell=cell, root_sift=root)
    model, dense = settings.fit([IMAGE]), settings.sift(IMAGE, 1)[::stride, ::stride]
    expected = to_unit_length((dense.astype(int) - model["pca_mean"]) @ model["pca_basis"])
    np.testing.assert_array_equal(settings.describe(IMAGE, model, stride=stride), expected)
    np.testing.assert_array_equal(settings.sift(IMAGE, stride), dense)
