"""Matching prepared images with the cohort, for their calibration."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dfm.errors import Fault
from dfm.faces.framing import Side
from dfm.methods.calibration import GALLERY_WEIGHT, centre_and_spread, neutral
from dfm.methods.image_values import Role
from dfm.methods.matching import PROTOTYPE, SIDE, Matching
from dfm.methods.pipeline import Pipeline
from dfm.methods.prototypes import no_prototypes
from dfm.named_arrays import Arrays


class Calibrator:
    def __init__(self, method: Pipeline) -> None:
        assert method.cohort is not None
        self._method, self._cohort, self._matching = method, method.cohort, Matching(method)

    def calibrate(self, images: Arrays, role: Role) -> tuple[NDArray[np.float32], dict[int, Fault]]:
        """With the images on whose pairs a user's code fails. Their rows mean nothing."""
        count = len(images[self._method.descriptor.array])
        faults: dict[int, Fault] = {}
        if not self._cohort.state:
            return neutral(role, count), faults
        if role == "probe":
            found = centre_and_spread(self._scores(self._as_gallery, images, "probe", faults))
        else:
            found = GALLERY_WEIGHT * (self._centres(images, faults) - self._usual_centres)
        return np.nan_to_num(found).astype(np.float32), faults

    @cached_property
    def _as_gallery(self) -> Arrays:
        images = self._cohort.images("gallery")
        if self._method.has_prototypes:
            count = len(images[self._method.descriptor.array])
            images[PROTOTYPE] = no_prototypes(self._method, count)
        return images

    @cached_property
    def _usual_centres(self) -> NDArray[np.float64]:
        """For each side, of the cohort's own faces."""
        faults: dict[int, Fault] = {}
        centres = self._centres(self._as_gallery, faults)
        for fault in faults.values():
            raise fault.as_error("the cohort's faces cannot be matched")
        return np.asarray(np.median(centres, axis=0))

    def _centres(self, gallery: Arrays, faults: dict[int, Fault]) -> NDArray[np.float64]:
        """(images, side). Only where the probe chooses the side do the sides differ."""
        cohort, centres = self._cohort.images("probe"), []
        for side in Side if self._method.spec.frame.side == "auto" else [Side.FULL]:
            cohort[SIDE] = np.full(len(cohort[self._method.descriptor.array]), side, np.int8)
            scores = self._scores(gallery, cohort, "gallery", faults)
            centres.append(centre_and_spread(scores)[:, 0])
        return np.broadcast_to(np.column_stack(centres), (len(centres[0]), len(Side)))

    def _scores(
        self, gallery: Arrays, probes: Arrays, role: Role, faults: dict[int, Fault]
    ) -> NDArray[np.float32]:
        """With a row for each image in this `role`."""
        array = self._method.descriptor.array
        own, others = (probes, gallery) if role == "probe" else (gallery, probes)
        rows, columns = np.divmod(
            np.arange(len(own[array]) * len(others[array])), len(others[array])
        )
        pairs = (columns, rows) if role == "probe" else (rows, columns)
        found = self._matching.match(gallery, probes, pairs, fields=False)
        faults |= {int(rows[n]): fault for n, fault in found.faults.items()}
        return found.values["score"].reshape(len(own[array]), -1)
