"""Sweeps over mounts with the habits of NFS, one for each host: `make test-nfs`, as root."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from campaign import EVERYTHING
from namespaces import DASK, Host, become_hub
from random_edits import assert_same_results
from support import FAULTY, assert_same_bits, free_port, rows_of, save_rows, until

import dfm
from dfm.errors import DamagedStoreError

LIKE_NFS = [sys.executable, Path(__file__).with_name("like_nfs.py")]
NO_PAGES = ("--dashboard-address", "127.0.0.1:0", "--no-dashboard")
HABITS = {"remembered absence", "stale attributes", "stale handle", "no lock", "error at close"}


@pytest.fixture(scope="session", autouse=True)
def hub(tmp_path_factory):
    become_hub(tmp_path_factory.mktemp("hub"))


class Site(ExitStack):
    """A login node and two workers. The images, the store and HOME are on the server."""

    def __init__(self, folder, heads, *options):
        super().__init__()
        self.folder, self.server, self.mount = folder, folder / "server", folder / "mount"
        shutil.copytree(heads.parent, self.server / "heads")
        self.mount.mkdir()
        self.address = f"tcp://127.0.0.1:{free_port()}"
        self.login, *nodes = (self.mounted(name, options) for name in ("login", "one", "two"))
        self.login.start(*DASK, "scheduler", "--host", self.address, *NO_PAGES)
        gone = ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
        own = {k: v for k, v in os.environ.items() if k not in gone} | {"HOME": str(self.mount)}
        for node in nodes:
            worker = [*DASK, "worker", self.address, "--host=127.0.0.1", "--nthreads=1"]
            node.start(*worker, *NO_PAGES, env=own)

    def mounted(self, name, options):
        host = self.enter_context(Host(name))
        host.start(*LIKE_NFS, self.server, self.mount, self.folder / f"{name}.log", *options)
        until(lambda: str(self.mount) in host.run("cat", "/proc/self/mounts"))
        return host

    def run(self, *options):
        line = ["run", self.mount / "heads/faces.csv", "--out", self.mount / "run.zarr", *options]
        line += ["--fields", "all", "--cluster", self.address]
        return self.login.start(*FAULTY, "slow:0.3", *line, stderr=subprocess.PIPE, text=True)

    def habits(self):
        return {line for log in self.folder.glob("*.log") for line in log.read_text().splitlines()}


def watched(driver, store, clean):
    """Its errors. Until it ends, each score that the server has must be the right one."""
    while driver.poll() is None:
        with suppress(DamagedStoreError, dfm.InputError, subprocess.TimeoutExpired):
            seen = dfm.open(store).score.compute()
            assert (seen.isnull() | (seen == clean.score)).all()
        with suppress(subprocess.TimeoutExpired):
            driver.communicate(timeout=1)
    return driver.communicate()[1]


def test_a_sweep_and_its_update(heads, clean, client, tmp_path):
    with Site(tmp_path, heads) as site:
        store, driver = site.server / "run.zarr", site.run()
        errors = watched(driver, store, clean)
        assert driver.returncode == 0, errors
        assert_same_bits(dfm.open(store), clean, EVERYTHING)

        manifest = site.server / "heads/faces.csv"
        rows = rows_of(manifest).drop(index=[1, 4])
        rows.loc[9, "x"] = "20"
        save_rows(rows, manifest)
        driver = site.run("--update")
        errors = driver.communicate()[1]
        assert driver.returncode == 0, errors
    options = {"model": store, "fields": "all", "client": client, "quiet": True}
    assert_same_results(dfm.open(store), dfm.run(manifest, tmp_path / "local.zarr", **options))
    assert dfm.verify(store) == [] and site.habits() >= HABITS


def test_mounts_that_never_ask_again_may_stop_a_run_but_spoil_nothing(heads, clean, tmp_path):
    with Site(tmp_path, heads, "nocto") as site:
        store = site.server / "run.zarr"
        for _ in range(5):
            errors = watched(driver := site.run(), store, clean)
            assert "Traceback" not in errors, errors
            if driver.returncode == 0:
                break
            print(errors)
    assert_same_bits(dfm.open(store), clean, EVERYTHING)
    assert dfm.verify(store) == []
