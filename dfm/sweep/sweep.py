"""A sweep from start to end: check everything, claim the configs, run what is left."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from dfm.data.manifest import Manifest
from dfm.data.source import Source
from dfm.errors import DfmError, InputError
from dfm.methods.configs import Config
from dfm.store.root import Store, is_vacant
from dfm.store.schema import Run
from dfm.store.status import incomplete_line
from dfm.sweep import specs
from dfm.sweep.cluster import Venue
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import current_digests, expected_digests
from dfm.sweep.plan import Inputs, Job, Plan
from dfm.sweep.progress import show_progress


@dataclass(frozen=True)
class Sweep:
    """The plans of a run. Making one writes nothing."""

    path: Path
    plans: Sequence[Plan]
    protocol: Mapping[str, Any]  # what the store records of it

    @classmethod
    def plan(
        cls,
        path: Path,
        source: Source,
        configs: Sequence[Config],
        where: Mapping[str, Sequence[Any]],
        fields: FieldPolicy,
    ) -> "Sweep":
        manifest = source.manifest
        probes = manifest.select_probes(where)
        store = None if is_vacant(path) else Store(path).require_faces()
        stored = store.configs() if store else {}
        if store:
            _check_manifest(store, manifest)
        for config in configs:
            if config.name in stored:
                specs.check_same_settings(config, stored[config.name])
        current = current_digests(manifest)
        inputs = Inputs(
            manifest, probes, current, expected_digests(store, current) if store else current
        )
        shape = len(probes), len(manifest.rows("gallery"))
        plans = []
        for n, config in enumerate(configs, len(stored)):
            found = stored.get(config.name)
            spec = found.spec if found else specs.describe(config.method, *shape, position=n)
            plans.append(Plan(config.name, spec, found, inputs, fields))
        return cls(path, plans, source.about())

    @classmethod
    def plan_resume(cls, store: Store, folder: Path | None = None) -> "Sweep":
        """All the pairs of all the configs, each with the fields of its last run."""
        plans, inputs = [], {}
        for name, config in store.configs().items():
            run = config.run
            home = folder or Path(run.folder)
            if home not in inputs:
                manifest = Manifest(store.manifest.columns, home)
                current = current_digests(manifest)
                probes = np.ones(len(manifest.rows("probe")), bool)
                inputs[home] = Inputs(manifest, probes, current, expected_digests(store, current))
            plans.append(Plan(name, config.spec, config, inputs[home], FieldPolicy(run.fields)))
            if plans[-1].pairs_left:
                specs.stored_method(config)  # refuses another results version before any work
        return cls(store.path, plans, store.protocol)

    def execute(self, venue: Venue, console: Console) -> Store:
        if incomplete := self.protocol.get("incomplete"):
            console.out(incomplete_line(self.protocol["name"], incomplete), highlight=False)
        store, jobs = self.claim()
        first = next(jobs, None)
        if first is None:
            return store

        from dfm.sweep.driver import drive

        total = sum(plan.pairs_left for plan in self.plans)
        tiles = sum(plan.tiles_left for plan in self.plans)
        with venue.connect(tiles or self.plans[0].pairs_total) as client:
            if find_spec("bokeh"):
                console.out(f"Dashboard: {client.dashboard_link}", highlight=False)
            with show_progress(total, console) as advance:
                setbacks = drive(client, chain([first], jobs), advance)
        store.consolidate()
        if setbacks:
            raise DfmError(f"some work is left pending, for a resume to retry: {setbacks[0]}")
        return store

    def claim(self) -> tuple[Store, Iterator[Job]]:
        """Make or open the store, and take over the configs. Gives the jobs to run."""
        run_id, inputs = uuid.uuid4().hex, self.plans[0].inputs
        runs = [
            Run(id=run_id, fields=plan.fields.text, folder=str(plan.inputs.manifest.folder))
            for plan in self.plans
        ]
        if is_vacant(self.path):
            first = {plan.name: plan.spec for plan in self.plans}
            Store.create(self.path, inputs.manifest, inputs.current, first, runs[0], self.protocol)
        store = Store(self.path)
        _check_manifest(store, inputs.manifest)  # another run may have made the store meanwhile
        claimed = [
            (plan, store.claim(plan.name, plan.spec, run))
            for plan, run in zip(self.plans, runs, strict=True)
        ]
        store.consolidate()
        fits = [plan.fit_jobs(config) for plan, config in claimed]
        rest = (plan.jobs(config, fit) for (plan, config), fit in zip(claimed, fits, strict=True))
        return store, chain(*fits, chain.from_iterable(rest))


def _check_manifest(store: Store, manifest: Manifest) -> None:
    if difference := manifest.difference(store.manifest):
        raise InputError(f"{store.path} was made from another manifest: {difference}")
