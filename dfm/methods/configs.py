"""Configs: a method with all its settings, under a name."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import product
from math import prod
from typing import Any

from dfm.errors import InputError
from dfm.methods.choices import Choice
from dfm.methods.default_detector import DefaultDetector
from dfm.methods.descriptors.embedding import Embedding, NetworkFile
from dfm.methods.idle import idle_settings
from dfm.methods.outline import Outline
from dfm.methods.pipeline import Pipeline
from dfm.methods.presets import Changes, preset_settings, preset_stages
from dfm.methods.settings import Usage
from dfm.methods.spec import STAGES
from dfm.methods.users.code import Code, Named, code_of

MAX_CONFIGS = 1000
MAX_NAME = 200  # it is a folder's name
NAME_CHARACTERS = r"[A-Za-z0-9_@=,.:+-]"

Swept = Mapping[str, Sequence[Any]]  # the values of each key


@dataclass(frozen=True)
class Config:
    name: str
    method: Pipeline
    settings: dict[str, Any]  # flat and complete
    code: Code
    given: Mapping[str, Any] = field(default_factory=dict)  # the settings that the user gave
    # Those of them that act in other configs of the run but not in this, with the reasons.
    idle: Mapping[str, str] = field(default_factory=dict)


def expand_configs(
    solvers: Sequence[Named],
    preset: str | None,
    settings: Swept,
    changes: Changes | None = None,
    usage: Usage | None = None,
    detector: DefaultDetector | None = None,
) -> list[Config]:
    """One config for each solver and each combination of the values that apply to it."""
    detector = detector or DefaultDetector()
    if not solvers:
        raise InputError("no solver was named")
    for key, values in settings.items():
        if not len(values):
            raise InputError(f"setting {key!r} has no value")
    recipes = {outline.name: outline for outline in map(Outline.of, solvers)}
    grids = {name: list(_grids(outline, settings)) for name, outline in recipes.items()}
    every_grid = [grid for own in grids.values() for grid in own]
    for key in settings:
        if not any(key in grid.used for grid in every_grid):
            raise _unknown_setting(key, list(recipes.values()), every_grid)
    if sum(prod(map(len, grid.swept.values())) for grid in every_grid) > MAX_CONFIGS:
        raise InputError(f"these settings make over {MAX_CONFIGS} configs")
    code_of(reference for grid in every_grid for reference in grid.outline.references)

    configs: dict[str, Config] = {}
    for name, own_grids in grids.items():
        base = preset_settings(recipes[name], preset, changes or {})
        own: dict[str, Config] = {}
        for grid in own_grids:
            keys = sorted(grid.swept)
            for values in product(*(grid.swept[key] for key in keys)):
                given = dict(zip(keys, values, strict=True))
                config = _config(grid.outline, preset, base, given, usage or Usage(), detector)
                if own.setdefault(config.name, config).method.spec != config.method.spec:
                    raise InputError(f"two files would both give {config.name}: rename one")
        _refuse_idle_settings(list(own.values()))
        configs |= own
    return list(configs.values())


@dataclass(frozen=True)
class _Grid:
    outline: Outline
    swept: Swept
    used: set[str]  # the user's keys that apply to it


def _grids(recipe: Outline, settings: Swept) -> Iterator[_Grid]:
    """One for each combination of the stages that are named."""
    prefix = f"{recipe.name}."
    # A key that names its solver comes last, and so wins over the same key for all.
    typed = sorted(settings, key=lambda key: key.startswith(prefix))
    own = {key.removeprefix(prefix): settings[key] for key in typed}
    stages = [stage for stage in recipe.open_stages if stage in own]
    if prod(len(own[stage]) for stage in stages) > MAX_CONFIGS:
        raise InputError(f"these settings make over {MAX_CONFIGS} configs")
    choices = [[Choice.named(stage, named) for named in own[stage]] for stage in stages]
    for chosen in product(*choices):
        outline = recipe.naming(dict(zip(stages, chosen, strict=True)))
        swept = {key: own[key] for key in own if key not in stages and outline.takes(key)}
        used = {key for key in typed if key.removeprefix(prefix) in (*stages, *swept)}
        yield _Grid(outline, swept, used)


def _unknown_setting(key: str, recipes: Sequence[Outline], grids: Sequence[_Grid]) -> InputError:
    named = [f"{stage}={c.name}" for grid in grids for stage, c in grid.outline.named.items()]
    solvers, stages = ", ".join(recipe.name for recipe in recipes), list(dict.fromkeys(named))
    known: set[str] = set(STAGES)
    for owner, own in (item for grid in grids for item in grid.outline.fields.items()):
        known |= {*own, *(f"{owner}.{name}" for name in own)}
    message = f"no setting {key!r} in {solvers}"
    if stages:
        message += f" with {' or '.join(stages)}"
    if close := get_close_matches(key, known - {key}, n=1, cutoff=0.8):
        message += f" (there is {close[0]!r})"
    listing = " --set ".join(["dfm solvers NAME", *stages[:1]])
    return InputError(f"{message}; `{listing}` lists them")


def _config(
    outline: Outline,
    preset: str | None,
    base: Mapping[str, Any],
    given: Mapping[str, Any],
    usage: Usage,
    detector: DefaultDetector,
) -> Config:
    stages = preset_stages(outline, base, given)
    if "detector" not in {**stages, **outline.named}:
        stages["detector"] = detector.name
    outline = outline.defaulting_to(stages)
    network = None
    if outline.recipe.descriptor:  # a config is known by its file's name and digest, not its folder
        key = "descriptor.model" if "descriptor.model" in given else "model"
        network = NetworkFile.read(given.get(key))
        given = {**given, key: network.name}
    base = {"require_face": usage.shows_faces, **base}
    resolved, code = outline.resolve(base, given), code_of(outline.references)
    if network:
        resolved.spec.parts["descriptor"].settings["weights"] = network.digest
    resolved.spec.parts["detector"] = detector.completed(resolved.spec.parts["detector"])
    method = Pipeline(resolved.spec, code)
    method.solver.check()
    if network and isinstance(method.descriptor, Embedding):
        method.descriptor.supply(network)
    parts = [preset] if preset else []
    parts += [f"{key}={spell(value)}" for key, value in sorted(resolved.given.items())]
    return Config(
        name=config_name(f"{outline.name}@{','.join(parts)}" if parts else outline.name),
        method=method,
        settings=resolved.settings | preset_stages(outline, base, given),
        code=code,
        given=resolved.given,
        idle=idle_settings(outline, resolved, method, usage),
    )


def _refuse_idle_settings(configs: Sequence[Config]) -> None:
    """Of one solver: a value that acts in none of them would read as one that has no effect."""
    acting = {
        (key, value)
        for config in configs
        for key, value in config.given.items()
        if key not in config.idle
    }
    for config in configs:
        for key, reason in config.idle.items():
            if (key, config.given[key]) not in acting:
                setting = f"{key}={spell(config.given[key])}"
                raise InputError(f"setting {setting} of {config.method.name} cannot act {reason}")


def parse_config(
    name: str,
    changes: Changes | None = None,
    detector: DefaultDetector | None = None,
    usage: Usage | None = None,
) -> Config:
    """The config that a user names, such as `p2dw-fose@paper,delta=1`."""
    solver, _, rest = name.strip().partition("@")
    parts = [part.strip().partition("=") for part in rest.split(",") if part.strip()]
    presets = [key for key, equals, _ in parts if not equals]
    settings = {key.strip(): [value.strip()] for key, equals, value in parts if equals}
    if len(presets) > 1 or len(presets) + len(settings) < len(parts):
        raise InputError(f"{name!r} must name one config, like p2dw-fose@paper,delta=1")
    preset = presets[0] if presets else None
    (config,) = expand_configs([solver], preset, settings, changes, usage, detector)
    return config


def config_name(name: str) -> str:
    """Fit to be a folder's name."""
    if len(name) <= MAX_NAME and re.fullmatch(NAME_CHARACTERS + "+", name):
        return name
    kept = "".join(re.findall(NAME_CHARACTERS, name))
    return f"{kept[: MAX_NAME - 13]}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def spell(value: Any) -> str:
    """A setting's value, the same however it was typed."""
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")
