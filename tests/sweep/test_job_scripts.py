"""What batch schedulers are asked. `make test-slurm` and `make test-sge` run two of them."""

import itertools
import os
import shlex
import signal
import subprocess

import pytest
from support import FAULTY, edit, until, write_profile

import dfm
from dfm.sweep import batch_queue
from dfm.sweep.cluster import ClusterOptions
from dfm.sweep.job_scripts import Folders, job_options
from dfm.sweep.profiles import read_profile

HEADERS = {
    "slurm": "-t 01:00:00; -A lab; --cpus-per-task=8",
    "pbs": "-l walltime=01:00:00; -A lab; -l select=1:ncpus=8:mem=16000mb:ngpus=1; -S /bin/bash",
    "sge": "-l h_rt=01:00:00; -P lab; -pe smp 8; -l mem_free=2000M; -S /bin/bash",
    "lsf": '-W 01:00; -P "lab"; -n 8; -M 16000MB; -R "rusage[mem=16000MB/host]"',
}


def job_script(name, folder):
    profile = read_profile(name).model_copy(update={"account": "lab", "resources": ["ngpus=1"]})
    options = job_options(profile, Folders(folder, folder), "cpu")
    return batch_queue.cluster_class(profile).job_cls("tls://a:1", **options).job_script()


@pytest.mark.parametrize("name", HEADERS)
def test_each_profile_gives_a_job_script(name, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.executable", "/my envs/$(python)")
    handler = signal.getsignal(signal.SIGINT)
    lines = job_script(name, tmp_path).splitlines()
    assert signal.getsignal(signal.SIGINT) is handler
    directives = [line.partition(" ")[2] for line in lines[1:] if line.startswith("#")]
    assert set(HEADERS[name].split("; ")) <= set(directives)
    assert sum(directive.startswith("-M") for directive in directives) <= 1
    words = shlex.split(lines[-1])
    value = dict(itertools.pairwise(words))
    assert words[0] == "/my envs/$(python)" and value["--dashboard-address"] == "127.0.0.1:0"
    assert int(value["--lifetime"][:-1]) + int(value["--lifetime-stagger"][:-1]) == 3300


def test_a_job_takes_the_drivers_variables_and_folder_but_not_its_hosts(tmp_path, monkeypatch):
    (work := tmp_path / "it's $(mine)").mkdir()
    monkeypatch.chdir(work)
    for name, value in {"AWS_KEY": "a'$(b)\nc", "CUDA_VISIBLE_DEVICES": "7", "A-B": "1"}.items():
        monkeypatch.setenv(name, value)
    *prologue, _ = job_script("pbs", tmp_path).splitlines()
    assert "AWS_KEY" not in "".join(prologue)
    assert (tmp_path / "surroundings.sh").stat().st_mode & 0o077 == 0
    script = "\n".join([*prologue, 'echo "$AWS_KEY,$CUDA_VISIBLE_DEVICES,$PWD"'])
    own = {"CUDA_VISIBLE_DEVICES": "1", "PATH": os.defpath}
    done = subprocess.run(["bash", "-c", script], env=own, cwd="/", capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"a'$(b)\nc,1,{work}\n", "")


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("slurm", "Submitted batch job 17"),
        ("slurm", "17;cluster"),
        ("pbs", "17.head.example.org"),
        ("sge", 'Your job 17 ("dfm") has been submitted'),
        ("lsf", "Job <17> is submitted to default queue <normal>."),
    ],
)
def test_a_sites_banner_is_not_taken_for_a_jobs_id(name, answer):
    job = batch_queue.cluster_class(read_profile(name)).job_cls
    printed = f"Project 4711 has\n300 hours left\n{answer}\n"
    assert job._job_id_from_submit_output(job, printed) == "17"


@pytest.mark.slow
def test_ctrl_c_while_a_job_is_being_accepted_cancels_it(tmp_path, monkeypatch):
    for name, script in {"qsub": "touch asked; sleep 2; echo 17", "qdel": "touch gone-$1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
    line = [*FAULTY, "none", "check", "--cluster", write_profile(tmp_path, scheduler="pbs")]
    options = {"cwd": tmp_path, "start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, **options) as driver:
        until((tmp_path / "asked").exists)
        os.killpg(driver.pid, signal.SIGINT)
        assert "Traceback" not in driver.communicate(timeout=60)[1]
    assert driver.returncode == 130 and (tmp_path / "gone-17").exists()


@pytest.mark.parametrize("answer", ["echo $REASON >&2; exit 255", "echo $REASON"])
def test_a_refused_job_shows_the_schedulers_reason(tmp_path, monkeypatch, answer):
    (tmp_path / "bsub").write_text(f"#!/bin/sh\ngrep -q '#BSUB -n' || exit 9\n{answer}")
    (tmp_path / "bsub").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
    monkeypatch.setenv("REASON", "No such queue. Job not submitted.")
    options = ClusterOptions(cluster=str(write_profile(tmp_path, scheduler="lsf")))
    with pytest.raises(dfm.DfmError, match=r"job: No such queue\. Job not"), options.connect(1):
        pass


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queue": "a\nrm -r x"}, "queue: .*only letters"),
        ({"qeue": "a"}, "qeue: there is no such key"),
        ({"wall_minutes": "1:00:00"}, "wall_minutes"),
        ({"retire_seconds": 31}, "at most half the wall time"),
        ({"resources": ["ngpus=1"]}, "only for pbs"),
        ({"scheduler": "sge", "directives": ["-pe smp 8"]}, "8 slots, but cores is 2"),
        ({"scheduler": "pbs", "directives": ["-l ngpus=2"]}, r'resources = \["ngpus=2"\]'),
    ],
)
def test_a_bad_profile_is_refused_by_its_cause(tmp_path, changes, message):
    with pytest.raises(dfm.InputError, match=message):
        ClusterOptions(cluster=str(write_profile(tmp_path, **changes)))


def test_a_profile_must_be_toml(tmp_path):
    edit(path := write_profile(tmp_path), "jobs =", "jobs:")
    with pytest.raises(dfm.InputError, match="is not TOML"):
        ClusterOptions(cluster=str(path))
