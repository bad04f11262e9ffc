"""A sweep from start to end: check everything, claim the configs, run what is left."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from dfm.data.manifest import Manifest
from dfm.data.source import Source
from dfm.errors import InputError, StoppedError
from dfm.methods.configs import continue_method
from dfm.store.location import io_errors, is_vacant
from dfm.store.root import Store
from dfm.store.schema import Run
from dfm.store.status import incomplete_line
from dfm.sweep import preflight, specs, tasks
from dfm.sweep.assignment import Assignment
from dfm.sweep.cluster import Venue
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.inputs import current_digests, expected_digests
from dfm.sweep.narrowing import Narrowed
from dfm.sweep.plan import Inputs, Job, Plan
from dfm.sweep.progress import show_progress


@dataclass(frozen=True)
class Sweep:
    """The plans of a run. Making one writes nothing."""

    path: Path
    plans: Sequence[Plan]
    protocol: Mapping[str, Any]  # what the store records of it
    plugins: Sequence[str] = ()  # the solvers that the user named

    @classmethod
    def plan(
        cls,
        path: Path,
        source: Source,
        configs: Sequence[Narrowed],
        where: Mapping[str, Sequence[Any]],
        fields: FieldPolicy,
    ) -> "Sweep":
        manifest = source.manifest
        store = None if is_vacant(path) else Store(path).require_faces()
        stored = store.configs() if store else {}
        if store:
            manifest = manifest.in_order_of(store.manifest)
            _check_manifest(store, manifest)
        probes = manifest.select_probes(where)
        for config, _ in configs:
            if config.name in stored:
                specs.check_same_settings(config, stored[config.name])
        current = current_digests(manifest)
        expected = expected_digests(store, manifest, current) if store else current
        inputs = Inputs(manifest, probes, current, expected)
        shape = len(probes), len(manifest.rows("gallery"))
        plans, cheap = [], {narrowing.by for _, narrowing in configs if narrowing}
        for n, (config, narrowing) in enumerate(configs, len(stored)):
            found = stored.get(config.name)
            kept = fields if config.method.has_fields else FieldPolicy("none")
            if config.name in cheap:
                kept = FieldPolicy(found.run.fields if found else "none")
            spec = found.spec if found else specs.describe(config.method, *shape, n, narrowing)
            plans.append(
                Plan(config.name, spec, partial(attrgetter("method"), config), found, inputs, kept)
            )
        return cls(path, plans, source.about(), [config.method.name for config, _ in configs])

    @classmethod
    def plan_resume(cls, store: Store, folder: Path | None, plugins: Sequence[str] = ()) -> "Sweep":
        """All the pairs of all the configs, each with the fields of its last run."""
        plans, inputs = [], {}
        for name, config in store.configs().items():
            run = config.run
            home = folder or Path(run.folder)
            if home not in inputs:
                manifest = Manifest(store.manifest.columns, home)
                current = current_digests(manifest)
                probes = np.ones(len(manifest.rows("probe")), bool)
                expected = expected_digests(store, manifest, current)
                inputs[home] = Inputs(manifest, probes, current, expected)
            method, fields = (
                partial(continue_method, name, config.spec, plugins),
                FieldPolicy(run.fields),
            )
            plans.append(Plan(name, config.spec, method, config, inputs[home], fields))
            if plans[-1].pairs_left:
                method()  # refuses another results version before any work
        return cls(store.path, plans, store.protocol, plugins)

    def execute(self, venue: Venue, console: Console) -> Store:
        if incomplete := self.protocol.get("incomplete"):
            console.out(incomplete_line(self.protocol["name"], incomplete), highlight=False)
        busy = [plan for plan in self.plans if plan.pairs_left]
        for plan in busy:
            if venue.device == "cuda" and not plan.method.runs_on_gpu:
                raise InputError(f"{plan.name} does not run on device cuda")
        preflight.check_room(self.path, self.plans)
        store, works = self.claim(venue.device)
        if next(chain.from_iterable(self.stages(works)), None) is None:
            return store

        from dfm.sweep.driver import Driver

        tiles = sum(plan.tiles_left for plan in self.plans)
        configs = {name: work.config for name, work in works.items()}
        left = {plan.name: plan.pairs_left for plan in self.plans}
        with venue.connect(tiles or self.plans[0].pairs_total) as connection:
            if find_spec("bokeh"):
                console.out(f"Dashboard: {connection.client.dashboard_link}", highlight=False)
            workers, memory = preflight.wait_for_workers(connection), None
            if venue.device == "cuda":
                memory = preflight.smallest_gpu(connection, workers).memory
            with show_progress(configs, left, console) as advance:
                driver = Driver(connection, advance)
                for plan in busy[:1]:  # the other configs are checked as their turns come
                    work = works[plan.name]
                    driver.run(Job(work, tasks.check_worker, (), worker=name) for name in workers)
                try:
                    for stage in self.stages(works, memory):
                        driver.run(stage)
                finally:
                    with suppress(*io_errors()):
                        store.consolidate()
        if driver.setbacks:
            raise StoppedError(f"some work is left pending: {driver.setbacks[0]}")
        return store

    def claim(self, device: str = "cpu") -> tuple[Store, dict[str, Assignment]]:
        """Make or open the store, and take over the configs."""
        run_id, inputs = uuid.uuid4().hex, self.plans[0].inputs
        runs = {
            plan.name: Run(
                id=run_id, fields=plan.fields.text, folder=str(plan.inputs.manifest.folder)
            )
            for plan in self.plans
        }
        wanted = {plan.name: plan.spec for plan in self.plans}
        if is_vacant(self.path):
            first = runs[self.plans[0].name]
            Store.create(self.path, inputs.manifest, inputs.current, wanted, first, self.protocol)
        store = Store(self.path)
        if len(inputs.manifest) > len(store.manifest):
            _check_manifest(store, inputs.manifest)
            store = store.add_probes(inputs.manifest, inputs.current)
        # Another run may have made the store, or added to it, since this one was planned.
        _check_manifest(store, inputs.manifest, whole=True)
        for name, config in store.configs().items():
            if name not in wanted and config.pairs["status"].shape[0] < len(inputs.probes):
                store.claim(name, config.spec, config.run.renamed(run_id))
        works = {
            name: Assignment.of(store.claim(name, spec, runs[name]), device, *self.plugins)
            for name, spec in wanted.items()
        }
        store.consolidate()
        return store, works

    def stages(
        self, works: Mapping[str, Assignment], gpu_memory: int | None = None
    ) -> list[Iterator[Job]]:
        """The jobs, in stages that run one after the other: shortlists wait for their scores."""
        waiting = [plan for plan in self.plans if plan.spec.narrowing and plan.spec.narrowing.by]
        first = [plan for plan in self.plans if plan not in waiting]
        return [_jobs(plans, works, gpu_memory) for plans in (first, waiting)]


def _jobs(
    plans: Sequence[Plan], works: Mapping[str, Assignment], gpu_memory: int | None
) -> Iterator[Job]:
    fits = {plan.name: plan.fit_jobs(works[plan.name]) for plan in plans}
    yield from chain.from_iterable(fits.values())
    for plan in plans:
        span, gallery = (1, 1), len(plan.inputs.manifest.rows("gallery"))
        if plan.pairs_left:
            fields = plan.fields.keeps_all
            span = specs.job_span(plan.method, plan.spec, gallery, gpu_memory, fields=fields)
        yield from plan.jobs(works[plan.name], fits[plan.name], span)


def _check_manifest(store: Store, manifest: Manifest, *, whole: bool = False) -> None:
    difference = manifest.difference(store.manifest)
    if whole and manifest.columns["path"].tolist() != store.manifest.columns["path"].tolist():
        difference = difference or "its rows are in another order, or it has fewer"
    if difference:
        raise InputError(f"{store.path} was made from another manifest: {difference}")
