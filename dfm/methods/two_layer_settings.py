"""The settings that the thesis's matchers share."""

from typing import Annotated, Literal

from pydantic import Field

from dfm.methods.framed import FramedSettings

FACE_RANGE, WHOLE_RANGE = 8, 36
TRAINING_PAIRS = 64


class TwoLayerSettings(FramedSettings):
    data_term: Literal["descriptors", "edges", "grey"] = Field(
        "descriptors", description="what the solver compares"
    )
    truncation: Annotated[float, Field(ge=0.01, le=4)] = Field(
        1.0, description="the most that a pixel's squared edge or grey difference counts"
    )
    weak_edge: Annotated[float, Field(ge=0, le=1)] = Field(
        0.05, description="edge responses below this are 0"
    )
    warp_range: Annotated[int, Field(ge=0, le=100)] | Literal["auto"] = Field(
        "auto",
        description=f"the largest displacement; auto is {FACE_RANGE}, or {WHOLE_RANGE} uncropped",
    )
    smoothness: Annotated[float, Field(ge=0, le=2)] = Field(
        0.1, description="q: the cost of a unit difference between neighbouring pixels"
    )
    iterations: Annotated[int, Field(ge=1, le=10_000)] = Field(
        6, description="at the levels that matter most; others take fewer"
    )
    sharpen: bool = Field(
        True, description="let beliefs harden from pass to pass; false is plain TRW-S"
    )
    texture: Literal["descriptors", "lbp"] = Field("descriptors", description="the texture score")
    window: Annotated[int, Field(ge=2, le=256)] = Field(16, description="side of an LBP window")
    shape: Literal["euclidean", "mahalanobis", "pca"] = Field(
        "mahalanobis", description="the shape distance in the score"
    )
    shape_modes: Annotated[int, Field(ge=1, le=TRAINING_PAIRS // 2)] = Field(
        20, description="principal modes of the shape model, in each direction"
    )
    texture_weight: Annotated[float, Field(ge=0, le=1)] = Field(
        0.9, description="the texture's share of the score; shape has the rest"
    )
