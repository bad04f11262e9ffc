"""The jobs that match one config's pairs, and then add the fields that it keeps."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest

from dfm.sweep import tasks
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.image_jobs import ImageJobs
from dfm.sweep.jobs import Job
from dfm.sweep.plan import Plan
from dfm.sweep.specs import MOST_JOB_FIELD_BYTES
from dfm.sweep.worker_state import ConfigRun

SHORT_ROW = 8  # pairs, for each whose field is kept


class PairJobs:
    def __init__(
        self, plan: Plan, run: ConfigRun, images: ImageJobs, span: tuple[int, int]
    ) -> None:
        """One job matches `span` tiles, down and across."""
        self._plan, self._run, self._images = plan, run, images
        self._down, self._across = span
        self._unfinished: Counter[int] = Counter()  # jobs, by the first probe of their rows

    def __iter__(self) -> Iterator[Job]:
        """Each comes after those that it needs. Rows finish in order."""
        plan, images = self._plan, self._images
        rows = plan.spec.bands(plan.shape[0], tiles=self._down)
        columns = plan.spec.gallery_blocks(plan.shape[1], tiles=self._across)
        fields = self._first_pass_fields(rows[0].stop, whole_rows=len(columns) == 1)
        for block in rows:
            probe_jobs = images.needed(plan, "probe", block)
            yield from images.hand_out(probe_jobs)
            is_left = [plan.has_pairs_left((block, across)) for across in columns]
            self._unfinished[block.start] = sum(is_left)
            trimming = self._trimming(block)
            yield from trimming
            for across, has_pairs in zip(columns, is_left, strict=True):
                # Only now, so that the first pairs do not wait for the whole gallery.
                gallery_jobs = images.needed(plan, "gallery", across)
                yield from images.hand_out(gallery_jobs)
                if has_pairs:
                    yield Job(
                        run=self._run,
                        function=tasks.match_tile,
                        arguments=((block, across), plan.chosen(block), fields),
                        after=[*images.fit_of(plan), *probe_jobs, *gallery_jobs, *trimming],
                        then=partial(self._tile_finished, block),
                    )
            if not any(is_left):
                yield from self._field_jobs(block)

    def _trimming(self, block: slice) -> list[Job]:
        """Before the new pairs, or a kill could leave finished rows with too long a shortlist."""
        narrowing = self._plan.spec.narrowing
        if narrowing and narrowing.by and self._plan.has_half_done_rows(block):
            return [Job(self._run, tasks.trim_shortlists, (block,))]
        return []

    def _tile_finished(self, block: slice) -> Iterator[Job]:
        self._unfinished[block.start] -= 1
        return iter(()) if self._unfinished[block.start] else self._field_jobs(block)

    def _first_pass_fields(self, probes: int, *, whole_rows: bool) -> FieldPolicy:
        """Of a short row, tracing every field is quicker than matching the best pairs again."""
        spec, fields, gallery = self._plan.spec, self._plan.fields, len(self._plan.rows["gallery"])
        matched = gallery * spec.share_kept(gallery)
        is_short = whole_rows and matched <= SHORT_ROW * (fields.best + 1)
        fits = probes * matched * spec.field_bytes <= MOST_JOB_FIELD_BYTES
        return fields if fields.keeps_all or (is_short and fits) else FieldPolicy("none")

    def _field_jobs(self, block: slice) -> Iterator[Job]:
        """The second pass over a block of probes. No other job writes its tiles by then."""
        spec, missing = self._plan.spec, self._plan.missing_fields(self._run.config, block)
        if not missing.any():
            return

        # A job takes as many tiles as hold no more pairs and images than one job of the first pass.
        most_images = self._across * spec.tile_shape[1]
        most_pairs = min(len(missing) * most_images, MOST_JOB_FIELD_BYTES // spec.field_bytes)
        tiles, start = spec.gallery_blocks(missing.shape[1]), 0
        for tile, following in zip_longest(tiles, tiles[1:]):
            if following:
                longer = missing[:, start : following.stop]
                if longer.sum() <= most_pairs and longer.any(axis=0).sum() <= most_images:
                    continue
            across, start = slice(start, tile.stop), tile.stop
            if missing[:, across].any():
                yield Job(self._run, tasks.add_fields, ((block, across), missing[:, across]))


def list_jobs(plan: Plan, run: ConfigRun, images: ImageJobs) -> Iterator[Job]:
    """For a list of pairs, whose images have been prepared."""

    def field_jobs(tile: slice) -> Iterator[Job]:
        if (missing := plan.missing_fields(run.config, tile)).any():
            yield Job(run, tasks.add_fields, ((tile,), missing))

    for tile in plan.spec.bands(plan.shape[0]):
        if plan.has_pairs_left((tile,)):
            yield Job(
                run=run,
                function=tasks.match_tile,
                arguments=((tile,), plan.chosen(tile), plan.fields),
                after=images.fit_of(plan),
                then=partial(field_jobs, tile),
            )
        else:
            yield from field_jobs(tile)
