"""What the settings of all stages share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


Size = Annotated[int, Field(ge=8, le=256)]
Threshold = Annotated[
    float,
    Field(
        ge=0.01,
        le=2,
        description="the most that a descriptor distance counts; they lie between 0 and 2",
    ),
]
THRESHOLD = 1.2  # chosen on London's `tune` probes, like the other defaults


class FrameSettings(Settings):
    """The window on the face that all stages work in, and what else holds for all of them."""

    rows: Size = Field(68, description="height of the template in pixels")
    columns: Size = Field(60, description="width of the template in pixels")
    face_height: Annotated[int, Field(ge=8, le=1024)] = Field(
        104, description="height of the face in those pixels"
    )
    side: Literal["auto", "full", "left", "right", "best"] = Field(
        "auto", description="auto: the probe's visible side; best: each pair's lowest of the three"
    )
    calibrate: bool = Field(
        True, description="measure each score against a cohort of training faces"
    )


# Of a method that compares whole faces.
PICTURE_FRAME = FrameSettings(rows=72, columns=56, face_height=72, side="full", calibrate=False)


@dataclass(frozen=True)
class Usage:
    """How a method is about to be used, as far as that decides which settings can act."""

    training_faces: int | None = None  # None where it is not known
    has_too_few_people: bool = False  # among those, for a cohort
    shows_faces: bool = True  # a protocol may be of other objects
    whole_images: bool = False
    has_unplaced_faces: bool = True  # for a detector to search for
    has_eyed_faces: bool = True  # which eyes alone place
    can_warp: bool = True


def rounded_away(settings: Settings, keys: Sequence[str], unit: float) -> dict[str, str]:
    """Those of some costs that are not 0, yet come to 0 in a solver's whole numbers."""
    costs = {key: getattr(settings, key) for key in keys}
    lost = [key for key, cost in costs.items() if cost and not round(cost * unit)]
    return dict.fromkeys(lost, f"at this size: costs are rounded to steps of {1 / unit:.2g}")
