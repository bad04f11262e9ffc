"""What a release stored opens whole, and goes on wherever today's code would have done the same."""

import pickle
import shutil

import numpy as np
import pytest
import xarray as xr
from random_edits import assert_same_results
from release_stores import KINDS, contents, options_of
from support import released_stores, rows_of, save_rows, snapshot

import dfm
from dfm.analysis.page import render_page
from dfm.errors import DamagedStoreError
from dfm.methods import configs
from dfm.store.root import Store

WRONG = {
    "blank": "the face is blank",
    "deep": r"misread 0001-3\.png",
    "copy": "with its copy in the gallery",
    "leak": "shaped the prototypes",
}


def assert_open_whole(released, kinds):
    for kind in kinds:
        store = released / f"{kind}.zarr"
        assert (dfm.open(store).dfm.versions().reading == "1").all()
        np.testing.assert_equal(
            contents(store), pickle.loads(store.with_suffix(".pickle").read_bytes())
        )
        assert dfm.verify(store) == []


def test_a_store_of_format_1_opens_whole(tmp_path):
    assert_open_whole(released_stores(tmp_path, ["failed"]), ["failed"])


@pytest.mark.slow
def test_every_kind_of_store_of_format_1(tmp_path_factory, client, tmp_path, monkeypatch):
    """One test, since each test worker would have to make the stores again."""
    released = released_stores(tmp_path_factory.mktemp("released"), KINDS)
    monkeypatch.syspath_prepend(released)
    assert_open_whole(released, KINDS)

    for kind, reason in WRONG.items():
        before = snapshot(released / f"{kind}.zarr")
        with pytest.raises(dfm.InputError, match=f"{reason}.*use a new store"):
            dfm.resume(released / f"{kind}.zarr", client=client, quiet=True)
        assert snapshot(released / f"{kind}.zarr") == before

    turned = released / "turned.zarr"  # by the aligner that has been replaced
    with pytest.raises(dfm.InputError, match=r"version 1 of pose.*or a new store"):
        dfm.resume(turned, client=client, quiet=True)
    ds = dfm.open(turned).isel(config=0)
    assert ds.raw_score.equals(ds.score.rename("raw_score"))
    assert dfm.match("0001-0.png", "0002-1.png", model=turned).score in ds.score.values
    assert ds.dfm.faces().yaw.notnull().any() and "<table" in render_page(ds.dfm.report(), True)
    with pytest.raises(dfm.InputError, match=r"calibrate=False, not True.*dfm resume"):
        dfm.run(released / "whole/faces.csv", released / "whole.zarr", **options_of("whole"))

    # From here on, with the release's defaults.
    preset, defaults = configs.preset_settings, {"calibrate": False, "threshold": 1.15}
    monkeypatch.setattr(configs, "preset_settings", lambda *given: defaults | preset(*given))
    (released / "failed/absent.png").rename(released / "failed/0002-0.png")
    for kind in KINDS.keys() - {*WRONG, "turned"}:
        store, solver = released / f"{kind}.zarr", KINDS[kind].get("solver", ())
        resumed = dfm.resume(store, solver=solver, client=client, quiet=True)
        options = options_of(kind) | {"where": None, "client": client}
        fresh = dfm.run(released / kind / "faces.csv", tmp_path / kind, **options)
        xr.testing.assert_equal(resumed.drop_attrs(), fresh.drop_attrs())
        assert (resumed.dfm.versions().reading == ("1" if kind == "whole" else "2")).all()
        assert dfm.verify(store) == []

    # A config of today's format, beside those of format 1.
    store = shutil.copytree(released / "whole.zarr", tmp_path / "mixed")
    assert Store(store).format == 1
    options = options_of("whole") | {"solver": "p2dw", "client": client}
    mixed = dfm.run(released / "whole/faces.csv", store, **options)
    before = dfm.open(released / "whole.zarr")
    xr.testing.assert_equal(mixed.isel(config=[0, 1]), before)
    xr.testing.assert_equal(mixed.dfm.field(1, 3, 2), before.dfm.field(1, 3, 2))
    assert mixed.score.notnull().all() and Store(store).format == 2 and dfm.verify(store) == []

    # An edit in the layout of format 1, and a model that is taken from that format.
    store = shutil.copytree(released / "whole.zarr", tmp_path / "edited")
    manifest = released / "whole/faces.csv"
    rows = rows_of(manifest).drop(index=[0, 6])
    rows.loc[5, "role"], rows.loc[9, "x"] = "gallery", "20"
    edited, options = save_rows(rows, manifest.with_name("edited.csv")), options_of("whole")
    assert_same_results(
        dfm.run(edited, store, update=True, client=client, **options),
        dfm.run(
            edited, tmp_path / "taken", model=released / "whole.zarr", client=client, **options
        ),
    )
    assert dfm.verify(store) == []

    for dot_files in (True, False):
        store = shutil.copytree(released / "whole.zarr", tmp_path / f"copy-{dot_files}")
        for hidden in [] if dot_files else list(store.rglob(".*")):
            hidden.unlink()
        assert dfm.open(store).probe_note.values[0] == ""
        (store / "manifest/x/c.0").unlink()
        with pytest.raises(DamagedStoreError, match="manifest/x"):
            dfm.open(store)
