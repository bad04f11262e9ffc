import errno
import shutil
import warnings

import numpy as np
import pytest
import xarray as xr
from support import assert_same_bits, edit, in_turn, raw, snapshot

import dfm
from dfm.api import sweeps
from dfm.data import images
from dfm.data.source import open_source
from dfm.errors import DamagedStoreError
from dfm.methods.recipes import RECIPES
from dfm.methods.solvers.pseudo2d import Pseudo2d
from dfm.store import arrays, location
from dfm.store.root import Store
from dfm.store.schema import Run, Status
from dfm.sweep import tasks
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.worker_state import ConfigRun, WorkerState

pytestmark = pytest.mark.usefixtures("remembered_poses")

EVERYTHING = ("score", "energy", "status", "has_field", "field")


def test_where_leaves_the_rest_pending_and_nothing_is_matched_twice(sweep, clean, client, matched):
    ds = sweep(where={"yaw": [5, -40], "subject": ["0001", "0005"]}, fields="all")
    chosen = ds.probe_yaw.isin([5, -40]) & ds.probe_subject.isin(["0001", "0005"])
    assert (ds.score.notnull() == chosen).all()
    rate = ds.dfm.rank1()
    assert (rate.probes.item(), rate.pending_probes.item()) == (4, 17)
    assert_same_bits(dfm.resume(sweep.out, client=client, quiet=True), clean, EVERYTHING)
    sweep(fields="all")
    assert sum(matched) == 21 * 7


def test_best_fields_are_the_genuine_and_the_best(sweep, clean):
    ds = sweep(fields="best:2").isel(config=0).compute()
    ranks = ds.score.values.argsort(axis=1).argsort(axis=1)
    wanted = (ranks < 2) | (ds.probe_subject == ds.gallery_subject).values
    np.testing.assert_array_equal(ds.has_field, wanted)
    np.testing.assert_array_equal(raw(ds).field.values[wanted], raw(clean).field.values[wanted])
    probe, gallery = map(int, np.argwhere(~wanted)[0])
    xr.testing.assert_equal(*(d.dfm.field(probe=probe, gallery=gallery) for d in (ds, clean)))
    assert_same_bits(sweep(fields="all"), clean, EVERYTHING)


def test_a_new_setting_is_a_new_config_and_delta_0_is_p2dw(sweep, matched):
    sweep(solver="p2dw", fields="all")
    ds = sweep(solver=["p2dw", "p2dw-fose"], settings={"delta": [0, 1]}, fields="all")
    assert list(ds.config.values) == ["p2dw", "p2dw-fose@delta=0", "p2dw-fose@delta=1"]
    assert sum(matched) == 3 * 21 * 7
    for name in ("energy", "field"):
        xr.testing.assert_equal(raw(ds, "p2dw")[name], raw(ds, "p2dw-fose@delta=0")[name])
    assert (ds.energy[2] < ds.energy[1]).all()


def test_a_stop_after_any_write_resumes_to_the_same_bits(manifest, tmp_path, monkeypatch):
    """Runs the jobs in turn and copies the store after each write, as a kill would leave it."""
    manifest.write_text("\n".join(manifest.read_text().splitlines()[:9]))
    options = {"solver": "none", "settings": {"align": False, "side": "full"}, "fields": "best:1"}
    config = "none@align=false,side=full"

    out, stops = tmp_path / "run.zarr", []

    def copying(write):
        def write_and_copy(path, *arguments):
            result = write(path, *arguments)
            if out.exists() and ".partial" not in str(path):
                stops.append(shutil.copytree(out, tmp_path / f"stop-{len(stops)}"))
            return result

        return write_and_copy

    with monkeypatch.context() as patch:
        for name in ("write_durably", "create_once"):
            patch.setattr(location, name, copying(getattr(location, name)))
        whole = in_turn(sweeps.plan(open_source(manifest), out, **options))
    assert len(stops) > 20
    for stop in stops:
        seen = dfm.open(stop).score
        assert (seen.isnull() | (seen == whole.score)).all()
        assert_same_bits(in_turn(sweeps.plan_resume(stop, None)), whole, EVERYTHING, config)


def test_failed_images_cost_their_row_or_column_until_they_are_mended(sweep, manifest, matched):
    probe, gallery = manifest.with_name("0001-2.png"), manifest.with_name("0003-0.png")
    original = probe.read_bytes()
    probe.write_bytes(original[:500])
    gallery.unlink()
    ds = sweep(fields="none")
    failed = (ds.probe == probe.name) | (ds.gallery == gallery.name)
    assert ((ds.status == Status.FAILED) == failed).all()
    assert (ds.score.isnull() == failed).all()
    reasons = ds.dfm.failures().set_index("path").reason
    assert reasons[gallery.name] == "file not found" and "truncated" in reasons[probe.name]
    assert ds.dfm.rank1().item() == 17 / 21
    assert dfm.status(sweep.out)["pairs_failed"] == 27

    before = ds.score.compute()
    probe.write_bytes(original)
    ds = sweep(fields="none")
    assert ds.dfm.failures().path.tolist() == [gallery.name]
    xr.testing.assert_equal(ds.score.where(before.notnull()), before)
    assert sum(matched) == 21 * 6


@pytest.mark.parametrize(("name", "pending"), [("0002-1.png", 7), ("0002-0.png", 21 * 7)])
def test_a_passing_io_error_leaves_pairs_pending(sweep, clean, monkeypatch, name, pending):
    read = images.read_bytes

    def flaky(path):
        if path.name == name:
            raise OSError(errno.EIO, "Input/output error")
        return read(path)

    with monkeypatch.context() as patch, pytest.raises(dfm.DfmError, match="Input/output"):
        patch.setattr(images, "read_bytes", flaky)
        sweep()
    status = dfm.status(sweep.out)
    assert (status["pairs_pending"], status["pairs_failed"]) == (pending, 0)
    assert_same_bits(sweep(), clean)


@pytest.mark.parametrize("name", ["0000-0.png", "0000-2.png", "0000-1.png"])
def test_a_changed_image_is_refused_by_name(sweep, manifest, client, name):
    sweep(where={"yaw": 5}, solver="none")
    before = snapshot(sweep.out)
    shutil.copy(manifest.with_name("0004-1.png"), manifest.with_name(name))
    with pytest.raises(dfm.InputError, match=f"{name} changed"):
        sweep()
    with pytest.raises(dfm.InputError, match=f"{name} changed"):
        dfm.resume(sweep.out, client=client)
    assert snapshot(sweep.out) == before


def test_other_changes_are_refused_with_the_difference_named(sweep, manifest, monkeypatch):
    sweep(where={"yaw": 5}, preset="paper", fields="none")
    with monkeypatch.context() as patch, pytest.raises(dfm.InputError, match="delta=3, not 2"):
        patch.setitem(RECIPES["p2dw-fose"].presets["paper"], "delta", 2)
        sweep(preset="paper")
    with monkeypatch.context() as patch, pytest.raises(dfm.InputError, match="results version"):
        patch.setattr(Pseudo2d, "version", 99)
        dfm.resume(sweep.out)
    edit(manifest, "0002-1.png,0002", "0002-1.png,x")
    with pytest.raises(dfm.InputError, match=r"'subject' of 0002-1\.png was '0002' and is now 'x'"):
        sweep(preset="paper")


def test_probes_never_reach_the_model_and_train_images_replace_the_gallery(sweep, manifest, clean):
    edit(manifest, "-1.png,0000,probe", "-1.png,0000,train")
    store = Store(sweep(where={"yaw": 5}).attrs["store"])
    assert list(store.config(None).model_images()) == ["0000-1.png"]
    seen = Store(clean.attrs["store"]).config(None).model_images()
    assert list(seen) == list(clean.gallery.values)


def test_an_older_driver_cannot_write(sweep):
    sweep(where={"yaw": 5}, fields="none")
    config = Store(sweep.out).config(None)
    older = config.take_over(Run(id="older", fields="none", folder="/"))
    config.take_over(Run(id="newer", fields="none", folder="/"))
    before, tile = snapshot(sweep.out), (slice(0, 7), slice(0, 4))
    with pytest.raises(dfm.DfmError, match="taken over"):
        tasks.add_fields(
            WorkerState(ConfigRun(older, ConfigRun.key_of(older))),
            tile,
            np.ones((7, 1), bool),
            FieldPolicy("all"),
        )
    assert snapshot(sweep.out) == before


def test_a_store_and_its_images_can_move(sweep, manifest, clean, client, tmp_path):
    sweep(where={"yaw": 5})
    store, data = sweep.out.rename(tmp_path / "b.zarr"), manifest.parent.rename(tmp_path / "b")
    assert_same_bits(dfm.resume(store, data=data, client=client, quiet=True), clean)


def test_plain_xarray_opens_every_config_quietly(sweep):
    sweep(solver="none")
    sweep(solver="none", preset="paper")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for name in ("none", "none@paper"):
            for ds in (xr.open_zarr(sweep.out, group=name), xr.open_zarr(sweep.out / name)):
                assert ds.load().score.notnull().all() and "probe_subject" in ds.coords


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.parametrize(
    "chunks",
    [
        "p2dw-fose/score/c.*",
        "p2dw-fose/field/c.*",
        "p2dw-fose/probe_images/address/c.*",
        "shared/images/descriptors-*/1.0/*",
        "shared/images/picture-*/1.0/*",
        "shared/fitted/descriptor-*/pca_basis/c.*",
    ],
)
def test_damage_is_never_read_as_a_result(clean, tmp_path, chunks, lost):
    store = shutil.copytree(clean.attrs["store"], tmp_path / "copy.zarr")
    chunk = next(store.glob(chunks))
    damaged = chunk.parents[1] if chunk.suffix == ".npz" else chunk.parent
    content = bytearray(chunk.read_bytes())
    content[20 if chunk.suffix != ".npz" else 500] ^= 1
    chunk.unlink() if lost else chunk.write_bytes(content)
    with pytest.raises(DamagedStoreError, match=damaged.name):
        dfm.open(store).score.compute()
        for probe in clean.probe.values:  # a shard's chunks are in no particular order
            dfm.open(store).dfm.field(probe=probe, gallery=0)
            dfm.match("0000-0.png", probe, model=store)


@pytest.mark.parametrize("kind", ["file", "folder", "zarr"])
def test_what_is_not_our_store_is_left_alone(sweep, tmp_path, kind):
    if kind == "zarr":
        arrays.create_group(sweep.out)
    else:
        path = sweep.out if kind == "file" else sweep.out / "thesis.tex"
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(dfm.InputError, match="not a dfm store"):
        sweep()
    assert snapshot(tmp_path) == before
