"""Users' detectors and aligners. Both answer with a box or with five points."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.errors import ImageError
from dfm.faces.face import Face
from dfm.faces.five_points import fit_head
from dfm.faces.transforms import Affine, placement_of_box
from dfm.methods.contracts import Aligner, Detector, Failure
from dfm.methods.image_values import Alignment, Detection, Role
from dfm.methods.settings import Settings
from dfm.methods.users import calls
from dfm.methods.users.photograph import Photograph
from dfm.methods.users.program import Program
from dfm.named_arrays import Arrays


def _placement(place: NDArray[np.float64] | None, program: Program) -> Affine:
    if place is None:
        raise ImageError(f"no face found by {program.name}")
    if place.shape == (4,):
        return placement_of_box(tuple(place.tolist()))
    return fit_head(place).placement


class UserDetector(Detector[Settings]):
    program: Program

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return self.program.fit(lambda: list(map(Photograph, faces)))

    def find(self, pixels: Grey, colours: Path | NDArray[Any]) -> Detection:
        place = self.program.call(calls.find, colours, state=self.state)
        placement = _placement(place, self.program)
        if place.shape == (4,):
            found = Detection(tuple(place.tolist()), placement, box_is_the_face=True)
        else:
            found = Detection.of_points(place)
        Face.given(pixels, found.box)  # raises if it shows nothing
        return found


class UserAligner(Aligner[Settings]):
    program: Program

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return self.program.fit(lambda: list(map(Photograph, faces)))

    def align(self, faces: Sequence[Face], role: Role) -> list[Alignment | Failure]:
        return [self._attempt(face) for face in faces]

    def show(self, face: Face, alignment: Alignment) -> Face:
        moved = super().show(face, alignment)
        return replace(moved, origin=face.origin._replace(box=None))

    def _attempt(self, face: Face) -> Alignment | Failure:
        try:
            place = self.program.call(calls.align, Photograph(face), state=self.state)
            placement = _placement(place, self.program)
        except (ImageError, OSError) as error:
            return error
        if not replace(face, placement=placement).is_kept:
            return ImageError(f"{self.program.name} moved the face out of its surroundings")
        return Alignment(placement)
