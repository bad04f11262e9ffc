"""Placing the face of a manifest's row: by its box, by its eyes, or by search."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dfm.data.images import Grey
from dfm.data.manifest import Entry
from dfm.faces.face import Face, Origin
from dfm.faces.finder import find_face, find_frontal_face, fit_finder, settle
from dfm.faces.framing import subsample
from dfm.named_arrays import Arrays

ENOUGH_PLACED = 8  # with this many faces placed by the user, none is searched for in order to fit
MOST_DETECTED = 48


def locate(pixels: Grey, entry: Entry, model: Arrays | None) -> Face:
    """Before there is a model, a search can only find frontal faces."""
    if not entry.detect:
        return Face.given(pixels, entry.box, entry.eyes).seen_in(entry.path)
    found = find_frontal_face(pixels) if model is None else find_face(pixels, model)
    return replace(found, origin=Origin(entry.path, None))


def training_faces(
    entries: Sequence[Entry], load: Callable[[Entry], Face | None], detecting: bool
) -> tuple[list[Face], Arrays]:
    """The faces to fit a model on, and the finder's part of that model if `detecting`.

    The finder learns from these faces, so what it finds is framed as they are.
    """
    placed = [entry for entry in entries if not entry.detect]
    unplaced = [entry for entry in entries if entry.detect]
    faces = list(filter(None, map(load, placed)))
    if unplaced and len(faces) < ENOUGH_PLACED:
        spread = subsample(unplaced, MOST_DETECTED)
        faces += settle(list(filter(None, map(load, spread))))
    return faces, fit_finder(faces) if faces and detecting else {}
