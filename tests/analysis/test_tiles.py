"""Metrics by tiles, against those of one matrix in memory and against their plain definitions."""

import warnings
from contextlib import contextmanager
from itertools import combinations
from unittest.mock import patch

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import slow_but_for

import dfm
import dfm.analysis.accessor
from dfm.analysis import matrix, report, tally
from dfm.analysis.tiles import LazyTiles
from dfm.analysis.trials import Trials
from dfm.store.schema import Status

METRICS = {
    "ranks": lambda m: [m.rank1(interval=True), m.cmc(), m.errors(), m.failure_rate()],
    "groups": lambda m: [m.rank(2, by="role"), m.dir(0.5, rank=2), m.rank_by_distractors()],
    "errors": lambda m: [m.eer(), m.fnmr(0.1), m.fnmr(0), m.auc(), m.roc()],
    "thresholds": lambda m: [m.hter(), m.hter(per_client=True), m.eer(by="role", interval=True)],
}


def random_dataset(seed, levels, images=20):
    """With ties, failed images and pairs, pending rows, strangers, and subjects of many images."""
    rng = np.random.default_rng(seed)
    gallery, probes = rng.integers(2, 16, images), rng.integers(0, 8, 13)
    gallery[0] = 99
    score = rng.normal(size=(len(probes), images)) - (probes[:, None] == gallery)
    score = (np.round(score * levels) / levels).astype(np.float32)
    kinds = [Status.DONE, Status.FAILED, Status.SAME, Status.PENDING]
    status = rng.choice(kinds, score.shape, p=[0.9, 0.075, 0.02, 0.005]).astype(np.uint8)
    status[rng.integers(len(probes))] = status[:, rng.integers(images)] = Status.FAILED
    dimensions = "config", "probe", "gallery"
    return xr.Dataset(
        {
            "score": (dimensions, np.where(status == Status.DONE, score, np.nan)[None]),
            "status": (dimensions, status[None]),
        },
        {
            "config": ["c"],
            "probe": [f"p{n}" for n in range(len(probes))],
            "gallery": [f"g{n}" for n in range(images)],
            "probe_subject": ("probe", probes.astype(str)),
            "gallery_subject": ("gallery", gallery.astype(str)),
            "probe_role": ("probe", ["dev"] * 4 + ["probe"] * 9),
        },
    )


@contextmanager
def never_held():
    with (
        patch.multiple(matrix, MOST_HELD=0, MOST_LOADED=0, ROWS_PAIRS=50, TILE_PAIRS=50),
        patch.multiple(tally, CUTS=8, LEAST_CUTS_IN_BIN=8),
        dask.config.set(scheduler="synchronous"),
    ):
        yield


@pytest.mark.parametrize(
    "case",
    slow_but_for(
        [f"{kind}-{n}" for kind in METRICS for n in (4, 40)], *(f"{k}-4" for k in METRICS)
    ),
)
def test_metrics_by_tiles_equal_those_in_memory(case):
    kind, examples = case.split("-")

    @settings(max_examples=int(examples))
    @given(
        seed=st.integers(0, 10**6),
        levels=st.sampled_from([2, 8, 10**6]),
        tile=st.tuples(st.integers(4, 13), st.integers(6, 19)),
    )
    def check(seed, levels, tile):
        ds = random_dataset(seed, levels)
        with warnings.catch_warnings(action="ignore"):
            held = METRICS[kind](ds.dfm)
            with never_held():
                tiled = ds.chunk(probe=tile[0], gallery=tile[1])
                assert isinstance(Trials.of(tiled.isel(config=0)).matrix.tiles, LazyTiles)
                for ours, theirs in zip(METRICS[kind](tiled.dfm), held, strict=True):
                    assert ours.equals(theirs), (ours, theirs)

    check()


def plain_trials(ds):
    """For each finished test probe, the scores of its counted pairs, with their subjects."""
    for row in (ds.isel(config=0, probe=n) for n in np.flatnonzero(ds.probe_role == "probe")):
        status = row.status.values
        if (status != Status.PENDING).all():
            scores, counts = np.nan_to_num(row.score.values, nan=np.inf), status != Status.SAME
            yield row.probe_subject.item(), scores[counts], ds.gallery_subject.values[counts]


def plain_rank(ds, k, left_out=()):
    hits = []
    for own, scores, subjects in plain_trials(ds):
        if own in subjects:
            best = scores[subjects == own].min()
            rivals = set(subjects[scores <= best]) - {own, *left_out}
            hits.append(np.isfinite(best) and len(rivals) < k)
    return np.mean(hits)


@pytest.mark.parametrize("seed", range(3))
def test_tiles_give_the_plain_definitions(seed):
    ds = random_dataset(seed, levels=4)
    trials = list(plain_trials(ds))
    genuine = np.concatenate([scores[subjects == own] for own, scores, subjects in trials])
    impostor = np.concatenate([scores[subjects != own] for own, scores, subjects in trials])
    allowed = max(score for score in impostor if np.mean(impostor <= score) <= 0.2)
    halves = (genuine[:, None] < impostor) + (genuine[:, None] == impostor) / 2
    with never_held():
        metrics = ds.chunk(probe=5, gallery=7).dfm
        assert metrics.rank(3).item() == pytest.approx(plain_rank(ds, 3))
        assert metrics.fnmr(0.2).item() == pytest.approx(np.mean(genuine > allowed))
        assert metrics.auc().item() == pytest.approx(halves.mean())


@pytest.mark.parametrize("seed", range(2))
def test_the_curve_is_the_mean_over_every_choice_of_distractors(seed):
    ds = random_dataset(seed, levels=4, images=12)
    distractors = set(ds.gallery_subject.values) - set(ds.probe_subject.values)
    counts = [0, 1, len(distractors) - 1, len(distractors)]
    curve = ds.dfm.rank_by_distractors(ranks=[1, 3], counts=counts).isel(config=0)
    for k in (1, 3):
        for count in set(counts):
            left_out = combinations(distractors, len(distractors) - count)
            expected = np.mean([plain_rank(ds, k, others) for others in left_out])
            assert curve.sel(rank=k, distractors=count).values == pytest.approx(expected)
    with pytest.raises(dfm.InputError, match=f"from 0 to {len(distractors)}"):
        ds.dfm.rank_by_distractors(counts=[99])


def test_a_report_has_the_curve_only_where_no_pair_was_skipped(monkeypatch):
    monkeypatch.setattr(report, "LEAST_DISTRACTORS", 1)
    ds = random_dataset(0, levels=4)
    assert "all choices of distractors" in ds.dfm.report().text()
    ds["status"][..., 0] = Status.SKIPPED
    assert "distractors" not in ds.dfm.report().text()
