"""The method of a stored config, if today's code still gives its results."""

from itertools import takewhile
from typing import Any, Protocol

from dfm.errors import InputError
from dfm.methods.catalogue import CATALOGUE, SAME_MATCHING
from dfm.methods.outline import Outline
from dfm.methods.pipeline import Pipeline
from dfm.methods.recipes import RECIPES
from dfm.methods.spec import STAGES, MethodSpec, Part, StageSpec, stage_of
from dfm.methods.users.code import Code
from dfm.methods.users.program import Runner, run_here

_FORMAT_1 = {"calibrate": False}  # what it had no setting for


class Recorded(Protocol):
    """What a store remembers of a config."""

    solver: str
    settings: dict[str, Any]
    results_version: int
    method: dict[str, Any] | None  # format 1 has none


def recorded_spec(name: str, recorded: Recorded, code: Code) -> MethodSpec:
    if recorded.method is not None:
        return MethodSpec(**recorded.method)
    return _of_format_1(name, recorded, code)


def _of_format_1(name: str, recorded: Recorded, code: Code) -> MethodSpec:
    """It had one version, which is now the solver's. Every other stage was at its first."""
    if recorded.solver in RECIPES:
        spec = (
            Outline.of(recorded.solver).resolve(preset=_FORMAT_1 | recorded.settings, given={}).spec
        )
    elif recorded.solver in code:
        spec = Outline.of(recorded.solver).resolve(preset={}, given=recorded.settings).spec
    else:
        raise _needs_code(name, recorded.solver, "solver")
    for part, stage in spec.parts.items():
        stage.version = recorded.results_version if part == "solver" or stage.user else 1
    return spec


def continue_method(
    name: str,
    recorded: Recorded,
    code: Code | None = None,
    *,
    runner: Runner = run_here,
    needed: tuple[Part, ...] | None = None,
) -> Pipeline:
    """`code` is what the user has named. Only the `needed` parts, by default all, must be in it."""
    code = code or {}
    spec = recorded_spec(name, recorded, code)
    parts = {}
    for part, stage in spec.parts.items():
        if needed is not None and part not in needed and stage.name not in code:
            parts[part] = stage
            continue
        if stage.user and stage.name not in code:
            raise _needs_code(name, stage.name, "solver" if stage.name == spec.recipe else part)
        today = _version_today(part, stage, code)
        if today != stage.version and (stage.name, stage.version, today) not in SAME_MATCHING:
            message = (
                f"{name} has results version {stage.version} of {stage.name}, which now has "
                f"{today}: use the code that made it, or a new store"
            )
            if stage.user and not stage.user.has_version:
                message += ". Unless a class has a `version`, any edit of its file changes that"
            raise InputError(message)
        parts[part] = stage.model_copy(update={"version": today})
    return Pipeline(spec.model_copy(update={"parts": parts}), code, runner)


def _version_today(part: Part, stage: StageSpec, code: Code) -> int:
    if stage.user:
        return code[stage.name].traits().version
    listings = CATALOGUE[stage_of(part)]
    if stage.name not in listings:
        raise InputError(f"this dfm has no {stage_of(part)} {stage.name}: use a later release")
    return listings[stage.name].kind.version


def _needs_code(config: str, name: str, part: str) -> InputError:
    option = f"--solver {name}" if part == "solver" else f"--set {part}={name}"
    in_python = f"solver={name}" if part == "solver" else f'settings={{"{part}": {name}}}'
    is_importable = ":" in name or name[0].islower()
    return InputError(
        f"{config} needs code that is not dfm's. If you trust it, name it again: "
        f"{option if is_importable else f'in Python, {in_python}'}"
    )


def first_difference(stored: MethodSpec, wanted: MethodSpec) -> str:
    """A setting or stage in which two specs differ, as "KEY=STORED, not WANTED"; or ""."""

    def flat(spec: MethodSpec) -> dict[tuple[str, str], Any]:
        values: dict[tuple[str, str], Any] = {("frame", key): value for key, value in spec.frame}
        values["detector", "use_eyes"] = not spec.searches_eyed
        for part, stage in spec.parts.items():
            values[part, part] = stage.name
            values |= {(part, key): value for key, value in stage.all_settings.items()}
        return values

    before = flat(stored)
    for place, value in flat(wanted).items():
        if before.get(place) != value:
            return f"{place[1]}={before.get(place)}, not {value}"
    return ""


def alike_parts(stored: MethodSpec, wanted: MethodSpec) -> list[Part]:
    """Those that a fit on the same images would give the same state in both."""

    def is_same(part: Part) -> bool:
        ours, theirs = wanted.parts[part], stored.parts.get(part)
        return bool(theirs and (ours.name, ours.all_settings) == (theirs.name, theirs.all_settings))

    if stored.searches != wanted.searches:
        return []
    alike: list[Part] = list(takewhile(is_same, STAGES[:2]))
    sizes = {"rows", "columns", "face_height"}
    if len(alike) < 2 or stored.frame.model_dump(include=sizes) != wanted.frame.model_dump(
        include=sizes
    ):
        return alike
    descriptors = [part for part in wanted.parts if stage_of(part) == "descriptor"]
    alike += filter(is_same, descriptors)
    if (
        "cohort" in wanted.parts
        and is_same("cohort")
        and Pipeline(stored).image_work == Pipeline(wanted).image_work
    ):
        alike.append("cohort")
    if set(descriptors) <= set(alike) and stored.least_border == wanted.least_border:
        alike += takewhile(is_same, STAGES[3:])
    return alike
