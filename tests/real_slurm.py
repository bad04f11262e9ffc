"""Sweeps through a SLURM controller of their own, on loopback: `make test-slurm`, as root."""

import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import mock_databases as mocks
import psutil
import pytest
from examples import DOCS, blocks, command_lines
from support import FAULTY, assert_same_bits, command, free_port, listeners, until, write_profile
from test_clusters import EVERYTHING, assert_closed_to_strangers

import dfm
from dfm.sweep.profiles import SHIPPED

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
JobCompType=jobcomp/filetxt
JobCompLoc={home}/ended.txt
ReturnToService=2
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def output(*line):
    return subprocess.run(line, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def slurm():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        home, host = Path(folder), socket.gethostname().partition(".")[0]
        home.chmod(0o755)
        (home / "key").write_bytes(os.urandom(128))
        (home / "key").chmod(0o600)
        ports = free_port(), free_port()
        (home / "slurm.conf").write_text(CONFIG.format(host=host, home=home, ports=ports))
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        names = {
            "socket": "munge.socket",
            "key-file": "key",
            "pid-file": "pid",
            "seed-file": "seed",
        }
        munge = ["munged", "--foreground", *(f"--{k}={home / v}" for k, v in names.items())]
        services = [subprocess.Popen(munge)]
        try:
            until((home / "munge.socket").exists)
            services += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            until(lambda: "idle" in output("sinfo"), 30)
            yield home
        finally:
            output("scancel", "--me")
            for service in reversed(services):
                service.terminate()
                service.wait()


@pytest.mark.parametrize("ending", ["retired", "killed"])
def test_jobs_that_expire_are_replaced(slurm, heads, clean, tmp_path, ending):
    # A job that starts its workers late meets its wall time before they retire.
    late = {"retire_seconds": 0, "prologue": [f"mkdir {tmp_path}/once && sleep 45"]}
    chosen, out = (
        write_profile(tmp_path, **late if ending == "killed" else {}),
        tmp_path / "run.zarr",
    )
    slow = "slow:9" if ending == "killed" else "slow:5"
    line = [*FAULTY, slow, "run", heads, "--out", out, "--fields", "all", "--cluster", chosen]
    (slurm / "ended.txt").touch()
    before = len((slurm / "ended.txt").read_text())
    with psutil.Popen(list(map(str, line))) as driver:
        until(lambda: any(out.glob("*/status/c.*")))
        (log,) = (tmp_path / "logs").glob("*.err")
        assert_closed_to_strangers(re.search(r"Registered to: +(\S+)", log.read_text())[1])
        pids = re.findall(r"^(\d+) ", output("scontrol", "listpids"), re.MULTILINE)
        processes = [driver, *(psutil.Process(int(pid)) for pid in pids)]
        assert len(pids) > 2
        assert {place.ip for process in processes for place in listeners(process)} == {"127.0.0.1"}
        (keys,) = tmp_path.glob("keys-*")
        assert keys.stat().st_mode & 0o077 == 0
        assert driver.wait(400) == 0
    assert_same_bits(dfm.open(out), clean, EVERYTHING)
    until(lambda: not output("squeue", "--noheader"), 30)
    states = re.findall(r"JobState=(\w+)", (slurm / "ended.txt").read_text()[before:])
    assert len(states) > 1 and not keys.exists()
    assert states[0] == "TIMEOUT" if ending == "killed" else "lifetime-reached" in log.read_text()


def test_a_refused_job_and_one_that_never_works_are_explained(slurm, heads, tmp_path):
    run = "run", heads, "--out", tmp_path / "run.zarr", "--patience", "10s", "--cluster"
    done = command(*run, write_profile(tmp_path, queue="absent"))
    assert done.returncode == 1 and "nvalid partition" in done.stderr.splitlines()[-1]
    done = command(*run, write_profile(tmp_path, prologue=["echo No module; exit 1"]))
    assert done.returncode == 1 and "ended without a worker" in done.stderr
    assert "its log says 'No module'" in done.stderr
    done = command(*run, write_profile(tmp_path, directives=["--hold"]))
    assert done.returncode == 1 and "no worker for 10s" in done.stderr and "JobHeld" in done.stderr
    done = command("check", heads, "--cluster", write_profile(tmp_path))
    assert done.returncode == 0 and "images: the workers read the same 8 files" in done.stdout


def test_the_driver_runs_as_a_job(slurm, heads, clean, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(FAULTY[0]).parent), os.pathsep)
    out, chosen = tmp_path / "run.zarr", write_profile(tmp_path, wall_minutes=10)
    line = ["sbatch", "--wait", SHIPPED / "driver.sbatch", heads, "--out", out, "--cluster", chosen]
    subprocess.run(line, cwd=tmp_path, check=True, timeout=200)
    assert_same_bits(dfm.open(out), clean)


def test_the_manuals_how_to_works_as_written(slurm, yunet, tmp_path, monkeypatch):
    mocks.write(tmp_path / "colorferet", mocks.feret(6))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(FAULTY[0]).parent), os.pathsep)
    statuses = []
    for block in blocks(DOCS / "how-to/disc-on-a-cluster.md"):
        if block.file:
            Path(block.file).write_text(block.code + 'interface = "lo"\n')
        else:
            lines = (line for line, _ in command_lines(block.code))
            statuses += [subprocess.run(["bash", "-c", line]).returncode for line in lines]
    assert statuses == [3, 0, 0, 0, 0]  # the first check notices that the mock disc has few people
    assert dfm.status("feret.zarr")["pairs_pending"] == 0
