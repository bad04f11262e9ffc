"""A sweep from start to end: check everything, claim the configs, run what is left."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console

from dfm.data.names import composed, from_system
from dfm.data.source import Source
from dfm.errors import DfmError, InputError, StoppedError
from dfm.methods.pipeline import Pipeline
from dfm.methods.spec import MethodSpec
from dfm.methods.users.code import Code
from dfm.named_arrays import Arrays
from dfm.remote import io_errors
from dfm.store.config import ConfigStore
from dfm.store.frozen import SharedStates
from dfm.store.location import is_vacant
from dfm.store.revising import revise
from dfm.store.root import Store
from dfm.store.schema import SHARED, Run
from dfm.store.sharing import keep_earlier_scores
from dfm.store.status import incomplete_line
from dfm.sweep import preflight, specs, tasks
from dfm.sweep.census import copy_lines, source_lines
from dfm.sweep.cluster import ClusterOptions
from dfm.sweep.code_checks import witnesses
from dfm.sweep.image_jobs import ImageJobs
from dfm.sweep.jobs import Job
from dfm.sweep.loading import ImageFile
from dfm.sweep.pair_jobs import PairJobs, list_jobs, reach_jobs
from dfm.sweep.plan import Plan
from dfm.sweep.progress import show_progress
from dfm.sweep.updating import Update
from dfm.sweep.worker_state import ConfigRun

if TYPE_CHECKING:
    from dfm.sweep.driver import Driver


IMAGES_FOR_WORKER = 256  # to prepare: they take at least as long as it does to start
MOST_SUMMED_HERE = 2**23  # pairs of a config: fewer are read before workers have begun


@dataclass
class Sweep:
    """The plans of a run. Making one writes nothing."""

    path: Path
    plans: Sequence[Plan]
    source: Source
    code: Code = field(default_factory=dict)  # the classes that the user named
    remarks: Sequence[str] = ()  # on its configs
    update: Update | None = None  # of the store's manifest
    supplies: Mapping[str, Arrays] = field(default_factory=dict)  # states that come from files
    command: tuple[str, ...] = ()  # that would start it again; a resume has none
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    claimed: bool = False  # once it is, the store holds all that a resume needs

    def opening_lines(self, *, in_full: bool = False) -> Iterator[str]:
        """What the run leaves out, guesses or does again."""
        if self.source.protocol and self.source.incomplete:
            yield incomplete_line(self.source.protocol.name, self.source.incomplete)
        yield from source_lines(self.source, fits=any(plan.fits for plan in self.plans))
        inputs = self.plans[0].inputs
        yield from copy_lines(inputs.manifest, inputs.current)
        yield from self.remarks
        if self.update:
            yield from self.update.lines({plan.name for plan in self.plans}, in_full=in_full)
        for plan in self.plans:
            if plan.restart:
                yield f"{plan.name} starts again, since {plan.restart.reason}"

    def naming_options(self) -> Iterator[tuple[str, str]]:
        """The command's options that name the users' classes again."""
        methods = [MethodSpec(**plan.spec.method) for plan in self.plans if plan.spec.method]
        parts = {name: part for method in methods for name, part in method.user_code.items()}
        solvers = {plan.spec.solver for plan in self.plans}
        for name in self.code:
            is_stage = name in parts and name not in solvers
            yield ("--set", f"{parts[name]}={name}") if is_stage else ("--solver", name)

    def execute(
        self,
        options: ClusterOptions,
        console: Console,
        summarise: Callable[[Store], None],
        get_ready: Callable[[], object] = lambda: None,
    ) -> None:
        """`summarise` is called at the end. For large results, Dask then uses the run's workers.

        `get_ready` may do some of its work early, while a model is being fitted.
        """
        for plan in self.plans:
            if plan.pairs_left and options.device == "cuda" and not plan.method.runs_on_gpu:
                raise InputError(f"{plan.name} does not run on device cuda")
        preflight.check_room(self.path, self.plans)
        busy = self._busy_plans()
        # Claiming stops other drivers. If there can be any, it waits until all checks are passed.
        if not busy or not self._disturbs_others():
            store = self.claim(console)
            if self.update:
                busy = self._busy_plans()
            if not busy:
                summarise(store)
                return

        from dfm.sweep.driver import Driver

        runs = self.config_runs(options.device)
        configs = {name: ConfigStore(self.path / name, self.run_id) for name in runs}
        left = {plan.name: plan.pairs_left for plan in self.plans}
        with options.connect(self._useful_workers()) as connection:
            if find_spec("bokeh"):
                console.out(f"Dashboard: {connection.dashboard}", highlight=False)
            workers, memory = preflight.wait_for_workers(connection), None
            if options.device == "cuda":
                memory = preflight.smallest_gpu(connection, workers).memory
            with show_progress(configs, left, console) as advance:
                driver = Driver(connection, advance)
                self._check_workers(
                    driver, [runs[p.name] for p in busy if self._is_ready(p)], workers
                )
                store = Store(self.path) if self.claimed else self.claim(console)
                if self.update:
                    runs, busy = self.config_runs(options.device), list(self.plans)
                try:
                    fits, *later = self.phases(runs, memory)
                    driver.run(_with_rehearsals(fits, workers), meanwhile=get_ready)
                    for phase in later:
                        driver.run(phase)
                    for plan in () if driver.transient_errors else busy:
                        if plan.chooses_all and not plan.fields.keeps_none:
                            configs[plan.name].settle_fields(plan.fields.text)
                finally:
                    with suppress(*io_errors(DfmError)):  # a full disk, or a newer driver
                        store.consolidate()
                        for plan in busy:
                            configs[plan.name].save_chunk_counts()
            for reason in driver.failed_pairs[:1]:
                console.out(f"A pair failed, {reason}", highlight=False)
            if driver.transient_errors:
                raise StoppedError(f"some work is left pending: {driver.transient_errors[0]}")
            is_large = self.plans[0].pairs_total > MOST_SUMMED_HERE
            with connection.as_scheduler() if is_large else nullcontext():
                summarise(store)

    def config_runs(self, device: str = "cpu") -> dict[str, ConfigRun]:
        """They can write once the configs are claimed."""
        runs = {}
        for plan in self.plans:
            config = ConfigStore(self.path / plan.name, self.run_id)
            runs[plan.name] = ConfigRun(
                config=config,
                key=ConfigRun.key_of(config),
                device=device,
                is_updated=self.claimed and self.update is not None,
                code=self._code_of(plan),
                training_files=self._training_files(plan),
            )
        return runs

    def claim(self, console: Console) -> Store:
        """Make or open the store, and take over the configs."""
        inputs, about = self.plans[0].inputs, self.source.about()
        if is_vacant(self.path):
            wanted, first = {plan.name: plan.spec for plan in self.plans}, self._run(self.plans[0])
            Store.create(self.path, inputs.manifest, inputs.current, wanted, first, about)
        store = Store(self.path)
        if self.update:
            store = revise(store, self.update.revision, self.run_id)
            for plan in self.plans:
                plan.stored = plan.stored and ConfigStore(plan.stored.folder)
        # Another run may have made the store, or changed it, since this one was planned.
        is_as_planned = store.edition.revision == self.plans[0].spec.revision
        if not (is_as_planned and inputs.manifest.is_spelled_like(store.manifest)):
            raise InputError(str(store.changed_meanwhile()))
        if any(plan.spec.image_block for plan in self.plans):
            store.raise_format()
        for key, state in self.supplies.items():
            SharedStates(self.path / SHARED).add(key, state)
        planned = {plan.name for plan in self.plans}
        for name, config in store.configs().items():
            if name not in planned and config.shape != inputs.manifest.shape:
                store.claim(name, config.spec, config.run.renamed(self.run_id))
        for plan in (plan for plan in self.plans if not self._leaves_alone(plan)):
            planned_on = plan.stored.spec if plan.stored else plan.spec
            config = store.claim(plan.name, planned_on, self._run(plan))
            if plan.pairs_left:
                config.unsettle_fields()
            if plan.restart and config.has_results:
                kept = keep_earlier_scores(store, plan.name)
                console.out(
                    f"The earlier scores of {plan.name} are kept in {kept}", highlight=False
                )
            if plan.restart:
                config.start_again(keep_model=plan.restart.keeps_model)
            if planned_on != plan.spec:
                config.record_versions(plan.spec)
        store.record_protocol(about)
        if inputs.newly_known:
            inputs.newly_known.save(self.path)
        edition, store = store.manifest_folder, Store(self.path)
        if store.manifest_folder == edition:
            store.manifest = inputs.manifest  # which is equal, and may have a million rows
        store.consolidate()
        self.claimed = True
        return store

    def phases(
        self, runs: Mapping[str, ConfigRun], gpu_memory: int | None = None
    ) -> list[Iterator[Job]]:
        """The jobs, in phases that run one after the other.

        All fits come first, so that a broken stage stops the run before any result ties the store
        to its file. Shortlists wait for their scores.
        """
        busy = [plan for plan in self.plans if plan.has_work()]
        waiting = [plan for plan in busy if plan.spec.is_shortlist]
        first = [plan for plan in busy if not plan.spec.is_shortlist]
        images = ImageJobs(self.plans, runs)
        if self.plans[0].spec.is_list:
            preparing = (job for plan in self.plans for job in images.all_of(plan))
            listed = (job for p in busy for job in list_jobs(p, runs[p.name], images))
            return [images.fit_jobs(), preparing, listed]
        return [
            images.fit_jobs(),
            _jobs(first, runs, images, gpu_memory),
            (job for plan in waiting for job in reach_jobs(plan, runs[plan.name])),
            _jobs(waiting, runs, images, gpu_memory),
        ]

    def _run(self, plan: Plan) -> Run:
        folder = from_system(str(plan.inputs.manifest.folder))
        command = self.command or (plan.stored.run.command if plan.stored else ())
        return Run(id=self.run_id, fields=plan.fields.text, folder=folder, command=command)

    def _leaves_alone(self, plan: Plan) -> bool:
        """Whether the store has a config just as this run would leave it."""
        stored = plan.stored
        if stored is None or self.update or plan.restart or self._is_busy(plan):
            return False
        is_same_run = stored.run.renamed(self.run_id) == self._run(plan)
        return is_same_run and (stored.spec, stored.shape) == (plan.spec, plan.shape)

    def _is_busy(self, plan: Plan) -> bool:
        return plan.has_work() or bool(self._training_files(plan))

    def _busy_plans(self) -> list[Plan]:
        return [plan for plan in self.plans if self._is_busy(plan)]

    def _disturbs_others(self) -> bool:
        return self.update is not None or any(plan.stored is not None for plan in self.plans)

    def _useful_workers(self) -> int:
        if tiles := sum(plan.tiles_left for plan in self.plans):
            images = max(np.count_nonzero(plan.unprepared["gallery"]) for plan in self.plans)
            return max(tiles, int(images) // IMAGES_FOR_WORKER)
        # Else there are fields to add, or only users' code to check.
        return self.plans[0].pairs_total if any(plan.has_work() for plan in self.plans) else 1

    def _is_ready(self, plan: Plan) -> bool:
        """Whether the store has the config as the run will use it, so that it can be checked."""
        return self.claimed or plan.has_model

    def _check_workers(
        self, driver: "Driver", runs: Sequence[ConfigRun], workers: Sequence[str]
    ) -> None:
        """Every worker on the first config, and one on each other that a driver may be at work on.

        The remaining checks are made as each config's turn comes.
        """
        checks = [(run, name) for run in runs[:1] for name in workers]
        checks += [(run, workers[0]) for run in runs[1:] if not self.claimed]
        driver.run(Job(run, tasks.check_worker, (), worker=name) for run, name in checks)
        if driver.transient_errors:
            raise StoppedError(driver.transient_errors[0])

    def _code_of(self, plan: Plan) -> Code:
        """Of its stages, as far as the user has named it."""
        method = plan.spec.method
        names = MethodSpec(**method).user_code if method else [plan.spec.solver]
        return {name: self.code[name] for name in names if name in self.code}

    def _training_files(self, plan: Plan) -> dict[str, ImageFile]:
        """For users' code: the images among which are those that workers prepare again.

        That is done even with nothing left to compute, or old scores could pass for new code's.
        """
        if not self._code_of(plan):
            return {}
        manifest = plan.inputs.manifest
        rows = {composed(plan.inputs.label(row)): row for row in manifest.training_rows().tolist()}
        if plan.stored is not None and plan.has_model:
            rows = witnesses(plan.stored, manifest, keeps_images=not plan.restart)
            if not (plan.prepares_images or all(plan.inputs.current[n] for n in rows.values())):
                return {}  # the images are gone, and none is needed
        return {label: plan.inputs.file(row) for label, row in rows.items()}


def lacking_supplies(
    path: Path, plans: Sequence[Plan], named: Mapping[str, Pipeline]
) -> dict[str, Arrays]:
    """The driver reads them before the run, so that no worker needs a file or a download.

    `named` has the methods as the user has just named them, with their files.
    """
    stored, found = SharedStates(path / SHARED), {}
    for plan in (plan for plan in plans if plan.pairs_left and not plan.has_model):
        source = plan.spec.lineage and plan.spec.lineage.source
        for part, stage in named.get(plan.name, plan.method).stages.items():
            key, is_taken = stage.supplied_key, source and part in source.parts
            if key and not is_taken and key not in found and not stored.holds(key):
                found[key] = stage.supplied_state()
    return found


def _with_rehearsals(fits: Iterator[Job], workers: Sequence[str]) -> Iterator[Job]:
    for first in islice(fits, 1):
        yield from (Job(first.run, tasks.rehearse, (), worker=name) for name in workers[1:])
        yield first  # to the worker that is left
    yield from fits


def _jobs(
    plans: Sequence[Plan], runs: Mapping[str, ConfigRun], images: ImageJobs, gpu_memory: int | None
) -> Iterator[Job]:
    for plan in plans:
        span, gallery = (1, 1), len(plan.inputs.manifest.rows("gallery"))
        if plan.pairs_left:
            span = specs.job_span(
                plan.method,
                plan.spec,
                gallery,
                gpu_memory,
                fields=plan.fields.keeps_all,
                left_in_tile=plan.pairs_left / plan.tiles_left,
            )
        yield from PairJobs(plan, runs[plan.name], images, span)
