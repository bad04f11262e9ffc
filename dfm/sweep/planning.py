"""From what a user asks for, and what a store holds, to a plan for each config."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from dfm.data.manifest import Manifest
from dfm.data.names import to_system
from dfm.defaults import DEFAULT_FIELDS
from dfm.errors import InputError
from dfm.methods.pipeline import Pipeline
from dfm.methods.spec import MethodSpec
from dfm.methods.stored import continue_method
from dfm.methods.users.code import Code
from dfm.store.config import ConfigStore
from dfm.store.root import MANIFEST, Store
from dfm.store.schema import READING_VERSION, SHARED, Status
from dfm.sweep import leaks, specs
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import Inputs
from dfm.sweep.mending import reason_to_start_again
from dfm.sweep.narrowing import Narrowed
from dfm.sweep.plan import Plan
from dfm.sweep.upgrade import check_earlier_results

NO_FIELDS = FieldPolicy("none")


def plan_run(
    store: Store | None,
    manifest: Manifest,
    configs: Sequence[Narrowed],
    where: Mapping[str, Sequence[Any]],
    fields: FieldPolicy | None,
) -> list[Plan]:
    """Without `fields`, each stored config keeps its own choice."""
    stored = store.configs() if store else {}
    if store:
        manifest = manifest.in_order_of(store.manifest)
        check_manifest(store, manifest)
    probes = manifest.select_probes(where)
    outdated = set()  # configs that have only a model, as after a run that another config stopped
    for config, _ in configs:
        if config.name in (MANIFEST, SHARED):
            raise InputError(f"a store has a folder {config.name} of its own: rename the solver")
        if config.name in stored and stored[config.name].has_model:
            try:
                specs.check_same_settings(config, stored[config.name])
            except InputError:
                if stored[config.name].has_results or not config.code:
                    raise
                outdated.add(config.name)
    inputs = Inputs.of(manifest, probes, store)
    leaks.refuse_training_on_probes(inputs)
    for other in stored.values():  # added probes go into every config
        leaks.refuse_probes_in_prototypes(other, inputs, _new_probes(other, inputs))

    shape = len(probes), len(manifest.rows("gallery"))
    plans = []
    cheap = {narrowing.by for _, narrowing in configs if narrowing}
    for position, (config, narrowing) in enumerate(configs, len(stored)):
        found, method = stored.get(config.name), partial(attrgetter("method"), config)
        if not config.method.solver.has_fields:
            kept = NO_FIELDS
        elif config.name in cheap:
            kept = FieldPolicy(found.run.fields) if found else NO_FIELDS
        else:
            kept = fields or FieldPolicy(found.run.fields if found else DEFAULT_FIELDS)
        if found:
            plan = _continued(found, method, inputs, kept, is_outdated=config.name in outdated)
            # The code's defaults may have changed.
            if config.name in outdated or not found.has_model:
                plan.spec = plan.spec.model_copy(update={"settings": config.settings})
        else:
            spec = specs.describe(
                config,
                shape,
                position=position,
                image_block=inputs.image_block,
                narrowing=narrowing,
            )
            plan = Plan(config.name, spec, method, None, inputs, kept)
        plans.append(plan)
    _note_shared_images(plans, stored)
    return plans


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
        home = folder or Path(to_system(config.run.folder))
        if home not in inputs:
            manifest = Manifest(store.manifest.columns, home)
            inputs[home] = Inputs.of(manifest, np.ones(len(manifest.rows("probe")), bool), store)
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
    *,
    is_outdated: bool = False,
) -> Plan:
    restart = reason_to_start_again(config, inputs)
    if is_outdated:
        restart = "its code has changed, and it has no results yet"
    unchecked = ""
    if config.spec.reading_version < READING_VERSION and not restart:
        unchecked = check_earlier_results(config, inputs)
    plan = Plan(config.name, config.spec, method, config, inputs, fields, restart)
    if plan.pairs_left:
        if unchecked:
            raise InputError(
                f"{config.name} was made by an earlier release, and going on needs all its "
                f"images: restore {unchecked}, or give their folder as --data"
            )
        # This also refuses another results version, before any work.
        plan.spec = specs.brought_up_to_date(config.spec, plan.method)
        if restart or not config.has_model:
            plan.spec = specs.begun_afresh(config.spec, plan.method, inputs.image_block)
    return plan


def _new_probes(config: ConfigStore, inputs: Inputs) -> list[int]:
    """The rows of those that a config has not prepared, and that its first run did not see."""
    rows = inputs.manifest.rows("probe")
    if not any(map(inputs.is_new, rows)):
        return []
    unprepared = config.image_notes("probe", "status", len(rows)) != Status.DONE
    return [row for row in rows[unprepared].tolist() if inputs.is_new(row)]


def check_manifest(store: Store, manifest: Manifest, *, whole: bool = False) -> None:
    difference = manifest.difference(store.manifest)
    if whole and manifest.row_keys() != store.manifest.row_keys():
        difference = difference or "its rows are in another order, or it has fewer"
    if difference:
        raise InputError(f"{store.path} was made from another manifest: {difference}")
