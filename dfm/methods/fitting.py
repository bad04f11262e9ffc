"""Fitting a method's stages in order. A state that another method has fitted is taken as it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dfm.data.images import Grey, pixel_digest
from dfm.errors import ImageError
from dfm.faces.face import Face
from dfm.methods.image_results import Failures
from dfm.methods.image_values import SourceImage
from dfm.methods.keys import key_of
from dfm.methods.preparation import Preparation, without
from dfm.methods.spec import Part, stage_of
from dfm.methods.training import (
    AlignedTraining,
    OnDemand,
    PairedTraining,
    attempt,
    nothing_to_fit_on,
)
from dfm.named_arrays import Arrays, digest_of

States = Mapping[str, Arrays]  # by the part of a method


@dataclass
class TrainingSet:
    tried: list[SourceImage]  # of the images that were offered
    failures: Failures
    images: list[SourceImage]  # whose faces the stages are fitted on
    stamp: list[Any] = field(default_factory=list)  # which stands for those faces in keys

    def add(self, image: SourceImage, stamp: Any) -> None:
        self.images.append(image)
        self.stamp.append(stamp)


@dataclass(frozen=True)
class Fitted:
    training: TrainingSet
    state_keys: dict[Part, str]  # of the stages that have a state


def _as_stored(state: Arrays) -> Arrays:
    """The order of an array in memory can decide that of a sum of floats."""
    return {name: np.ascontiguousarray(values) for name, values in state.items()}


class Fitting:
    def __init__(
        self,
        images: Sequence[SourceImage],
        *,
        searches: bool = False,
        stored_state: Callable[[str], Arrays | None] = lambda _: None,
    ) -> None:
        """`searches` says that the manifest marks some faces, of any role, to be searched for."""
        self._images, self._searches, self._stored_state = images, searches, stored_state
        self.states: dict[str, Arrays] = {}  # by key
        self._first_faces: dict[str, TrainingSet] = {}

    def fit_detector(self, preparation: Preparation, taken: States | None = None) -> Fitted:
        pipeline, training = preparation.pipeline, self._before_detector(preparation)
        searches = self._searches or any(pipeline.spec.searches)
        if not (searches or pipeline.detector.supplied_key):
            return Fitted(training, state_keys={})
        fit = partial(pipeline.detector.fit, OnDemand(training.images, preparation.face))
        if taken and "detector" in taken:
            state_keys = self._take(preparation, "detector", taken["detector"])
        else:
            state_keys = self._settle(preparation, "detector", fit, training.stamp)
        return Fitted(self._after_detector(preparation, training), state_keys)

    def fit(self, preparation: Preparation, taken: States | None = None) -> Fitted:
        """The parts whose states are `taken` from another config are not fitted."""
        pipeline, keys = preparation.pipeline, preparation.keys
        detected = self.fit_detector(preparation, taken)
        training, state_keys = detected.training, detected.state_keys

        def settle(part: Part, fit: Callable[[], Arrays], *determinants: Any) -> None:
            if taken and part in taken:
                state_keys.update(self._take(preparation, part, taken[part]))
            else:
                state_keys.update(self._settle(preparation, part, fit, determinants))

        aligned = AlignedTraining(preparation, training.images)
        found = keys.faces(searched=True), pipeline.spec.searches, training.stamp
        settle("aligner", partial(pipeline.aligner.fit, aligned.found()), found)
        framed = keys.alignments("gallery"), pipeline.frame, training.stamp
        for part, descriptor in pipeline.descriptors.items():
            settle(part, partial(descriptor.fit, aligned), framed)

        paired = PairedTraining(preparation, aligned)
        views = pipeline.learning_views
        described = [keys.descriptions(p, view) for p in pipeline.descriptors for view in views]
        settle("solver", partial(pipeline.solver.fit, paired), described, training.stamp)
        solved = keys.fitted("solver"), described, training.stamp
        settle("score", partial(pipeline.score.fit, paired), solved)
        if pipeline.cohort:
            roles = pipeline.view("gallery"), pipeline.view("probe")
            prepared = [keys.descriptions(p, view) for p in pipeline.descriptors for view in roles]
            settle("cohort", partial(pipeline.cohort.fit, paired), prepared, training.stamp)
        return Fitted(training, state_keys)

    def adopt(self, preparation: Preparation, states: States) -> Fitted:
        """Take the states of all the parts that learn. No image is looked at."""
        state_keys: dict[Part, str] = {}
        for part in preparation.pipeline.stages:
            state_keys |= self._take(preparation, part, states.get(part, {}))
        return Fitted(TrainingSet(tried=list(self._images), failures={}, images=[]), state_keys)

    def _take(self, preparation: Preparation, part: Part, state: Arrays) -> dict[Part, str]:
        return self._settle(preparation, part, state.copy, digest_of(state))

    def _settle(
        self, preparation: Preparation, part: Part, fit: Callable[[], Arrays], determinants: Any
    ) -> dict[Part, str]:
        """Give a part its state. Returns its key, unless it is empty."""
        key = key_of(stage_of(part), preparation.keys.unfitted(part), determinants)
        key = preparation.pipeline.stages[part].supplied_key or key
        if key not in self.states:
            self.states[key] = self._stored_state(key) or _as_stored(fit())
        preparation.pipeline.stages[part].state = self.states[key]
        return {part: key} if self.states[key] else {}

    def _before_detector(self, preparation: Preparation) -> TrainingSet:
        """The placed faces, and those that the detector finds without a state."""
        pipeline = preparation.pipeline
        key = f"{preparation.keys.unfitted('detector')} {pipeline.spec.searches}"
        if key in self._first_faces:
            return self._first_faces[key]
        placed = [image for image in self._images if not pipeline.searches(image)]
        training = TrainingSet(
            tried=placed, failures=attempt(preparation.locate, placed), images=[]
        )
        for image in without(placed, training.failures):
            training.add(image, image.address)

        def search(images: Sequence[SourceImage], find: Callable[[Grey], Face]) -> list[Face]:
            faces = []
            for image in images:
                training.tried.append(image)
                try:
                    pixels = image.read()
                    image.pixels_sha256 = pixel_digest(pixels)
                    faces.append(find(pixels).found_in(image.colours))
                    origins[id(image.colours)] = image
                except ImageError as error:
                    training.failures[image] = error
            return faces

        origins: dict[int, SourceImage] = {}
        unplaced = [image for image in self._images if pipeline.searches(image)]
        for face in pipeline.detector.first_faces(len(training.images), unplaced, search):
            # The fitted detector may find another face there, so this one's results are not stored.
            origin = origins[id(face.origin.image)]
            stand_in = replace(origin, box=face.square, address=None)
            preparation.adopt(stand_in, face)
            training.add(stand_in, (origin.address, face.placement.tolist()))
        if not (training.images or (unplaced and pipeline.detector.finds_training_faces)):
            raise nothing_to_fit_on(training.failures)
        self._first_faces[key] = training
        return training

    def _after_detector(self, preparation: Preparation, before: TrainingSet) -> TrainingSet:
        if not preparation.pipeline.detector.finds_training_faces:
            return before
        unplaced = list(filter(preparation.pipeline.searches, self._images))
        failures = before.failures | attempt(preparation.locate, unplaced)
        training = TrainingSet(tried=list(self._images), failures=failures, images=[])
        for image in without(self._images, failures):
            training.add(image, image.address)
        if not training.images:
            raise nothing_to_fit_on(failures)
        return training
