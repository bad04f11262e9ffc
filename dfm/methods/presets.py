"""Presets: a recipe's published settings, and what a protocol's experiment changes in them."""

from collections.abc import Mapping
from typing import Any

from dfm.data.protocols import read_protocol, shipped
from dfm.errors import InputError
from dfm.methods.catalogue import offered
from dfm.methods.outline import Outline
from dfm.methods.recipes import CHOOSES
from dfm.methods.spec import StageName

PAPER = "paper"
PLACING: tuple[StageName, ...] = ("detector", "aligner")  # the stages that a protocol may name

Changes = Mapping[str, Mapping[str, Any]]  # by solver: what a protocol changes in its preset


def preset_settings(outline: Outline, preset: str | None, changes: Changes) -> dict[str, Any]:
    """A shipped protocol's name stands for the preset `paper` as that protocol has it."""
    if preset is None:
        return {}
    presets = outline.recipe.presets
    if preset not in presets:
        protocols = _changing(outline.name) if PAPER in presets else {}
        if preset not in protocols:
            known = ", ".join([*presets, *protocols]) or "none"
            raise InputError(f"no preset {preset!r} for {outline.name}; it has {known}")
        preset, changes = PAPER, protocols[preset]
    own = changes.get(outline.name, {})
    for key, value in own.items():
        if key in PLACING and value not in offered(key):
            raise InputError(f"the protocol's {key} must be one of {', '.join(offered(key))}")
        if key not in PLACING and ("." in key or not outline.takes(key)):
            raise InputError(f"the protocol sets {key!r}, which is no setting of {outline.name}")
    return {**presets[preset], **own}


def preset_stages(
    outline: Outline, preset: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[StageName, str]:
    """Those that a preset names, unless the user chose them by name or by a shorthand."""
    chosen = {CHOOSES.get(key.rpartition(".")[2]) for key in given} - {"detector"}
    free = (stage for stage in PLACING if stage not in chosen and stage not in outline.named)
    return {stage: preset[stage] for stage in free if stage in preset}


def _changing(solver: str) -> dict[str, Changes]:
    """By name: the changes of the shipped protocols that have an experiment with this solver."""
    changes = {name: read_protocol(path).paper for name, path in shipped().items()}
    return {name: own for name, own in changes.items() if solver in own}
