"""The shape models that `rgt`'s prior and the fused score learn from training pairs."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dfm.faces.framing import Side
from dfm.methods.contracts import TrainingPairs
from dfm.methods.pair_values import PairBatch
from dfm.methods.settings import Usage
from dfm.named_arrays import Arrays
from dfm.scoring.projective import node_means, projective_motion
from dfm.scoring.shape import ShapeModel, fit_shape_model

TRAINING_PAIRS = 64  # two batches of lanes
LEAST_FACES = 4
MODES = 20
WITHOUT_MODEL = f"without a shape model, which needs {LEAST_FACES} faces to fit on"

Modes = Annotated[
    int,
    Field(
        ge=1,
        le=TRAINING_PAIRS // 2,
        description="principal modes of the shape model, in each direction",
    ),
]


def has_too_few_faces(usage: Usage) -> bool:
    return usage.training_faces is not None and usage.training_faces < LEAST_FACES


def residuals(fields: NDArray[np.int16], side: Side = Side.FULL) -> NDArray[np.float64]:
    """What is left of one side of some fields at their nodes, without the projective motion."""
    nodes = node_means(fields[:, :, side.columns(fields.shape[2])])
    return nodes - projective_motion(nodes)


def training_fields(training: TrainingPairs) -> NDArray[np.int16]:
    return np.concatenate([solution.matched_field for solution in training.solutions()])


def fit_models(training: TrainingPairs, modes: int) -> Arrays:
    """One for the whole face, and one for each half; none from too few faces."""
    if training.faces < LEAST_FACES:
        return {}
    fields = training_fields(training)
    state: Arrays = {}
    for side in Side:
        model = fit_shape_model(residuals(fields, side), modes)
        state |= dict(zip(_names(side), model, strict=True))
    return state


def model_for(batch: PairBatch, state: Arrays) -> ShapeModel | None:
    if not (state and batch.uses_shape_model):
        return None
    return model_of(batch.side, state)


def model_of(side: Side, state: Arrays) -> ShapeModel:
    return ShapeModel(*(state[name] for name in _names(side)))


def _names(side: Side) -> list[str]:
    return [f"{side.name.lower()}_{part}" for part in ShapeModel._fields]
