"""No missing part of a store is read as data."""

import os
import shutil

import numpy as np
import pytest
import xarray as xr
from support import QUICK, rows_of, save_rows

import dfm
from dfm.errors import DamagedStoreError

SHARDS = 4  # of the test of every file, so that the test workers share it


@pytest.fixture(scope="module")
def small(heads, client, tmp_path_factory):
    """A failed probe, an added one, an empty column and one of text."""
    folder = shutil.copytree(heads.parent, tmp_path_factory.mktemp("small") / "heads")
    rows = rows_of(heads).iloc[[0, 2, 4, 6, 7, 3]].drop(columns=["pitch", "roll", "yaw"])
    rows = rows.assign(view=list("ababab"), note="")
    (folder / "0001-3.png").write_text("no picture")
    options = {"settings": QUICK, "fields": "best:1", "client": client, "quiet": True}
    for count in (5, 6):
        manifest = save_rows(rows[:count], folder / heads.name)
        dfm.run(manifest, folder.with_name("s"), solver="p2dw", **options)
    return folder.with_name("s")


def linked_copy(store, target):
    """Quicker than a copy, and as safe: dfm replaces files, and never writes into one."""
    return shutil.copytree(store, target, copy_function=os.link)


def everything(store):
    """All that a user can read, by the names of its parts; the error for a part that raises one."""
    readers = {
        "dataset": lambda ds: ds.compute(scheduler="synchronous").drop_attrs().to_dict(),
        "field": lambda ds: ds.dfm.field(-1, 0, 0).values.tolist(),
        "failures": lambda ds: ds.dfm.failures(-1).to_dict(),
    }
    try:
        ds = dfm.open(store)
    except dfm.DfmError as error:
        return dict.fromkeys(readers, error)
    found = {}
    for name, read in readers.items():
        try:
            found[name] = repr(read(ds))
        except dfm.DfmError as error:
            found[name] = error
    return found


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.slow
def test_deleting_any_file_or_folder_is_harmless_or_reported(small, tmp_path, shard):
    whole, store = everything(small), linked_copy(small, tmp_path / "s")
    paths = sorted(store.rglob("*"))
    assert len(paths) > 200
    for path in paths[shard::SHARDS]:
        path.rename(tmp_path / "aside")
        try:
            reported = bool(dfm.verify(store))
        except dfm.DfmError:
            reported = True
        found = everything(store)
        changed = [name for name in whole if found[name] != whole[name]]
        assert reported or not changed, path
        # What is not refused outright may only be work that is pending again.
        if any(isinstance(found[name], str) for name in changed):
            assert {"status", "has_field"} & {*path.parts[-2:]}, path
        (tmp_path / "aside").rename(path)


@pytest.mark.parametrize("column", ["x", "view"])
@pytest.mark.parametrize("dot_files", [True, False])
def test_a_lost_column_of_the_manifest_is_named(small, client, tmp_path, column, dot_files):
    store = linked_copy(small, tmp_path / "s")
    for hidden in [] if dot_files else list(store.rglob(".*")):
        hidden.unlink()
    (max(store.glob("manifest/edition-*")) / column / "c.0").unlink()
    for use in (dfm.open, lambda path: dfm.resume(path, client=client)):
        with pytest.raises(DamagedStoreError, match=f"/{column} has lost"):
            use(store)
    if not dot_files:
        with pytest.raises(DamagedStoreError, match=f"/{column} has lost"):
            dfm.verify(store, repair=True)
        assert not list(store.glob("manifest/edition-*/.*"))


@pytest.mark.parametrize(
    "lost",
    ["", "zarr.json", "run", "status", "status/c.0.0", "model", "probe_images", "score/zarr.json"],
)
def test_a_lost_part_of_a_config_is_reported_and_repaired(small, client, call, tmp_path, lost):
    store = linked_copy(small, tmp_path / "s")
    path = min(store.glob("p2dw@*")) / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    status, printed, _ = call("verify", store)
    assert status == 1 and "p2dw@" in printed
    assert dfm.verify(store, repair=True)
    repaired = dfm.resume(store, client=client, quiet=True)
    xr.testing.assert_equal(repaired.drop_attrs(), dfm.open(small).drop_attrs())
    np.testing.assert_array_equal(repaired.dfm.field(-1, 0, 0), dfm.open(small).dfm.field(-1, 0, 0))
    assert dfm.verify(store) == []


def test_a_lost_config_is_missed_beside_another(small, quick, tmp_path):
    store = linked_copy(small, tmp_path / "s")
    quick(small.with_name("heads") / "faces.csv", store)
    shutil.rmtree(min(store.glob("p2dw@*")))
    for use in (dfm.open, dfm.status):
        with pytest.raises(DamagedStoreError, match="p2dw@"):
            use(store)


def test_results_without_their_model_are_not_continued(small, client, tmp_path):
    store = linked_copy(small, tmp_path / "s")
    shutil.rmtree(min(store.glob("p2dw@*")) / "model")
    with pytest.raises(DamagedStoreError, match="model is missing"):
        dfm.resume(store, client=client)
