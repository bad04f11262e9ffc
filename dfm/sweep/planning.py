"""From what a user asks for, and what a store holds, to a plan for each config."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from operator import attrgetter
from pathlib import Path
from typing import Any

from dfm.data.manifest import Manifest
from dfm.data.names import to_system
from dfm.defaults import DEFAULT_FIELDS
from dfm.errors import InputError
from dfm.methods.configs import Config
from dfm.methods.pipeline import Pipeline
from dfm.methods.spec import MethodSpec
from dfm.methods.stored import continue_method
from dfm.methods.users.code import Code
from dfm.remote import as_path
from dfm.store.config import ConfigStore
from dfm.store.root import MANIFEST, Store
from dfm.store.schema import READING_VERSION, SHARED, Lineage, Status
from dfm.sweep import leaks, specs
from dfm.sweep.adoption import check_model_fits, lineage_from, lineage_of_sibling
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import Inputs
from dfm.sweep.loading import changed_images_error
from dfm.sweep.mending import Restart, needed_restart
from dfm.sweep.narrowing import Narrowed
from dfm.sweep.plan import Plan
from dfm.sweep.updating import Update, find_edits, plan_update
from dfm.sweep.upgrade import check_earlier_results

NO_FIELDS = FieldPolicy("none")
MOST_PAIRS = 10**11  # a million by a hundred thousand: over a terabyte of scores


@dataclass(frozen=True)
class Request:
    """What a run is to do with its manifest."""

    configs: Sequence[Narrowed]
    where: Mapping[str, Sequence[Any]]
    fields: FieldPolicy | None  # without one, each stored config keeps its own choice
    may_update: bool = False  # whether corrections and removals are applied
    model: Store | None = None  # whose fitted states are taken
    is_dry_run: bool = False


def plan_run(
    store: Store | None, manifest: Manifest, request: Request
) -> tuple[list[Plan], Update | None]:
    _check_size(manifest)
    stored: Mapping[str, ConfigStore] = store.configs() if store else {}
    outdated = {config.name for config, _ in request.configs if _is_outdated(config, stored)}
    edits, update, revision = None, None, 0
    if store:
        _check_same_kind(store, manifest)
        is_fitted = any(config.has_model for config in stored.values())
        edits = find_edits(store, manifest, is_fitted=is_fitted)
        manifest, revision = edits.after, store.edition.revision
    origin = edits.origin if edits else None
    inputs = Inputs.of(manifest, request.where, store, origin, is_dry_run=request.is_dry_run)
    if store and edits and (update := plan_update(store, edits, inputs, request.may_update)):
        stored, revision = update.revision.configs, update.revision.number
    leaks.refuse_training_on_probes(inputs)
    for other in stored.values():  # added images go into every config
        leaks.refuse_probes_in_prototypes(other, inputs, _new_probes(other, inputs))
        if other.has_model and other.spec.lineage:
            check_model_fits(other, other.spec.lineage, inputs)

    plans = []
    cheap = {narrowing.by for _, narrowing in request.configs if narrowing}
    for position, (config, narrowing) in enumerate(request.configs, len(stored)):
        found, method = stored.get(config.name), partial(attrgetter("method"), config)
        if not config.method.solver.has_fields:
            kept = NO_FIELDS
        elif config.name in cheap:
            kept = FieldPolicy(found.run.fields) if found else NO_FIELDS
        else:
            kept = request.fields or FieldPolicy(found.run.fields if found else DEFAULT_FIELDS)
        lineage = _given_lineage(config, stored, request.model, inputs)
        if found:
            is_outdated = config.name in outdated
            plan = _continued(found, method, inputs, kept, lineage, is_outdated=is_outdated)
            if is_outdated or not found.has_model:  # the code's defaults may have changed
                plan.spec = plan.spec.model_copy(update={"settings": config.settings})
        else:
            spec = specs.describe(
                config,
                manifest,
                position=position,
                image_block=inputs.image_block,
                revision=revision,
                narrowing=narrowing,
            )
            spec.lineage = lineage
            plan = Plan(config.name, spec, method, None, inputs, kept)
        plans.append(plan)
    _note_shared_images(plans, stored)
    return plans, update


def _check_size(manifest: Manifest) -> None:
    if prod(manifest.shape) > MOST_PAIRS:
        raise InputError(
            f"these probes and this gallery make {prod(manifest.shape):,} pairs, and a store holds "
            f"{MOST_PAIRS:,} for each config: divide the probes among stores, with --model"
        )


def _check_same_kind(store: Store, manifest: Manifest) -> None:
    if store.manifest.pairs is None and manifest.pairs is not None:
        raise InputError(
            f"{store.path} holds a whole matrix: run the pairs into a new store, with --model to "
            "keep its fitted state"
        )
    if store.manifest.pairs is not None and manifest.pairs is None:
        raise InputError(f"{store.path} holds a list of pairs: give --pairs again, or resume it")


def _is_outdated(config: Config, stored: Mapping[str, ConfigStore]) -> bool:
    """Whether it has only a model, of other code, as after a run that another config stopped.

    Any other difference from the stored config is refused.
    """
    found = stored.get(config.name)
    if config.name in (MANIFEST, SHARED):
        raise InputError(f"a store has a folder {config.name} of its own: rename the solver")
    if found and found.spec.imported:
        raise InputError(f"{config.name} names imported scores in this store: use a new store")
    if found and found.has_model:
        try:
            specs.check_same_settings(config, found)
        except InputError:
            if found.has_results or not config.code:
                raise
            return True
    return False


def _given_lineage(
    config: Config, stored: Mapping[str, ConfigStore], model: Store | None, inputs: Inputs
) -> Lineage | None:
    """Of a config that is to take another's fitted state, if it has to be fitted."""
    if model is not None:
        return lineage_from(model, config, stored.get(config.name), inputs)
    return None if config.name in stored else lineage_of_sibling(config, stored.values(), inputs)


def _note_shared_images(plans: Sequence[Plan], stored: Mapping[str, ConfigStore]) -> None:
    """For the estimate of disk space."""
    planned = {plan.name for plan in plans}
    others = (config.spec.method for name, config in stored.items() if name not in planned)
    seen = {Pipeline(MethodSpec(**method)).image_work for method in others if method}
    for plan in plans:
        if plan.spec.method and plan.pairs_left:
            plan.shares_images = plan.method.image_work in seen
            seen.add(plan.method.image_work)


def plan_resume(store: Store, folder: Path | None, code: Code) -> list[Plan]:
    """All the pairs of all the configs, each with the fields of its last run."""
    plans = []
    inputs: dict[Path, Inputs] = {}
    for name, config in store.configs().items():
        if config.spec.imported:
            continue
        home = folder or as_path(to_system(config.run.folder))
        if home not in inputs:
            manifest = replace(store.manifest, folder=home)
            inputs[home] = Inputs.of(manifest, {}, store)
            if changed := list(map(inputs[home].label, inputs[home].replaced)):
                raise changed_images_error(list(dict.fromkeys(changed)))
        leaks.refuse_probes_in_prototypes(config, inputs[home], _new_probes(config, inputs[home]))
        method = partial(continue_method, name, config.spec, code)
        plans.append(_continued(config, method, inputs[home], FieldPolicy(config.run.fields)))
    _note_shared_images(plans, {})
    return plans


def _continued(
    config: ConfigStore,
    method: Callable[[], Pipeline],
    inputs: Inputs,
    fields: FieldPolicy,
    lineage: Lineage | None = None,
    *,
    is_outdated: bool = False,
) -> Plan:
    """`lineage` is for a model that has yet to be made."""
    restart = needed_restart(config, inputs)
    if is_outdated:
        restart = Restart("its code has changed, and it has no results yet")
    plan = Plan(config.name, config.spec, method, config, inputs, fields, restart)
    unchecked = ""
    if config.spec.reading_version < READING_VERSION and plan.has_model:
        unchecked = check_earlier_results(config, inputs)
    if plan.pairs_left:
        if unchecked:
            raise InputError(
                f"{config.name} was made by an earlier release, and going on needs all its "
                f"images: restore {unchecked}, or give their folder as --data"
            )
        # This also refuses another results version, before any work.
        plan.spec = specs.brought_up_to_date(config.spec, plan.method)
        if not plan.has_model:
            if lineage is None and (earlier := config.spec.lineage) and earlier.source:
                lineage = earlier.model_copy(update={"edited": (), "renamed": ()})
            plan.spec = specs.begun_afresh(config.spec, plan.method, inputs.image_block, lineage)
    return plan


def _new_probes(config: ConfigStore, inputs: Inputs) -> list[int]:
    """The rows of those that a config has not prepared, and that its first run did not see."""
    rows = inputs.manifest.rows("probe")
    if not inputs.are_new[rows].any():
        return []
    unprepared = config.image_notes("probe", "status", len(rows)) != Status.DONE
    return list(rows[unprepared & inputs.are_new[rows]].tolist())
