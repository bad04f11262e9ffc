"""Configs: a solver with all its settings, under a name."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, Protocol

from pydantic import ValidationError

from dfm.errors import InputError
from dfm.methods import plugins as user
from dfm.methods.base import Method, Usage
from dfm.methods.pseudo2d import Fose, P2dw, Rigid
from dfm.methods.thesis import Block, DeformableBlock, Heuristic, Rgt

METHODS: dict[str, type[Method[Any]]] = {
    method.name: method for method in (Rigid, P2dw, Fose, Block, DeformableBlock, Heuristic, Rgt)
}
# (solver, earlier version, later version) that match prepared images alike. The earlier one's
# stores still give fields. They go on if the later one would have prepared their images alike too.
SAME_MATCHING = {("block", 2, 3), ("deformable-block", 3, 4), ("heuristic", 3, 4), ("rgt", 3, 4)}
MAX_CONFIGS = 1000
MAX_NAME = 200  # it is a folder's name
NAME_CHARACTERS = r"[A-Za-z0-9_@=,.:+-]"


@dataclass(frozen=True)
class Config:
    name: str
    method: Method[Any]
    # The user's settings that act in other configs of the run but not in this, with the reasons.
    idle: Mapping[str, str] = field(default_factory=dict)


def find_method(solver: str) -> type[Method[Any]]:
    """Only for a name that the user gave: it may import their code."""
    if solver in METHODS:
        return METHODS[solver]
    if ":" in solver or solver in user.installed():
        return user.load_plugin(solver)
    names = ", ".join([*METHODS, *user.installed()])
    raise InputError(f"no solver {solver!r}; there are {names}, and MODULE:NAME for your own")


def build_method(solver: str, settings: Mapping[str, Any]) -> Method[Any]:
    kind = find_method(solver)
    try:
        method = kind(kind.settings_type(**settings))
    except ValidationError as error:
        faults = error.errors()
        key = faults[0]["loc"][0]
        reasons = " or ".join(fault["msg"] for fault in faults if fault["loc"][0] == key)
        raise InputError(f"setting {key}={settings[str(key)]!r} of {solver}: {reasons}") from error
    method.check()
    return method


class Recorded(Protocol):
    """What a store remembers of a config."""

    solver: str
    settings: dict[str, Any]
    results_version: int


def continue_method(name: str, recorded: Recorded, plugins: Sequence[str] = ()) -> Method[Any]:
    """The method that adds to a stored config, if it still gives the same results."""
    if recorded.solver not in (*METHODS, *plugins):
        raise InputError(
            f"{name} needs code that is not dfm's. If you trust it, name it again: "
            f"--solver {recorded.solver}"
        )
    version = find_method(recorded.solver).results_version
    change = recorded.solver, recorded.results_version, version
    if version != recorded.results_version and change not in SAME_MATCHING:
        raise InputError(
            f"{name} has results version {recorded.results_version}, and its solver now has "
            f"{version}: use the code that made it, or a new store"
        )
    return build_method(recorded.solver, recorded.settings)


def expand_configs(
    solvers: Sequence[str],
    preset: str | None,
    settings: Mapping[str, Sequence[Any]],
    experiment: Mapping[str, Mapping[str, Any]] | None = None,
    usage: Usage | None = None,
) -> list[Config]:
    """One config for each solver and each combination of the values that apply to it.

    `experiment` holds, by solver, what a protocol changes in the preset.
    """
    if not solvers:
        raise InputError("no solver was named")
    applicable: dict[str, dict[str, Sequence[Any]]] = {solver: {} for solver in solvers}
    # A key that names its solver comes last, and so wins over the same key for all.
    for key in sorted(settings, key=lambda key: "." in key):
        only, _, name = key.rpartition(".")
        known = {s: find_method(s).settings_type.model_fields for s in solvers if only in ("", s)}
        takers = [solver for solver, names in known.items() if name in names]
        if not takers:
            raise InputError(
                f"no setting {key!r} in {', '.join(solvers)}; `dfm solvers NAME` lists them"
            )
        if not len(settings[key]):
            raise InputError(f"setting {key!r} has no value")
        for solver in takers:
            applicable[solver][name] = settings[key]
    if sum(prod(map(len, swept.values())) for swept in applicable.values()) > MAX_CONFIGS:
        raise InputError(f"these settings make over {MAX_CONFIGS} configs")

    configs: dict[str, Config] = {}
    for solver, swept in applicable.items():
        presets = find_method(solver).presets
        if preset is not None and preset not in presets:
            raise InputError(
                f"no preset {preset!r} for {solver}; it has {', '.join(presets) or 'none'}"
            )
        base = {**presets[preset], **(experiment or {}).get(solver, {})} if preset else {}
        keys, own = sorted(swept), {}
        for values in product(*(swept[key] for key in keys)):
            chosen = dict(zip(keys, values, strict=True))
            method = build_method(solver, base | chosen)
            parts = [preset] if preset else []
            parts += [f"{key}={spell(getattr(method.settings, key))}" for key in keys]
            name = config_name(f"{solver}@{','.join(parts)}" if parts else solver)
            idle = method.idle_settings(usage or Usage())
            own[name] = Config(name, method, {key: idle[key] for key in keys if key in idle})
        _refuse_idle_settings(list(own.values()))
        configs |= own
    return list(configs.values())


def _refuse_idle_settings(configs: Sequence[Config]) -> None:
    """Of one solver: a value that acts in none of them would read as one that has no effect."""
    acts: dict[tuple[str, Any], bool] = {}
    for config in configs:
        for key, value in config.method.settings:
            acts[key, value] = acts.get((key, value), False) or key not in config.idle
    for config in configs:
        for key, reason in config.idle.items():
            value = getattr(config.method.settings, key)
            if not acts[key, value]:
                raise InputError(
                    f"setting {key}={spell(value)} of {config.method.name} cannot act {reason}"
                )


def parse_config(name: str, experiment: Mapping[str, Mapping[str, Any]] | None = None) -> Config:
    """The config that a user names, such as `p2dw-fose@paper,delta=1`."""
    solver, _, rest = name.strip().partition("@")
    parts = [part.strip().partition("=") for part in rest.split(",") if part.strip()]
    presets = [key for key, equals, _ in parts if not equals]
    settings = {key.strip(): [value.strip()] for key, equals, value in parts if equals}
    if len(presets) > 1 or len(presets) + len(settings) < len(parts):
        raise InputError(f"{name!r} must name one config, like p2dw-fose@paper,delta=1")
    return expand_configs([solver], next(iter(presets), None), settings, experiment)[0]


def config_name(name: str) -> str:
    """Fit to be a folder's name."""
    if len(name) <= MAX_NAME and re.fullmatch(NAME_CHARACTERS + "+", name):
        return name
    kept = "".join(re.findall(NAME_CHARACTERS, name))
    return f"{kept[: MAX_NAME - 13]}~{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def spell(value: Any) -> str:
    """A setting's value, the same however it was typed."""
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")
