"""General registration: two images as they are, with no detector and no aligner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.images import Grey
from dfm.errors import InputError
from dfm.faces.face import Face
from dfm.faces.framing import extend
from dfm.methods.image_values import AlignedFace, Crop
from dfm.methods.matching import Matching
from dfm.methods.pair_values import Images, Matches, PairBatch
from dfm.methods.pipeline import Pipeline
from dfm.named_arrays import Arrays, stack


@dataclass(frozen=True)
class _OneImage:
    image: Grey

    def found(self) -> Sequence[Face]:
        return []

    def aligned(self) -> Sequence[AlignedFace]:
        return []

    def crops(self, border: int) -> Iterator[Grey]:
        yield extend(self.image, border)


def check_takes_whole_images(pipeline: Pipeline) -> None:
    if pipeline.descriptor.needs_face:
        raise InputError(f"{pipeline.name} matches faces, so it has no use with crop=False")


def fit_whole(pipeline: Pipeline, image: Grey) -> None:
    for part, program in pipeline.programs.items():
        if part in ("solver", "score") and program.traits.has_fit:
            raise InputError(f"{program.who} is fitted on faces: give a store as the model")
    for part in pipeline.compared_parts:
        descriptor = pipeline.descriptors[part]
        descriptor.state = descriptor.fit(_OneImage(image))


def prepare_whole(pipeline: Pipeline, image: Grey) -> Arrays:
    """With one row in each array."""
    context, border = pipeline.solver.context, pipeline.border
    crop = Crop(
        pixels=extend(image, context + border),
        margin=0,
        context=context,
        border=border,
        blurs=pipeline.solver.blurs,
        source=None,
    )
    prepared = pipeline.descriptors["picture"].describe(crop)
    for part in pipeline.compared_parts:
        prepared |= pipeline.descriptors[part].describe(crop)
    return stack([prepared])


def match_whole(pipeline: Pipeline, template: Arrays, target: Arrays) -> Matches:
    matching, margin = Matching(pipeline), pipeline.solver.whole_margin
    shape, targets = template["picture"].shape[1:], matching.compared(target)
    if margin is not None:
        targets = Images(
            features=_covering(targets.features, shape, margin),
            score_features=_covering(targets.score_features, shape, margin),
        )
    only = np.zeros(1, np.intp)
    batch = PairBatch(
        templates=matching.compared(template),
        targets=targets,
        pairs=(only, only),
        shape=shape,
        margin=margin or 0,
        context=pipeline.solver.context,
        uses_shape_model=False,
    )
    return matching.match_batch(batch, fields=True)


def _covering(features: NDArray[Any], shape: tuple[int, ...], margin: int) -> NDArray[Any]:
    """With its edges extended until they cover a template of that shape, and the margin."""
    down, across = (
        (margin, max(0, size + margin - have))
        for size, have in zip(shape, features.shape[2:4], strict=True)
    )
    return np.pad(features, [(0, 0), (0, 0), down, across, (0, 0)], mode="edge")
