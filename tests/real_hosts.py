"""A sweep over hosts that share no disk, one of them on a bad link: `make test-hosts`, as root."""

import os
import subprocess
import time

import pytest
from campaign import EVERYTHING
from distributed import Security
from namespaces import DASK, HUB, Host, address_of, become_hub, end, running, shell
from s3_server import serving_bucket, upload
from support import FAULTY, assert_same_bits, command, until

import dfm

NAMES = ("head", "near", "far")
SCHEDULER = f"tls://{address_of(1)}:8786"
NO_PAGES = ("--dashboard-address", "127.0.0.1:0", "--no-dashboard")
CUT_SECONDS = 60


@pytest.fixture(scope="session", autouse=True)
def hub(tmp_path_factory):
    become_hub(tmp_path_factory.mktemp("hub"), NAMES)


def keys_in(folder):
    """Dask's variables for mutual TLS."""
    made, prefix = Security.temporary(), "DASK_DISTRIBUTED__COMM__"
    (folder / "cert").write_text(made.tls_worker_cert)
    (folder / "key").write_text(made.tls_worker_key)
    found = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": f"{folder}/cert"}
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        found |= {f"{prefix}TLS__{role}__{p.upper()}": f"{folder}/{p}" for p in ("cert", "key")}
    return found


def settle(host, home, hidden):
    """Give it an empty HOME, and take the driver's images away. Returns its environment."""
    for folder in (home, hidden):
        host.run("mount", "-t", "tmpfs", "none", folder)
    gone = ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    return {k: v for k, v in os.environ.items() if k not in gone} | {"HOME": str(home)}


def start_worker(host, environment):
    """A worker that loses its scheduler ends, so a service manager would start it again."""
    worker = [*DASK, "worker", SCHEDULER, "--interface=eth0", "--nthreads=1", *NO_PAGES]
    again = ["sh", "-c", 'while :; do "$@"; done', "-"]
    return host.start(*again, *worker, env=environment, stderr=subprocess.DEVNULL)


def test_a_link_is_slowed_cut_and_restored(heads, clean, tmp_path, monkeypatch):
    for name, value in keys_in(tmp_path).items():
        monkeypatch.setenv(name, value)
    for name in ("s3", *NAMES):
        (tmp_path / name).mkdir()
    with (
        serving_bucket(tmp_path / "s3", HUB) as bucket,
        Host("head", 1) as head,
        Host("near", 2) as near,
        Host("far", 3) as far,
    ):
        source, out = f"{upload(heads.parent, f'{bucket}/heads')}/{heads.name}", f"{bucket}/a.zarr"
        own = {host: settle(host, tmp_path / host.name, heads.parent) for host in (head, near, far)}
        head.start(
            *DASK,
            "scheduler",
            "--host",
            SCHEDULER,
            "--preload=dfm.sweep.tls",
            *NO_PAGES,
            env=own[head],
        )
        workers = {host: start_worker(host, own[host]) for host in (near, far)}
        slow = "root", "tbf", "rate", "2mbit", "burst", "16kb", "latency", "400ms"
        shell("tc", "qdisc", "add", "dev", "far", *slow)
        far.run("tc", "qdisc", "add", "dev", "eth0", *slow)

        def check(*options):
            return command("check", *options, "--cluster", SCHEDULER)

        until(lambda: address_of(3) in check().stdout)
        assert check(source, "--out", out).returncode == 0
        assert "the step 'images' failed" in check(heads).stderr
        assert "the step 'store' failed" in check("--out", heads.parent / "a.zarr").stderr

        line = [*FAULTY, "slow:12", "run", source, "--out", out, "--fields", "all"]
        with running(*line, "--cluster", SCHEDULER) as driver:
            until(lambda: pairs_done(out) > 16, 400)
            shell("ip", "link", "set", "far", "nomaster")  # its packets vanish, with no error
            time.sleep(CUT_SECONDS)
            shell("ip", "link", "set", "far", "master", "hub")
            end(workers[near])  # so the host that was cut off must finish the sweep
            assert pairs_done(out) < clean.score.size
            assert driver.wait(600) == 0
        assert_same_bits(dfm.open(out), clean, EVERYTHING)
        assert dfm.verify(out) == []
        for host in (near, far):
            assert "kernels-" in host.run("ls", tmp_path / host.name / ".cache/dfm")


def pairs_done(store):
    time.sleep(1)
    try:
        return dfm.status(store)["pairs_done"]
    except dfm.InputError:  # it is not there yet
        return 0
