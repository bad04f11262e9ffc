"""What each stage is fitted on: the training images as the stages before it leave them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dfm.data.images import Grey
from dfm.errors import InputError, StageFaultError
from dfm.faces.face import Face
from dfm.faces.framing import subsample, with_mirror_images
from dfm.methods.contracts import MOST_FAULTS, spread_out
from dfm.methods.image_results import Failures
from dfm.methods.image_values import AlignedFace, Role, SourceImage
from dfm.methods.matching import Matching
from dfm.methods.pair_values import PairBatch, Solution
from dfm.methods.pipeline import View
from dfm.methods.preparation import Preparation, without
from dfm.methods.shapes import TRAINING_PAIRS
from dfm.named_arrays import Arrays

Step = Callable[[Sequence[SourceImage]], Failures]


class OnDemand[Item](Sequence[Item]):
    """One item for each image, made when it is asked for."""

    def __init__(self, images: Sequence[SourceImage], make: Callable[[SourceImage], Item]) -> None:
        self._images, self._make = images, make

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return OnDemand(self._images[index], self._make)
        return self._make(self._images[index])


def attempt(step: Step, images: Sequence[SourceImage]) -> Failures:
    """A step on training images. It raises what must not be frozen into a model.

    That is a fault of the machine, or a user's code that fails on the first few images.
    """
    first = [images[n] for n in spread_out(len(images))[:MOST_FAULTS]]
    faults = [error for error in step(first).values() if isinstance(error, StageFaultError)]
    if faults and len(faults) == len(first):
        labels = ", ".join(image.label for image in first)
        raise faults[0].fault.as_error(f"every image that was tried fails ({labels})")
    failures = step(images)
    for error in failures.values():
        if isinstance(error, OSError):
            raise error
    return failures


def usable(step: Step, images: Sequence[SourceImage]) -> list[SourceImage]:
    failures = attempt(step, images)
    if len(failures) == len(images):
        raise nothing_to_fit_on(failures)
    return without(images, failures)


def nothing_to_fit_on(failures: Failures) -> InputError:
    image, reason = next(iter(failures.items()))
    return InputError(f"no image to fit the model on can be used; {image.place}: {reason}")


class AlignedTraining:
    """For descriptors."""

    def __init__(self, preparation: Preparation, images: Sequence[SourceImage]) -> None:
        self._preparation, self._located = preparation, images

    @cached_property
    def images(self) -> list[SourceImage]:
        most = self._preparation.pipeline.aligner.most_training_faces or len(self._located)
        return usable(
            lambda images: self._preparation.align(images, "gallery"),
            subsample(self._located, most),
        )

    def found(self) -> Sequence[Face]:
        return OnDemand(self._located, self._preparation.face)

    def aligned(self) -> Sequence[AlignedFace]:
        return OnDemand(self.images, lambda image: self._preparation.aligned(image, "gallery"))

    def crops(self, border: int) -> Iterator[Grey]:
        faces = with_mirror_images([each.face for each in self.aligned()])
        return (self._preparation.pipeline.frame.crop(face, border) for face in faces)


class PairedTraining:
    """For solvers and scores. Each face meets the next, then the one after that, and so on."""

    def __init__(self, preparation: Preparation, training: AlignedTraining) -> None:
        self._preparation, self._training = preparation, training
        self._pipeline, self._matching = preparation.pipeline, Matching(preparation.pipeline)

    @property
    def faces(self) -> int:
        return len(self._images)

    def batch(self) -> PairBatch:
        return self._batch

    def solutions(self) -> Sequence[Solution]:
        return self._solutions

    def in_both_roles(self, choose: Callable[[list[str]], list[int]]) -> dict[Role, Arrays]:
        pipeline, everyone = self._pipeline, self._training.images
        views: dict[Role, View] = {role: pipeline.view(role) for role in ("gallery", "probe")}
        parts = [part for part in pipeline.descriptors if part != "picture"]

        def describe(images: Sequence[SourceImage]) -> Failures:
            failures: Failures = {}
            for view in views.values():
                failures |= self._preparation.describe(images, view, parts)
            return failures

        places = choose([image.subject for image in everyone])
        images = usable(describe, [everyone[n] for n in places])
        return {role: self._preparation.arrays(images, view, parts) for role, view in views.items()}

    @cached_property
    def _images(self) -> Sequence[SourceImage]:
        def describe(images: Sequence[SourceImage]) -> Failures:
            failures: Failures = {}
            for view in self._pipeline.learning_views:
                failures |= self._preparation.describe(images, view, self._pipeline.compared_parts)
            return failures

        return usable(describe, subsample(self._training.images, TRAINING_PAIRS))

    @cached_property
    def _batch(self) -> PairBatch:
        templates, targets = (
            self._preparation.arrays(self._images, view, self._pipeline.compared_parts)
            for view in self._pipeline.learning_views
        )
        count = min(TRAINING_PAIRS, self.faces * (self.faces - 1))
        lap, first = np.divmod(np.arange(count), self.faces)
        return self._matching.learning_batch(
            templates, targets, pairs=(first, (first + lap + 1) % self.faces)
        )

    @cached_property
    def _solutions(self) -> list[Solution]:
        solutions = list(self._pipeline.solver.solve(self._batch, fields=True))
        for fault in (fault for found in solutions for fault in found.faults.values()):
            raise fault.as_error("the training faces cannot be matched")
        return solutions
