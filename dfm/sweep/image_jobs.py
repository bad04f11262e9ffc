"""The jobs that fit models and prepare images, each for a group of configs at once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dfm.store.schema import Axis
from dfm.sweep import image_tasks
from dfm.sweep.code_checks import PER_IMAGE
from dfm.sweep.image_tasks import ImageBlock, ImageOrder, TrainingFiles
from dfm.sweep.jobs import Job
from dfm.sweep.leaks import crowding_subjects
from dfm.sweep.plan import Plan
from dfm.sweep.worker_state import MOST_TOGETHER, ConfigRun


@dataclass(eq=False)
class _Group:
    plans: list[Plan]
    fit: list[Job] = field(default_factory=list)
    jobs: dict[tuple[Axis, int], list[Job]] = field(default_factory=dict)  # by the block's start


def _likeness(plan: Plan) -> Hashable:
    """A task runs one set of users' stages, since each has a process of its own."""
    if plan.spec.image_block is None:
        return plan.name  # of format 1, so it shares nothing
    parts = plan.method.spec.parts
    users = repr([parts[part] for part in PER_IMAGE if parts[part].user])
    return id(plan.inputs), users, plan.spec.is_shortlist  # whose images are known later


class ImageJobs:
    """Two jobs that need the same image run in turn, so that the second finds the first's work."""

    def __init__(self, plans: Sequence[Plan], runs: Mapping[str, ConfigRun]) -> None:
        self._runs = runs
        self._first_of_pack: dict[int, Job] = {}
        self._handed_out: set[Job] = set()
        alike: dict[Hashable, list[Plan]] = defaultdict(list)
        for plan in plans:
            if plan.prepares_images:
                alike[_likeness(plan)].append(plan)
        self._groups = [
            _Group(members[start : start + MOST_TOGETHER])
            for members in alike.values()
            for start in range(0, len(members), MOST_TOGETHER)
        ]
        self._group_of = {plan.name: group for group in self._groups for plan in group.plans}
        first: list[Job] = []
        for group in self._groups:
            own = [runs[plan.name] for plan in group.plans]
            if unfitted := [run for run in own if not run.config.has_model]:
                arguments = unfitted, _training_files(group.plans[0])
                group.fit = [Job(unfitted[0], image_tasks.fit_models, arguments, after=first)]
                first = first or group.fit

    def fit_jobs(self) -> Iterator[Job]:
        return self.hand_out(job for group in self._groups for job in group.fit)

    def fit_of(self, plan: Plan) -> list[Job]:
        return self._group_of[plan.name].fit if plan.name in self._group_of else []

    def needed(self, plan: Plan, axis: Axis, span: slice) -> list[Job]:
        """The jobs that prepare some of a config's images."""
        return list(self._covering(plan, axis, span))

    def all_of(self, plan: Plan) -> Iterator[Job]:
        for axis, rows in plan.rows.items():
            yield from self.all_in(plan, axis, slice(0, len(rows)))

    def all_in(self, plan: Plan, axis: Axis, span: slice) -> Iterator[Job]:
        return self.hand_out(self._covering(plan, axis, span))

    def hand_out(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Those that have not been yet, each after those that it waits for."""
        for job in jobs:
            if job not in self._handed_out:
                self._handed_out.add(job)
                yield from self.hand_out(job.after)
                yield job

    def _covering(self, plan: Plan, axis: Axis, span: slice) -> Iterator[Job]:
        """Each is made only when its turn comes, since it describes all its images."""
        if group := self._group_of.get(plan.name):
            size = plan.spec.image_block_size(axis)
            for start in range(span.start // size * size, span.stop, size):
                yield from self._block_jobs(group, axis, start)

    def _block_jobs(self, group: _Group, axis: Axis, start: int) -> list[Job]:
        """None if the block has nothing to prepare, and else one."""
        if (axis, start) not in group.jobs:
            group.jobs[axis, start] = self._make(group, axis, start)
        return group.jobs[axis, start]

    def _make(self, group: _Group, axis: Axis, start: int) -> list[Job]:
        first = group.plans[0]
        inputs, size = first.inputs, first.spec.image_block_size(axis)
        span = slice(start, min(start + size, len(first.rows[axis])))
        orders = [order for plan in group.plans if (order := self._order(plan, axis, span)).rows]
        if not orders:
            return []
        rows = {row for order in orders for row in order.rows.values()}
        mates = {row for order in orders for company in order.mates.values() for row in company}
        files = {row: inputs.file(row) for row in rows | mates}
        packs = {files[row].pack for row in rows}
        if axis == "probe" and first.spec.image_block:  # some may be gallery images too
            for twins in filter(None, map(inputs.gallery_of_pack, packs)):
                self.needed(first, "gallery", twins)
        earlier = [self._first_of_pack[pack] for pack in packs if pack in self._first_of_pack]
        block = ImageBlock(axis, span, files, has_train_images=inputs.has_train_images)
        after = [*group.fit, *dict.fromkeys(earlier)]
        job = Job(orders[0].run, image_tasks.prepare_images, (block, orders), after)
        for pack in packs:
            self._first_of_pack.setdefault(pack, job)
        return [job]

    def _order(self, plan: Plan, axis: Axis, span: slice) -> ImageOrder:
        places = span.start + np.flatnonzero(plan.unprepared[axis][span])
        rows = dict(zip(places.tolist(), plan.rows[axis][places].tolist(), strict=True))
        mates = plan.mates.of(rows.values()) if axis == "gallery" and rows else {}
        by_place = {place: mates[row] for place, row in rows.items() if row in mates}
        return ImageOrder(self._runs[plan.name], rows, by_place)


def _training_files(plan: Plan) -> TrainingFiles:
    inputs = plan.inputs
    rows = inputs.manifest.training_rows().tolist()
    # If the driver has read none, the folder is wrong, and that is the error to give.
    is_any_read = any(inputs.expected[row] for row in rows)
    return TrainingFiles(
        files={row: inputs.file(row, may_be_pending=is_any_read) for row in rows},
        searches=inputs.manifest.detects,
        are_gallery=not inputs.has_train_images,
        subjects=crowding_subjects(inputs),
    )
