import os
import shutil
import sys
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings
from support import QUICK

import dfm
from dfm.cli.main import main
from dfm.methods.aligners import pose
from dfm.named_arrays import digest_of
from dfm.sweep import inputs, specs
from dfm.sweep.local import UNHURRIED
from dfm.sweep.worker_state import WorkerState
from dfm.synthetic.heads import Pose, write_heads

# No test downloads anything, and only those that ask for YuNet get it.
os.environ["HF_HUB_OFFLINE"] = "1"
YUNET = os.environ.pop("DFM_YUNET", None) or os.environ.get("DFM_YUNET_FOR_TESTS", "")
os.environ["DFM_YUNET_FOR_TESTS"] = YUNET  # for the processes of pytest-xdist

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PEOPLE, YAWS = 7, (-40, 5, 35)


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test can cut the power. Commands that tests start still flush what they write."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def known_poses():
    return {}


@pytest.fixture
def remembered_poses(known_poses, monkeypatch):
    """For tests of a sweep's bookkeeping, whose few faces' poses would take most of their time.

    `clean` never uses it, and nor does any test of the stages or of their bits.
    """

    def remembering(function, key):
        def remembered(*arguments):
            if (found := key(*arguments)) not in known_poses:
                known_poses[found] = function(*arguments)
            return known_poses[found]

        return remembered

    def identity(face):
        return digest_of({"kept": face.kept, "at": face.placement, "to": face.to_kept})

    fit = remembering(pose.fit_poses, lambda faces: tuple(map(identity, faces)))
    find = remembering(pose.find_pose, lambda face, state: identity(face) + digest_of(state))
    monkeypatch.setattr(pose, "fit_poses", fit)
    monkeypatch.setattr(pose, "find_pose", find)


@pytest.fixture(scope="session")
def client():
    """Workers in this process, so that tests can count and disturb their work."""
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(UNHURRIED),
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            **addresses,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def heads(tmp_path_factory):
    return write_heads(tmp_path_factory.mktemp("heads"), PEOPLE, [Pose(yaw) for yaw in YAWS])


@pytest.fixture
def manifest(heads, tmp_path):
    """A copy of the heads that a test may spoil."""
    return shutil.copytree(heads.parent, tmp_path / "heads") / heads.name


@pytest.fixture(scope="session")
def clean(heads, client, tmp_path_factory):
    """An undisturbed sweep of the heads, in one tile."""
    out = tmp_path_factory.mktemp("clean") / "clean.zarr"
    return dfm.run(heads, out, fields="all", client=client, quiet=True)


@pytest.fixture
def sweep(manifest, client, tmp_path, monkeypatch):
    """Runs the copied heads into one store, in six tiles."""
    monkeypatch.setattr(specs, "MOST_PROBES", 8)
    monkeypatch.setattr(specs, "MOST_GALLERY", 4)
    monkeypatch.setattr(inputs, "IMAGE_BLOCK", 5)

    def run(**options):
        return dfm.run(manifest, run.out, client=client, quiet=True, **options)

    run.out = tmp_path / "run.zarr"
    return run


@pytest.fixture
def quick(client):
    """Runs any source into any store, with a small template."""

    def run(source, out, **options):
        defaults = {"solver": "none", "settings": QUICK, "client": client, "quiet": True}
        return dfm.run(source, out, **defaults | options)

    return run


@pytest.fixture
def matched(monkeypatch):
    """The number of pairs in each call of the solver, on the in-process workers."""
    counts, original = [], WorkerState.match

    def counting(worker, cells, *, fields):
        counts.append(len(cells[0]))
        return original(worker, cells, fields=fields)

    monkeypatch.setattr(WorkerState, "match", counting)
    return counts


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DFM_DATA"):
        pytest.skip("DFM_DATA does not name the folder of real images")
    return Path(os.environ["DFM_DATA"])


@pytest.fixture
def yunet(monkeypatch):
    if not YUNET:
        pytest.skip("DFM_YUNET does not name YuNet's weights")
    monkeypatch.setenv("DFM_YUNET", YUNET)


@pytest.fixture
def call(monkeypatch, capsys):
    """The command, in this process: its exit status, output and errors."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["dfm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
