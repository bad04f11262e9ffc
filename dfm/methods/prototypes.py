"""A gallery face's prototype: its mean deformation into its subject's images, itself included."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dfm.faces.framing import Side
from dfm.methods import shapes
from dfm.methods.image_values import SourceImage
from dfm.methods.matching import Matching
from dfm.methods.pipeline import Pipeline
from dfm.methods.preparation import Preparation
from dfm.scoring.projective import NODE

PAIRS_AT_ONCE = 64  # two batches of lanes


def no_prototypes(pipeline: Pipeline, count: int) -> NDArray[np.float32]:
    """Of faces that are alone in their subject's gallery."""
    nodes = (-(-n // NODE) for n in pipeline.field_shape)
    return np.zeros((count, len(Side), *nodes, 2), np.float32)


def make_prototypes(
    preparation: Preparation, mates: Mapping[SourceImage, Sequence[SourceImage]]
) -> NDArray[np.float32]:
    """Of described gallery faces, each with others that are described as targets."""
    pipeline, matching = preparation.pipeline, Matching(preparation.pipeline)
    template_view, target_view = pipeline.learning_views
    prototypes, faces = no_prototypes(pipeline, len(mates)), list(mates)
    pairs = [(n, mate) for n, face in enumerate(faces) for mate in mates[face]]
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        owners, others = zip(*pairs[start : start + PAIRS_AT_ONCE], strict=True)
        in_turn, parts = np.arange(len(owners)), pipeline.compared_parts
        batch = matching.learning_batch(
            templates=preparation.arrays([faces[n] for n in owners], template_view, parts),
            targets=preparation.arrays(others, target_view, parts),
            pairs=(in_turn, in_turn),
        )
        solutions = list(pipeline.solver.solve(batch, fields=True))
        for fault in (fault for found in solutions for fault in found.faults.values()):
            raise fault.as_error("a prototype cannot be made")
        fields = np.concatenate([found.matched_field for found in solutions])
        for side in Side:
            for owner, residual in zip(owners, shapes.residuals(fields, side), strict=True):
                share = residual / (len(mates[faces[owner]]) + 1)
                prototypes[owner, side, :, : share.shape[1]] += share
    return prototypes
