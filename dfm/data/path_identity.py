"""When two of a manifest's labels name one path."""

import posixpath
from collections.abc import Iterable
from itertools import chain, count, repeat

import numpy as np
from numpy.typing import NDArray

from dfm.data.names import composed


def path_keys(labels: list[str], folder: str = "") -> list[str]:
    """Equal where two labels are one path."""
    text = f"/{'/'.join(labels)}/"
    if text.isascii() and not any(part in text for part in ("//", "/./", "/../")):
        return labels
    return [composed(posixpath.normpath(posixpath.join(folder, label))) for label in labels]


def same_file(probes: Iterable[str], gallery: Iterable[str]) -> NDArray[np.bool_]:
    """(probe, gallery): whether the two labels are one path."""
    return np.asarray(np.equal.outer(*file_codes(probes, gallery)))


def file_codes(first: Iterable[str], *others: Iterable[str]) -> list[NDArray[np.int32]]:
    """For each label: a number for its path if the first list has that path, or else -1."""
    own = path_keys(list(first))
    codes = dict(zip(own, count()))
    sides = chain([own], (path_keys(list(labels)) for labels in others))
    return [np.fromiter(map(codes.get, keys, repeat(-1)), np.int32) for keys in sides]
