"""A method as plain data: what a store records of it, and what workers build it from."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from dfm.methods.settings import FrameSettings

StageName = Literal["detector", "aligner", "descriptor", "solver", "score"]
STAGES: tuple[StageName, ...] = ("detector", "aligner", "descriptor", "solver", "score")
# Besides the five: the picture that every method keeps, what a solver or a score asks for, and the
# faces that scores are calibrated against.
Part = Literal[StageName, "picture", "solver_descriptor", "score_descriptor", "cohort"]


def stage_of(part: Part) -> StageName:
    """Which contract a part keeps."""
    if part == "picture" or part == "solver_descriptor" or part == "score_descriptor":
        return "descriptor"
    return "score" if part == "cohort" else part


class UserSpec(BaseModel):
    """What must be known of a user's class, even where its code is not at hand."""

    arguments: dict[str, Any]  # of its constructor
    is_matcher: bool = False
    has_fit: bool = False
    has_score: bool = False
    has_version: bool = False
    border: int | None = None
    pair_seconds: float | None = None


class StageSpec(BaseModel):
    name: str
    version: int
    settings: dict[str, Any]
    user: UserSpec | None = None

    @property
    def all_settings(self) -> dict[str, Any]:
        return self.settings | (self.user.arguments if self.user else {})


class Searches(NamedTuple):
    """The faces that are searched for, whatever the manifest says."""

    unplaced: bool  # those without a box or eyes
    eyed: bool  # those with eyes alone


class MethodSpec(BaseModel):
    recipe: str
    frame: FrameSettings
    parts: dict[Part, StageSpec]
    least_border: int = 0
    searches_unplaced: bool = False
    searches_eyed: bool = False

    @property
    def searches(self) -> Searches:
        return Searches(unplaced=self.searches_unplaced, eyed=self.searches_eyed)

    @property
    def user_code(self) -> dict[str, Part]:
        """The names of the classes that are not dfm's, each with a part that it plays."""
        return {stage.name: part for part, stage in self.parts.items() if stage.user}
