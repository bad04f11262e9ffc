import asyncio
import errno
import multiprocessing
import os
import signal
import socket
import ssl
import subprocess
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import dask
import psutil
import pytest
from distributed import Client, LocalCluster, Security, Status
from support import FAULTY, assert_same_bits, listeners, until

import dfm
from dfm.methods.matching import Matching
from dfm.store import config as stored
from dfm.store import location
from dfm.store.config import ConfigStore
from dfm.sweep import cluster_check, driver, local, preflight, tls
from dfm.sweep.cluster import ClusterOptions, seconds
from dfm.sweep.jobs import Job
from dfm.sweep.worker_state import ConfigRun, TaskResult

pytestmark = pytest.mark.usefixtures("remembered_poses")

EVERYTHING = ("score", "energy", "status", "has_field", "field")


def assert_closed_to_strangers(address):
    """Without keys, and with keys of another authority."""

    async def submit(place, security):
        options = {"timeout": 0.5, "asynchronous": True, "set_as_default": False}
        async with Client(place, security=security, **options) as client:
            await client.submit(abs, -1)

    for protocol, security in (("tcp", None), ("tls", None), ("tls", Security.temporary())):
        with pytest.raises((OSError, TypeError)):
            asyncio.run(submit(f"{protocol}://{address.partition('://')[2]}", security))


def test_a_local_cluster_is_on_loopback_and_closed_to_strangers():
    with ClusterOptions(workers=1).connect(1) as connection:
        client = connection.client
        assert client.submit(abs, -1).result() == 1
        assert {place.ip for place in listeners(psutil.Process())} == {"127.0.0.1"}
        assert all(worker.startswith("tls://") for worker in client.nthreads())
        assert_closed_to_strangers(client.scheduler.address)

        browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        site = connection.dashboard.partition("/status")[0]
        for page in ("/info/main/logs.html", "/sitemap.json", "/status?token=guess"):
            with pytest.raises(HTTPError, match="403"):
                browser.open(site + page)
        browser.open(connection.dashboard).close()
        assert b"Logs" in browser.open(f"{site}/info/main/logs.html").read()
        (worker,) = client.run(lambda dask_worker: dask_worker.http_server.port).values()
        with pytest.raises(HTTPError, match="404"):
            browser.open(f"http://127.0.0.1:{worker}/metrics")


def test_a_broken_connection_leaves_the_others_of_its_thread_whole():
    keys = Security.temporary()
    server = keys.get_listen_args("scheduler")["ssl_context"]
    caller = keys.get_connection_args("client")["ssl_context"]

    def connected():
        near, far = socket.socketpair()
        with ThreadPoolExecutor() as pool:
            served = pool.submit(server.wrap_socket, far, server_side=True)
            return caller.wrap_socket(near), served.result()

    tls.keep_errors_apart()
    (_, healthy), (dead, broken) = held = connected(), connected()
    healthy.setblocking(False)
    dead.sendall(b"x")
    broken.sendall(b"y")
    assert (dead.recv(1), broken.recv(1)) == (b"y", b"x")
    dead.close()
    with suppress(OSError):
        broken.recv(1)
    with pytest.raises(ssl.SSLWantReadError):
        healthy.recv(1)
    for end in (*held[0], broken):
        end.close()


def test_durations_are_never_guessed():
    spellings = ("90m", "1h30m", "1.5 H", "90min", "01:30:00", "0-01:30:00", "5400s")
    assert {seconds(text, "") for text in spellings} == {5400}
    for text in ("90", "1:30", "", "-1h", "soon"):
        with pytest.raises(dfm.InputError, match="must look like"):
            seconds(text, "max-time")


def test_no_workers_and_a_time_limit_stop_a_run_that_resumes(sweep, manifest, clean, call):
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **places) as empty:
        run = "run", manifest, "--out", sweep.out, "--cluster", empty.scheduler_address
        status, _, errors = call(*run, "--patience", "0.3s")
        assert status == 1 and "no worker for 0.3s. To go on: dfm resume" in errors
        status, _, errors = call(*run, "--max-time", "0.3s")
        assert status == 130 and "time limit" in errors and empty.scheduler_address in errors
    assert sweep(max_time="0s").score.isnull().all()
    assert_same_bits(sweep(), clean)


@pytest.mark.slow
def test_status_shows_a_live_rate_and_sigterm_stops_cleanly(heads, tmp_path, call):
    out = tmp_path / "run.zarr"
    arguments = ["slow:1", "run", heads, "--out", out, "--workers", "1"]
    with subprocess.Popen([*FAULTY, *map(str, arguments)], stderr=subprocess.PIPE) as process:
        until(lambda: (out / "p2dw-fose/run" / stored.HEARTBEAT).exists())
        assert "pairs/s, 0:" in call("status", out)[1]
        process.terminate()
        errors = process.communicate()[1].decode()
    assert process.returncode == 130 and "Traceback" not in errors
    assert errors.endswith(f"To go on: dfm resume {out} --workers 1\n")
    assert dfm.status(out)["configs"]["p2dw-fose"]["pairs_per_second"] is None


def test_a_worker_that_fails_a_check_does_no_work(sweep, monkeypatch):
    done = dfm.status(sweep(where={"yaw": 5}).attrs["store"])["pairs_done"]
    match, write = Matching.match, location.write

    def a_little_off(*arguments, **options):
        found = match(*arguments, **options)
        found.values["energy"][-1] += 1
        return found

    def read_only(path, content, *rest):
        if not len(content):
            raise OSError(errno.EROFS, "Read-only file system")
        write(path, content, *rest)

    for fault, message in (
        ((Matching, "match", a_little_off), "worker tcp.* does not reproduce the known tile"),
        ((location, "write", read_only), "worker tcp.* cannot write to the store"),
    ):
        with monkeypatch.context() as patch, pytest.raises(dfm.DfmError, match=message):
            patch.setattr(*fault)
            sweep()
    assert dfm.status(sweep.out)["pairs_done"] == done


def test_a_run_that_would_not_fit_is_refused(sweep, monkeypatch):
    usage = namedtuple("usage", "free")
    monkeypatch.setattr(preflight.shutil, "disk_usage", lambda _: usage(10**6))
    with pytest.raises(dfm.InputError, match=r"needs about .* MB at .* 1\.0 MB are free"):
        sweep()
    assert not sweep.out.exists()


def test_a_job_for_a_lost_worker_goes_to_one_that_joins_later(monkeypatch):
    monkeypatch.setattr(driver, "perform", lambda *_: TaskResult())
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    run, done = ConfigRun(ConfigStore(Path("config")), ("", "")), []
    with (
        LocalCluster(n_workers=0, processes=False, **places) as cluster,
        Client(cluster, set_as_default=False) as client,
        ClusterOptions(client=client, max_time="10s").connect(1) as connection,
    ):
        job = Job(run, abs, (), worker="tcp://127.0.0.1:1")

        def join():
            until(lambda: cluster.scheduler.unrunnable)
            cluster.scale(1)

        driver.Driver(connection, lambda name, _: done.append(name)).run(iter([job]), join)
    assert done == ["config"]


def test_a_paused_worker_counts_as_none(client):
    def set_status(status, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or it would undo this
        dask_worker.status = status

    options = ClusterOptions(client=client, patience="0.1s")
    try:
        client.run(set_status, Status.paused)
        with options.connect(1) as connection, pytest.raises(dfm.DfmError, match="has paused"):
            until(lambda: connection.watch() is None, 10)
    finally:
        client.run(set_status, Status.running)


def test_a_check_names_the_step_that_fails(client, heads, tmp_path, call, monkeypatch):
    line = "check", heads, "--out", tmp_path / "a/b.zarr", "--cluster", client.scheduler.address
    status, output, _ = call(*line)
    assert status == 0 and "images: the workers read the same 8 files" in output
    assert not any(tmp_path.iterdir())
    assert "no solver 'p2dww'" in call(*line, "--solver", "p2dww")[2]
    assert "is not a dfm store" in call("check", "--out", heads, *line[-2:])[2]
    monkeypatch.setattr(cluster_check, "__version__", "0.0.1")
    status, output, errors = call(*line)
    assert status == 1 and "the step 'dfm' failed" in errors and "images" not in output


def test_a_local_cluster_that_cannot_start_says_why(monkeypatch):
    def starting(message):
        with pytest.raises(dfm.DfmError, match=message), ClusterOptions(workers=1).connect(1):
            pass

    with monkeypatch.context() as patch:
        patch.setitem(multiprocessing.current_process()._config, "daemon", True)
        starting("a daemon process")
    monkeypatch.setattr(local, "OWN_FILES", 2**40)
    starting("open files, and `ulimit -n` allows")


def test_a_local_worker_that_keeps_dying_is_always_restarted():
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}),
        ClusterOptions(workers=1, patience="20s").connect(1) as connection,
    ):
        ((first, pid),) = connection.client.run(os.getpid).items()
        os.kill(pid, signal.SIGSEGV)
        until(lambda: set(connection.watch()) - {first})
        # Dask would close the new worker soon after it has joined.
        assert connection.client.submit(time.sleep, 1).result(timeout=20) is None
