"""Each image's work is done once for a store, however many configs need it."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import QUICK, assert_same_bits, raw, rows_of, save_rows, snapshot

import dfm
from dfm.data import images
from dfm.errors import DamagedStoreError
from dfm.methods.aligners.pose import PoseAligner
from dfm.methods.descriptors.sift import Sift
from dfm.methods.detectors.builtin import MeanFaceDetector
from dfm.store.packs import SharedImages

SMALL = {key: QUICK[key] for key in ("rows", "columns", "face_height")}


@pytest.fixture
def calls(monkeypatch):
    """How often each kind of work was done on each image, by the in-process workers."""
    counts = {kind: Counter() for kind in ("decoded", "found", "aligned", "described")}

    def count(owner, function, kind, label):
        original = getattr(owner, function)

        def counting(*arguments):
            counts[kind][label(*arguments)] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, function, counting)

    count(images, "decode", "decoded", lambda _, name: name)
    count(MeanFaceDetector, "find", "found", lambda *given: given[2].name)
    count(PoseAligner, "_frontal", "aligned", lambda _, face: face.origin.image.name)
    count(Sift, "describe", "described", lambda _, crop: crop.source.label)
    return counts


def test_each_image_is_decoded_found_aligned_and_described_once(sweep, manifest, calls):
    rows = rows_of(manifest).query("yaw != '-40'")
    rows.loc[rows.yaw == "5", ["x", "y", "w", "h"]] = ""
    rows = pd.concat([rows, rows[rows.path == "0003-0.png"].assign(role="probe")])
    save_rows(rows, manifest)
    options = {"detect": True, "fields": "none"}
    sweep(settings=SMALL | {"delta": [0, 1, 3]}, **options)
    once = Counter(set(rows.path))
    assert calls["decoded"] - once == {"0003-0.png": 1} and calls["aligned"] == once
    assert calls["found"] == Counter(rows.path[rows.yaw == "5"])
    # A template and a target are different crops. The cohort's faces are both.
    assert calls["described"] == once + Counter(rows.path[rows.role == "gallery"])

    before = {kind: counts.copy() for kind, counts in calls.items()}
    sweep(solver="p2dw", settings=SMALL | {"step_penalty": 0.1}, **options)
    assert calls == before
    sweep(settings=SMALL | {"cell": 4}, **options)
    assert (calls["found"], calls["aligned"]) == (before["found"], before["aligned"])
    assert calls["described"] == before["described"] + before["described"]


def test_tiles_change_no_bit(sweep, clean):
    ds = sweep(fields="all")
    assert raw(ds).attrs["tile_shape"] == [7, 4] != raw(clean).attrs["tile_shape"]
    assert_same_bits(ds, clean, ("score", "energy", "status", "has_field", "field"))
    assert ds.score.dims == ("config", "probe", "gallery")
    assert list(ds.probe.values[:2]) == ["0000-1.png", "0000-2.png"]
    assert ds.dfm.rank1().item() == 1


@pytest.mark.slow
def test_configs_that_share_have_the_bits_of_configs_alone(heads, quick, tmp_path):
    base = SMALL | {"frontalise": False}
    grid = {"components": [12, 30], "margin": [2, 6], "shading_sigma": [0, 1.5]}
    together = quick(heads, tmp_path / "s", solver="p2dw", settings=base | grid, fields="none")
    for n in (2, 5):
        row = together.dfm.settings().iloc[n]
        settings = base | {key: row[key] for key in grid}
        alone = quick(heads, tmp_path / str(n), solver="p2dw", settings=settings, fields="none")
        xr.testing.assert_equal(alone.score, together.score.isel(config=[n]))
    assert len({scores.tobytes() for scores in together.score.values}) == 8


def test_a_further_config_needs_no_image_and_stores_none(manifest, quick, tmp_path):
    def shared_files():
        return {path: path.stat().st_size for path in (tmp_path / "s/shared").rglob("*")}

    quick(manifest, tmp_path / "s", solver="p2dw")
    before = shared_files()
    for path in manifest.parent.glob("*.png"):
        path.unlink()
    ds = quick(manifest, tmp_path / "s", solver="p2dw", settings=QUICK | {"step_penalty": 0})
    assert ds.score.notnull().all() and shared_files() == before


def test_a_replaced_image_never_gets_the_results_of_its_earlier_file(manifest, quick, tmp_path):
    code = "class Picky:\n def describe(s, crop): return crop if crop.std() < 0.5 else None"
    namespace = {"__name__": "__main__"}
    exec(code, namespace)
    settings, probe = QUICK | {"descriptor": namespace["Picky"]}, manifest.with_name("0002-1.png")
    clean, original = quick(manifest, tmp_path / "clean", settings=settings), probe.read_bytes()
    probe.write_bytes(b"P5 128 160 255 " + bytes([0] * 128 * 80 + [255] * 128 * 80))
    assert (
        quick(manifest, tmp_path / "s", settings=settings).dfm.failures().path.item() == probe.name
    )
    probe.write_bytes(original)
    xr.testing.assert_equal(quick(manifest, tmp_path / "s", settings=settings).score, clean.score)


def test_other_weights_leave_nothing_for_later_configs(heads, quick, tmp_path):
    weights, namespace = tmp_path / "weights.txt", {"__name__": "__main__"}
    code = f"class Mine:\n def describe(s, crop): return crop ** int(open({str(weights)!r}).read())"
    exec(code, namespace)
    settings = QUICK | {"descriptor": namespace["Mine"]}
    weights.write_text("1")
    quick(heads, tmp_path / "s", settings=settings)
    before = snapshot(tmp_path / "s/shared")
    weights.write_text("3")
    with pytest.raises(dfm.InputError, match="no longer prepares"):
        quick(heads, tmp_path / "s", solver="p2dw", settings=settings)
    assert snapshot(tmp_path / "s/shared") == before


def test_a_lost_state_starts_all_its_configs_again(heads, quick, client, tmp_path):
    before = quick(heads, tmp_path / "s", settings=QUICK | {"threshold": [1, 2]}).compute()
    (state,) = tmp_path.glob("s/shared/fitted/descriptor-*")
    shutil.rmtree(state)
    with pytest.raises(DamagedStoreError, match=state.name):
        dfm.open(tmp_path / "s").dfm.model(0)
    assert dfm.verify(tmp_path / "s", repair=True)
    assert dfm.open(tmp_path / "s").score.isnull().all()
    xr.testing.assert_equal(dfm.resume(tmp_path / "s", client=client, quiet=True), before)


@pytest.mark.parametrize("size", [3, 2**15])
def test_of_racing_writers_each_images_first_result_stays(tmp_path, size):
    shared = SharedImages(tmp_path)

    def add(writer):
        addresses = [(stamp % 2, stamp) for stamp in range(writer, writer + 6)]
        shared.add("kind", {a: {"values": np.full(size, [writer], np.int8)} for a in addresses})
        return dict(zip(addresses, shared.read("kind", addresses)["values"][:, 0], strict=True))

    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(add, range(8)))
    for found in seen:
        assert shared.read("kind", list(found))["values"][:, -1].tolist() == list(found.values())
    assert len(shared.holds("kind", [(n % 2, n) for n in range(20)])) == 13
