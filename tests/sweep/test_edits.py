"""Additions, corrections and removals, and a model that is taken from another store."""

import os
import shutil

import numpy as np
import pytest
import random_edits
from PIL import Image
from random_edits import CHEAP, assert_same_results, killed_after
from support import QUICK, edit, in_turn, raw, rows_of, save_rows, slow_but_for, snapshot

import dfm
from dfm.api import sweeps
from dfm.data.source import open_source
from dfm.store import location
from dfm.store.root import Store
from dfm.sweep import tasks
from dfm.sweep.worker_state import WorkerState


@pytest.fixture
def run(manifest, tmp_path, monkeypatch):
    """Runs some rows of the heads into one store of small tiles, in this thread."""
    random_edits.small_tiles(monkeypatch.setattr)

    def run(rows=None, out=tmp_path / "run.zarr", **options):
        if rows is not None:
            save_rows(rows, manifest)
        defaults = {"solver": "none", "settings": QUICK, "fields": "none"}
        planned = sweeps.plan(open_source(manifest), out, **defaults | options)
        run.said = "\n".join(planned.opening_lines())
        return in_turn(planned)

    run.out, run.rows = tmp_path / "run.zarr", rows_of(manifest)[:20]
    run.others = rows_of(manifest)[20:]
    return run


CASES = [f"{kind}-{seed}" for kind in random_edits.KINDS for seed in range(4)]


@pytest.mark.parametrize("case", slow_but_for(CASES, "best-2"))
def test_random_edits_and_kills_end_with_the_bits_of_a_fresh_run(
    heads, tmp_path, monkeypatch, case
):
    kind, seed = case.split("-")
    random_edits.small_tiles(monkeypatch.setattr, random_edits.MOST_UNPACKED[int(seed) % 3])
    random_edits.play(tmp_path, heads, kind, int(seed), steps=2)


def test_additions_match_only_the_new_pairs_under_the_frozen_model(run, matched):
    rows = run.rows
    first = run(rows.drop(index=[4, 9]))
    run(solver="p2dw")
    model, _ = first.dfm.model(0), matched.clear()
    ds = run(rows)
    assert sum(matched) == 15 * 5 - 14 * 4 and "Added: 1 gallery images, 1 probes" in run.said
    assert "19 of 75 pairs to compute by `dfm resume`" in run.said
    assert (ds.gallery[-1], ds.probe[-1]) == (rows.path[4], rows.path[9])
    assert ds.score[0, :14, :4].equals(first.score[0])  # which can still be read
    assert ds.dfm.rank1().pending_probes.values.tolist() == [0, 12 + 3]
    # A later config is fitted on the same images, though there are now more.
    np.testing.assert_equal(run(solver="p2dw-fose").dfm.model(-1), model)


@pytest.mark.parametrize(
    ("row", "column", "cell", "pairs"),
    [(4, "subject", "0000", 0), (5, "role", "dev", 0), (5, "x", "20", 5), (4, "x", "20", 15)],
)
def test_a_correction_needs_update_and_redoes_only_what_depends_on_it(
    run, matched, row, column, cell, pairs
):
    rows = run.rows.copy()
    run(rows)
    rows.loc[row, column] = cell
    before, _ = snapshot(run.out), matched.clear()
    with pytest.raises(dfm.InputError, match=f"'{column}' of {rows.path[row]} was .* --update"):
        run(rows)
    assert snapshot(run.out) == before
    axis = "gallery" if row == 4 else "probe"
    assert str(run(update=True)[f"{axis}_{column}"].sel({axis: rows.path[row]}).item()).startswith(
        cell
    )
    assert sum(matched) == pairs and f"{pairs} of 75 pairs to compute" in run.said
    assert ("To fit it again" in run.said) == (pairs == 15)


def test_a_removed_image_leaves_every_figure_and_an_open_dataset_says_so(run, matched, call):
    first = run(run.rows, fields="all")
    kept, _ = first.drop_sel(gallery="0001-0.png", probe="0000-2.png").compute(), matched.clear()
    field = first.dfm.field(probe="0003-1.png", gallery="0004-0.png")
    ds = run(run.rows.drop(index=[2, 4], columns="yaw"), update=True, fields=None)
    assert not matched and ds.equals(kept.drop_vars(["probe_yaw", "gallery_yaw"]))
    assert ds.dfm.field(probe="0003-1.png", gallery="0004-0.png").equals(field)
    assert raw(ds, CHEAP).score.shape == (14, 4) and "probe_yaw" not in raw(ds, CHEAP)
    assert "56 of 56 pairs done" in call("status", run.out)[1] and not dfm.verify(run.out)
    with pytest.raises(dfm.DfmError, match="open it again"):
        first.score.compute()


def test_a_dry_run_says_what_an_update_would_do(run, manifest, call):
    run(run.rows)
    shutil.copy(manifest.with_name("0005-1.png"), manifest.with_name("0002-1.png"))
    edit(manifest, "0001-2.png,0001", "0001-2.png,0003")
    before = snapshot(run.out)
    command = ["run", manifest, "--out", run.out, "--solver", "none", "--dry-run"]
    command += [f"--set={key}={value}" for key, value in QUICK.items()]
    status, _, error = call(*command)
    assert status == 2 and "0002-1.png changed" in error and "'subject' of 0001-2.png" in error
    status, output, _ = call(*command, "--update")
    assert status == 0 and "the pairs of 1 changed probe (0002-1.png)" in output
    assert snapshot(run.out) == before


@pytest.mark.slow
def test_a_kill_at_any_stage_of_an_update_loses_no_finished_pair(run, manifest, tmp_path, matched):
    run(run.rows[:12], fields="all")
    rows = run.rows[:12].drop(index=1)
    rows.loc[5, "x"] = "20"
    save_rows(rows, manifest)
    with killed_after(np.inf) as changes:
        final = run(out=shutil.copytree(run.out, tmp_path / "final"), update=True, fields=None)
    for count in range(0, len(changes), 5):
        store, _ = shutil.copytree(run.out, tmp_path / f"{count}"), matched.clear()
        with killed_after(count):
            run(out=store, update=True, fields=None)
        assert_same_results(run(out=store, update=True, fields=None), final)
        assert sum(matched) in (3, 6) and not dfm.verify(store)


def test_an_update_that_was_killed_half_way_is_refused_to_readers_and_resumed(run, monkeypatch):
    first = run(run.rows).score.drop_sel(gallery="0000-0.png").compute()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        moves, move = iter(range(9, -1, -1)), location.move
        patch.setattr(location, "move", lambda *paths: 1 / next(moves) and move(*paths))
        run(run.rows[1:], update=True)
    with pytest.raises(dfm.DfmError, match="dfm resume"):
        dfm.open(run.out)
    assert dfm.resume(run.out, quiet=True).score.equals(first)


def test_a_write_that_has_passed_its_check_cannot_land_after_an_update(run, manifest, monkeypatch):
    run(run.rows, where={"yaw": [5]})
    older = sweeps.plan(open_source(manifest), run.out, solver="none", settings=QUICK)
    older.claim(None)
    worker, replace = WorkerState(older.config_runs()[CHEAP]), type(manifest).replace

    def update_then_replace(partial, target):
        patch.undo()
        with monkeypatch.context() as inner:  # the update's own tasks must not wait for this thread
            inner.setattr(tasks, "perform", lambda *_: None)
            run(run.rows[1:], update=True, where={"yaw": [5]})
        return replace(partial, target)

    with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
        patch.setattr(type(manifest), "replace", update_then_replace)
        location.write(run.out / CHEAP / "score/c.0.0", b"late", worker.config.check_owner)
    assert not dfm.verify(run.out)


@pytest.mark.slow
def test_tiles_are_cut_anew_for_a_gallery_that_has_grown_much(run, tmp_path, monkeypatch):
    run(run.rows[:2], fields="all")
    ds = run(run.rows, fields="all")
    assert Store(run.out).config(None).spec.tile_shape == (3, 3)
    assert_same_results(ds, run(out=tmp_path / "fresh", model=run.out, fields="all"))


def test_another_stores_model_gives_comparable_scores(run, tmp_path):
    first, options = run(run.rows, solver="rgt"), {"out": tmp_path / "second", "solver": "rgt"}
    first = first.compute()
    second = run(run.rows[8:], model=run.out, **options)
    assert second.score.equals(first.score.sel(probe=second.probe, gallery=second.gallery))
    assert not second.score.equals(run(out=tmp_path / "own", solver="rgt").score)
    with pytest.raises(dfm.InputError, match="stored with another model"):
        run(model=tmp_path / "own", **options)
    with pytest.raises(dfm.InputError, match=r"has fitted the solver and score of rgt@.*smooth"):
        run(
            out=tmp_path / "third",
            model=run.out,
            solver="rgt",
            settings=QUICK | {"smoothness": 0.3},
        )
    shutil.rmtree(run.out)
    assert run(run.rows, **options).score.reindex_like(first).equals(first.score)


@pytest.mark.parametrize("reason", ["another store's model", "a removal"])
@pytest.mark.slow
def test_a_later_grid_has_the_stored_configs_model(run, tmp_path, reason):
    model, out = run(run.rows).dfm.model(), run.out
    if reason == "a removal":
        run(run.rows[4:], update=True)
    else:
        run(run.rows[4:], out=(out := tmp_path / "second"), model=run.out)
    ds = run(out=out, solver=["p2dw-fose", "block"], settings=QUICK | {"delta": [2, 3]})
    for config in (1, 2, 3):
        np.testing.assert_equal(ds.dfm.model(config)["pca_basis"], model["pca_basis"])
    for text in (run.said, ds.dfm.report().text()):
        assert "but for its score and cohort, fitted on other images" in text


def test_renamed_files_keep_their_results_and_another_experiment_is_refused(run, manifest, matched):
    first, rows = run(run.rows).score.values, run.rows.assign(path="./" + run.rows.path)
    manifest.with_name("0001-0.png").rename(manifest.with_name("new.png"))
    rows.loc[4, "path"], _ = "new.png", matched.clear()
    np.testing.assert_array_equal(run(rows, update=True).score, first)
    assert not matched and "To fit it again" not in run.said
    with pytest.raises(dfm.InputError, match="give another --out"):
        run(run.others, update=True)


def test_a_frozen_model_refuses_its_train_images_as_probes(run, manifest, tmp_path):
    rows = run.rows.copy()
    rows.loc[[1, 5, 9], "role"] = "train"
    run(rows)
    for options in ({"update": True}, {"out": tmp_path / "second", "model": run.out}):
        with pytest.raises(dfm.InputError, match=r"probe 0000-1\.png is the train image"):
            run(run.rows, **options)
    Image.open(manifest.with_name("0000-1.png")).save(manifest.with_name("other.bmp"))
    rows = run.rows.drop(index=[5, 9]).replace("0000-1.png", "other.bmp")
    assert run(rows, update=True).dfm.failures().reason.tolist() == [
        "it is the train image 0000-1.png"
    ]


def test_a_frozen_model_without_a_finder_refuses_faces_to_search_for(run):
    run(run.rows[:12])
    rows = run.rows.assign(detect=run.rows.index == 13)
    rows.loc[13, ["x", "y", "w", "h"]] = ""
    with pytest.raises(dfm.InputError, match="need a face finder"):
        run(rows)


class Weighted:
    def prepare(self, photograph):
        return photograph.crop(8, 8).ravel() + float(os.environ["TEST_WEIGHT"])


@pytest.mark.slow
def test_changed_weights_are_noticed_after_an_update_and_under_another_stores_model(
    manifest, quick, tmp_path, monkeypatch
):
    rows, options = rows_of(manifest)[:20], {"solver": Weighted, "settings": {}}
    monkeypatch.setenv("TEST_WEIGHT", "0")
    quick(save_rows(rows, manifest), tmp_path / "s", **options)
    quick(save_rows(rows[4:16], manifest), tmp_path / "s", update=True, **options)
    monkeypatch.setenv("TEST_WEIGHT", "90")
    for out, model in (("s", None), ("t", tmp_path / "s")):
        with pytest.raises(dfm.InputError, match="no longer prepares"):
            quick(save_rows(rows[4:], manifest), tmp_path / out, model=model, **options)
    assert dfm.open(tmp_path / "s").sizes["gallery"] == 3
