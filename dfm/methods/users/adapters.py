"""Which of dfm's stages stands in for a user's class, and what the class must have for it."""

from typing import Any

from dfm.errors import InputError
from dfm.methods.contracts import Stage
from dfm.methods.spec import STAGES, StageName, UserSpec
from dfm.methods.users.code import UserClass
from dfm.methods.users.descriptor import UserDescriptor
from dfm.methods.users.matcher import MatcherComparison, MatcherFeatures
from dfm.methods.users.pair_stages import UserScore, UserSolver
from dfm.methods.users.placing import UserAligner, UserDetector

MOST_BORDER = 64  # as for a margin; dfm keeps one face's height around each face

METHODS: dict[StageName, str] = {
    "detector": "find",
    "aligner": "align",
    "descriptor": "describe",
    "solver": "solve",
    "score": "score",
}
_OF_STAGES: dict[StageName, type[Stage[Any]]] = {
    "detector": UserDetector,
    "aligner": UserAligner,
    "descriptor": UserDescriptor,
    "solver": UserSolver,
    "score": UserScore,
}
_OF_MATCHERS: dict[StageName, type[Stage[Any]]] = {
    "descriptor": MatcherFeatures,
    "solver": MatcherComparison,
}


def adapter_for(stage: StageName, *, is_matcher: bool) -> type[Stage[Any]]:
    return (_OF_MATCHERS if is_matcher else _OF_STAGES)[stage]


def check_plays(user: UserClass, stage: StageName) -> None:
    if user.has(METHODS[stage]):
        return
    others = [other for other in STAGES if user.has(METHODS[other])]
    hint = f"; as it is, it suits --set {others[0]}={user.name}" if others else ""
    if user.has("prepare"):
        hint = f"; as it is, it suits --solver {user.name}"
    wanted = "`solve` or `prepare`" if stage == "solver" else f"`{METHODS[stage]}`"
    raise InputError(f"the {stage} {user.name} must be a class with a {wanted} method{hint}")


def user_spec(user: UserClass, arguments: dict[str, Any], *, is_matcher: bool) -> UserSpec:
    border = None if is_matcher else getattr(user.kind, "border", None)
    if not (border is None or (isinstance(border, int) and 0 <= border <= MOST_BORDER)):
        raise InputError(f"{user.name}: `border` must be a whole number from 0 to {MOST_BORDER}")
    return UserSpec(
        arguments=arguments,
        is_matcher=is_matcher,
        has_fit=user.has("fit") and not is_matcher,
        has_score=user.has("score"),
        has_version=getattr(user.kind, "version", None) is not None,
        border=border,
        pair_seconds=user.traits.pair_seconds,
    )
