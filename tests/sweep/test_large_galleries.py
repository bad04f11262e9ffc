"""What keeps a large gallery cheap, on a small one with small limits."""

import gc
import os
import re

import numpy as np
import pytest
from random_edits import CHEAP, Levels, small_tiles
from support import QUICK, assert_same_bits, in_turn, raw, slow_but_for

import dfm
from dfm.analysis import matrix, stored_arrays
from dfm.api import sweeps
from dfm.data import images, table
from dfm.data.source import open_source
from dfm.store.root import Store
from dfm.store.schema import Status
from dfm.sweep import file_digests, inputs, leaders, planning
from dfm.sweep import sweep as sweep_module
from dfm.sweep.cluster import Connection
from dfm.sweep.image_tasks import ImageBlock
from dfm.sweep.narrowing import PairSelection


@pytest.fixture
def run(manifest, tmp_path, monkeypatch):
    small_tiles(monkeypatch.setattr, most_unpacked=0)

    def run(solver="none", where=None, fields=None, **wanted):
        settings = QUICK if isinstance(solver, str) else None
        options = {"settings": settings, "where": where, "fields": fields}
        source, wanted = open_source(manifest), PairSelection(**wanted)
        return in_turn(sweeps.plan(source, run.out, solver, wanted=wanted, **options))

    run.out = tmp_path / "run.zarr"
    return run


def test_the_best_embeddings_are_those_of_the_whole_matrix_with_their_ties(
    run, tmp_path, monkeypatch
):
    run(Levels)
    ds = run(Levels, best=2)
    whole, best = (raw(ds, name) for name in ds.config.values)
    kept = whole.score.values <= np.sort(whole.score.values)[:, [1]]
    assert kept.sum(axis=1).max() > 2
    np.testing.assert_array_equal(best.status, np.where(kept, Status.DONE, Status.SKIPPED))
    np.testing.assert_array_equal(best.energy, whole.energy.where(kept))
    np.testing.assert_array_equal(ds.score[1], best.score)
    np.testing.assert_array_equal(ds.score[1, ::-3, 5], best.score[::-3, 5])
    ds.dfm.export("zarr", tmp_path / "copy.zarr")
    assert dfm.open(tmp_path / "copy.zarr").score.equals(ds.score)

    monkeypatch.setattr(leaders, "MOST_TIED", 0)
    with pytest.raises(dfm.InputError, match="cannot be told apart"):
        run(Levels, best=3)


def test_a_shortlist_prepares_only_the_images_that_it_reaches(run):
    lists = {"shortlist": 1, "shortlist_by": f"{CHEAP},best=2"}
    ds = run("block", where={"subject": ["0001", "0004"]}, **lists).isel(config=1)
    listed = (ds.status == Status.DONE).any("probe").values
    config = Store(run.out).config(ds.config.item())
    np.testing.assert_array_equal(config.image_notes("gallery", "status") == Status.DONE, listed)
    assert 0 < listed.sum() < len(listed)
    with pytest.raises(dfm.InputError, match="no shortlist has reached"):
        ds.dfm.prepared(gallery=int(listed.argmin()))
    assert (run("block", **lists).status[1] == Status.DONE).sum() == 21
    assert not any(plan.has_work() for plan in sweeps.plan_resume(run.out, None).plans)


@pytest.mark.parametrize(
    "array", slow_but_for(["score", "gallery-place", "field"], "gallery-place")
)
def test_a_lost_chunk_of_packed_rows_is_noticed_and_repaired(run, tmp_path, array):
    ds, name = run(best=2), f"{CHEAP},best=2"
    before = raw(ds, name)
    (run.out / name / array / ("c.1.0" + ".0.0.0" * (array == "field"))).unlink()
    if array in ("score", "gallery-place"):
        with pytest.raises(dfm.DfmError, match="lost a chunk"):
            dfm.open(run.out).score.compute()
    assert dfm.verify(run.out, repair=True)
    assert raw(run(best=2), name).equals(before) and not dfm.verify(run.out)


def test_a_resume_reads_only_changed_files_even_with_their_times_set_back(
    run, manifest, monkeypatch
):
    monkeypatch.setattr(file_digests, "SETTLED_NANOSECONDS", 0)
    run()
    read, original = [], images.file_digest
    monkeypatch.setattr(images, "file_digest", lambda path: read.append(path) or original(path))
    sweeps.plan_resume(run.out, None)
    assert not read

    image = manifest.with_name("0003-0.png")
    content, times = image.read_bytes(), image.stat()
    image.write_bytes(content[:-1] + b"?")
    os.utime(image, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(dfm.InputError, match=r"0003-0\.png changed"):
        sweeps.plan_resume(run.out, None)
    assert read == [image]

    image.write_bytes(content)
    record = run.out / file_digests.KNOWN_FILES
    record.write_bytes(record.read_bytes().replace(b"\x01", b"\x02"))
    sweeps.plan_resume(run.out, None)
    assert len(read) == 1 + 28


def test_a_file_that_has_just_changed_is_not_taken_as_known(run, monkeypatch):
    monkeypatch.setattr(file_digests, "SETTLED_NANOSECONDS", 10**12)
    run()
    assert not (run.out / file_digests.KNOWN_FILES).exists()


def test_fields_are_added_though_an_earlier_run_had_settled_them(quick, manifest, tmp_path):
    out = tmp_path / "run.zarr"
    few = int(quick(manifest, out, fields="best:1").has_field.sum())
    assert Store(out).config(None).has_settled_fields("best:1")
    (out / CHEAP / "has_field" / "c.0.0").unlink()
    assert quick(manifest, out).has_field.sum() == few
    assert quick(manifest, out, fields="best:3").has_field.sum() > few


def test_a_large_runs_summary_is_computed_on_its_workers(
    quick, heads, tmp_path, monkeypatch, capsys
):
    expected = quick(heads, tmp_path / "small.zarr")
    monkeypatch.setattr(sweep_module, "MOST_SUMMED_HERE", 0)
    monkeypatch.setattr(stored_arrays, "CHUNK_PAIRS", 1)
    for name in ("MOST_HELD", "MOST_LOADED"):
        monkeypatch.setattr(matrix, name, 0)
    graphs, original = [], Connection._get
    monkeypatch.setattr(Connection, "_get", lambda *a, **_: graphs.append(a) or original(*a))
    ds = quick(heads, tmp_path / "large.zarr", quiet=False)
    assert graphs and f"rank-1 {expected.dfm.rank1().item():.1%}" in capsys.readouterr().out
    assert_same_bits(ds, expected, config=CHEAP)


def test_a_scheduler_keeps_no_objects_for_the_images_of_finished_jobs(quick, heads, tmp_path):
    def held():
        gc.collect()
        return sum(type(each) is ImageBlock for each in gc.get_objects())

    before = held()
    quick(heads, tmp_path / "run.zarr")
    assert held() <= before


def test_a_report_is_computed_on_a_named_cluster(clean, client, call):
    store, before = clean.attrs["store"], client.cluster.scheduler.n_tasks
    expected = call("report", store)
    assert client.cluster.scheduler.n_tasks == before
    assert call("report", store, "--cluster", client.scheduler.address) == expected
    assert client.cluster.scheduler.n_tasks > before


def test_a_dry_run_tells_the_disk_that_a_run_takes(run, manifest, call, monkeypatch):
    monkeypatch.setattr(inputs, "MOST_READ_IN_DRY_RUN", 3)
    manifest.with_name("0003-0.png").rename(hidden := manifest.with_name("hidden"))
    options = "--solver", "none", "--preset", "paper", "--fields", "all", "--dry-run"
    printed = call("run", manifest, "--out", run.out, *options)[1]
    assert "cannot be read: 1, the first being 0003-0.png" in printed and not run.out.exists()
    hidden.rename(manifest.with_name("0003-0.png"))
    (said,) = re.findall(r"about ([0-9.]+) MB to store; \d+ s on one core", printed)
    in_turn(sweeps.plan(open_source(manifest), run.out, "none", "paper", fields="all"))
    files = [file for file in run.out.rglob("*") if file.is_file() and file.suffix != ".json"]
    assert float(said) * 1e6 == pytest.approx(sum(f.stat().st_size for f in files), rel=0.25)


def test_a_dry_run_fails_where_the_run_would(heads, tmp_path, call):
    status, printed, errors = call(
        "run", heads, "--data", tmp_path, "--out", tmp_path / "s", "--dry-run"
    )
    assert status == 2 and "cannot be read: 28" in printed and "no image to fit" in errors


def test_the_matrix_plot_has_a_pixel_for_each_cell(clean):
    wide = clean.isel(gallery=np.arange(2000) % 7)
    figure = wide.dfm.plot.matrix()
    figure.draw_without_rendering()
    axes = figure.axes[0]
    assert axes.images[0].get_array().shape[1] <= min(axes.bbox.size)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [(planning, "MOST_PAIRS", "make 147 pairs"), (table, "MAX_ROWS", "has 29 lines")],
)
def test_more_than_the_limits_is_refused(run, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(dfm.InputError, match=message):
        run()
    assert not run.out.exists()
