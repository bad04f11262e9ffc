"""The jobs that match one config's pairs, and then add the fields that it keeps."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from dfm.store.schema import Tile
from dfm.sweep import tasks
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.image_jobs import ImageJobs
from dfm.sweep.jobs import Job
from dfm.sweep.plan import Plan
from dfm.sweep.specs import MOST_JOB_FIELD_BYTES
from dfm.sweep.worker_state import ConfigRun, TaskResult

SHORT_ROW = 8  # pairs, for each whose field is kept
MOST_AWAITED = 8  # by each band's job. For more, one empty job waits, and the bands wait for that


class PairJobs:
    def __init__(
        self, plan: Plan, run: ConfigRun, images: ImageJobs, span: tuple[int, int]
    ) -> None:
        """One job matches `span` tiles, down and across."""
        self._plan, self._run, self._images = plan, run, images
        self._bands = plan.spec.bands(plan.shape[0], tiles=span[0])
        self._columns = plan.spec.gallery_blocks(plan.shape[1], tiles=span[1])
        self._whole = slice(0, plan.shape[1])
        self._first_pass = self._first_pass_fields()
        self._unfinished: Counter[int] = Counter()  # jobs, by the first probe of their rows
        self._gallery_jobs: dict[int, list[Job]] = {}  # to wait for, by their first column

    def __iter__(self) -> Iterator[Job]:
        """Each comes after those that it needs. Rows finish in order."""
        plan, images = self._plan, self._images
        for band in self._bands:
            probe_jobs = images.needed(plan, "probe", band)
            yield from images.hand_out(probe_jobs)
            is_left = [plan.has_pairs_left((band, across)) for across in self._columns]
            self._unfinished[band.start] = sum(is_left)
            for across, has_pairs in zip(self._columns, is_left, strict=True):
                # Only now, so that the first pairs do not wait for the whole gallery.
                if across.start not in self._gallery_jobs:
                    yield from self._prepare_gallery(across)
                if has_pairs:
                    gallery_jobs = self._gallery_jobs[across.start]
                    yield Job(
                        run=self._run,
                        function=tasks.match_tile,
                        arguments=((band, across), plan.chosen(band), self._first_pass),
                        after=[*images.fit_of(plan), *probe_jobs, *gallery_jobs],
                        then=partial(self._tile_finished, band),
                    )
            if not any(is_left):
                yield from self._field_jobs(band)

    def _prepare_gallery(self, columns: slice) -> Iterator[Job]:
        yield from self._images.all_in(self._plan, "gallery", columns)
        jobs = self._images.needed(self._plan, "gallery", columns)
        if len(jobs) > MOST_AWAITED:
            jobs = [Job(self._run, tasks.check_worker, (), after=jobs)]
            yield from jobs
        self._gallery_jobs[columns.start] = jobs

    def _tile_finished(self, band: slice, _: TaskResult) -> Iterator[Job]:
        self._unfinished[band.start] -= 1
        return iter(()) if self._unfinished[band.start] else self._field_jobs(band)

    def _first_pass_fields(self) -> FieldPolicy:
        """Of a short row, tracing every field is quicker than matching the best pairs again."""
        spec, fields, gallery = self._plan.spec, self._plan.fields, self._whole.stop
        if spec.narrowing and not spec.is_shortlist:
            return FieldPolicy("none")  # most of its pairs are never finished
        matched = self._columns[0].stop * spec.share_kept(gallery)
        is_short = len(self._columns) == 1 and matched <= SHORT_ROW * (fields.best + 1)
        fits = self._bands[0].stop * matched * spec.field_bytes <= MOST_JOB_FIELD_BYTES
        return fields if (fields.keeps_all or is_short) and fits else FieldPolicy("none")

    def _field_jobs(self, band: slice) -> Iterator[Job]:
        """The second pass over a band of probes. No other job writes its tiles by then."""
        plan = self._plan
        if needs_second_pass(plan, band, traced=self._first_pass):
            for across in self._columns if plan.fields.keeps_all else [self._whole]:
                arguments = (band, across), plan.chosen(band), plan.fields
                yield Job(self._run, tasks.add_fields, arguments)


def needs_second_pass(plan: Plan, band: slice, *, traced: FieldPolicy) -> bool:
    if plan.fields.keeps_none or not plan.chosen(band).any():
        return False
    return plan.may_lack_fields or (traced != plan.fields and bool(plan.pairs_left))


def reach_jobs(plan: Plan, run: ConfigRun) -> Iterator[Job]:
    """They tell the plan of a shortlist which gallery images to prepare."""

    def note(result: TaskResult) -> Iterator[Job]:
        plan.reach(result.reached)
        return iter(())

    for band in plan.spec.bands(plan.shape[0]) if plan.unreached_images else ():
        if plan.has_pairs_left((band, slice(0, plan.shape[1]))):
            yield Job(run, tasks.reach_gallery, (band, plan.chosen(band)), then=note)


def list_jobs(plan: Plan, run: ConfigRun, images: ImageJobs) -> Iterator[Job]:
    """For a list of pairs, whose images have been prepared."""

    def field_jobs(tile: Tile, _: TaskResult | None = None) -> Iterator[Job]:
        if needs_second_pass(plan, tile[0], traced=plan.fields):
            yield Job(run, tasks.add_fields, (tile, plan.chosen(tile[0]), plan.fields))

    for tile in plan.spec.tiles(plan.shape):
        if plan.has_pairs_left(tile):
            yield Job(
                run=run,
                function=tasks.match_tile,
                arguments=(tile, plan.chosen(tile[0]), plan.fields),
                after=images.fit_of(plan),
                then=partial(field_jobs, tile),
            )
        else:
            yield from field_jobs(tile)
