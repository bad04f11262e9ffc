"""Sweeps through a Grid Engine of their own: `make test-sge`, as root."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from namespaces import become_hub, running, shell
from support import FAULTY, assert_same_bits, command, until, write_profile
from test_clusters import EVERYTHING, assert_closed_to_strangers

import dfm

SHARE, TOOLS = Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")
MATCHER = """
import os
class Thumbnail:
    def prepare(self, photograph):
        assert os.environ["MY_SECRET"] == "it's $(two)\\nlines"
        return photograph.crop(8, 8)
"""


def with_values(text, **values):
    for key, value in values.items():
        text, found = re.subn(rf"(?m)^{key}\s.*$", f"{key} {value}", text)
        assert found, key
    return text


def configure(folder, option, text):
    (folder / "object").write_text(text)
    shell("qconf", option, folder / "object")


@pytest.fixture(scope="session", autouse=True)
def sge(tmp_path_factory):
    root = tmp_path_factory.mktemp("sge")
    become_hub(root)
    for name in ("default/common", "spool", "qmaster", "execd"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "utilbin", "util", "lib"):
        (root / name).symlink_to(Path("/var/lib/gridengine", name))
    places = {"spooling_params": root / "spool", "qmaster_spool_dir": root / "qmaster"}
    bootstrap = with_values((SHARE / "default-bootstrap").read_text(), admin_user="none", **places)
    (root / "default/common/bootstrap").write_text(bootstrap)
    (root / "default/common/act_qmaster").write_text("hub\n")
    settings = {"execd_spool_dir": root / "execd", "load_report_time": "00:00:05"}
    settings |= {"min_uid": 0, "min_gid": 0, "mailer": "/bin/true"}
    (root / "global").write_text(
        with_values((SHARE / "default-configuration").read_text(), **settings)
    )
    os.environ.update(SGE_ROOT=str(root), SGE_CELL="default")
    in_foreground = {"env": os.environ | {"SGE_ND": "1"}, "stdout": subprocess.DEVNULL}
    shell(TOOLS / "spoolinit", "berkeleydb", "libspoolb", root / "spool", "init")
    shell(TOOLS / "spooldefaults", "configuration", root / "global")
    shell(TOOLS / "spooldefaults", "complexes", SHARE / "util/resources/centry")
    shell(TOOLS / "spooldefaults", "usersets", SHARE / "util/resources/usersets")
    shell(TOOLS / "spooldefaults", "managers", "root")
    with running(TOOLS / "sge_qmaster", **in_foreground):
        until(lambda: subprocess.run(["qconf", "-sh"], capture_output=True).returncode == 0, 60)
        shell("qconf", "-as", "hub")
        often = {"schedule_interval": "0:0:1", "schedd_job_info": "true"}
        configure(root, "-Msconf", with_values(shell("qconf", "-ssconf"), **often))
        with running(TOOLS / "sge_execd", **in_foreground):
            add_queue(root)
            until(lambda: "lx-" in shell("qstat", "-f"), 60)
            yield root
            subprocess.run(["qdel", "-u", "root"], capture_output=True)


def add_queue(root):
    """It keeps the default shell, csh."""
    environment = {"pe_name": "smp", "slots": 8, "user_lists": "NONE", "xuser_lists": "NONE"}
    environment |= {"start_proc_args": "NONE", "stop_proc_args": "NONE", "urgency_slots": "min"}
    environment |= {"allocation_rule": "$pe_slots", "control_slaves": "FALSE", "qsort_args": "NONE"}
    environment |= {"job_is_first_task": "TRUE", "accounting_summary": "FALSE"}
    configure(root, "-Ap", "".join(f"{key} {value}\n" for key, value in environment.items()))
    own = {"qname": "main", "hostlist": "hub", "slots": 8, "pe_list": "smp"}
    own |= {"load_thresholds": "NONE", "shell": "/bin/csh"}
    configure(root, "-Aq", with_values(shell("qconf", "-sq"), **own))


def profile(folder, **changes):
    own = {"scheduler": "sge", "interface": "hub", "directives": ["-pe smp 2"], "memory_gb": 2}
    return write_profile(folder, **own | changes)


@pytest.mark.parametrize("ending", ["retired", "killed"])
def test_jobs_that_expire_are_replaced(sge, heads, clean, tmp_path, ending):
    # A job that starts its workers late meets its wall time before they retire.
    late = {"retire_seconds": 0, "prologue": [f"mkdir {tmp_path}/once && sleep 35"]}
    chosen, out = profile(tmp_path, **late if ending == "killed" else {}), tmp_path / "run.zarr"
    line = [*FAULTY, "slow:6", "run", heads, "--out", out, "--fields", "all", "--cluster", chosen]
    with running(*line) as driver:
        until(lambda: any(out.glob("*/status/c.*")))
        log = min((tmp_path / "logs").iterdir())
        assert_closed_to_strangers(re.search(r"Registered to: +(\S+)", log.read_text())[1])
        assert driver.wait(400) == 0
    assert_same_bits(dfm.open(out), clean, EVERYTHING)
    until(lambda: not shell("qstat"), 60)
    assert len(list((tmp_path / "logs").glob("dfm.o*"))) > 1 and not any(tmp_path.glob("keys-*"))
    if ending == "killed":
        job = log.suffix[2:]
        assert f"job {job}.1 exceeded hard wallclock" in (sge / "execd/hub/messages").read_text()
    else:
        assert "lifetime-reached" in log.read_text()


def test_jobs_get_the_drivers_variables_and_folder(manifest, tmp_path, monkeypatch):
    work = tmp_path / "my work"
    work.mkdir()
    (work / "mine.py").write_text(MATCHER)
    monkeypatch.setenv("MY_SECRET", "it's $(two)\nlines")
    chosen = profile(tmp_path, wall_minutes=5, prologue=[f"qstat -j $JOB_ID > {tmp_path}/shown"])
    options = manifest, "--out", "run.zarr", "--solver", "mine:Thumbnail", "--cluster", chosen
    done = command("check", *options, cwd=work)
    steps = [line.partition(":")[0] for line in done.stdout.splitlines()]
    assert steps == ["submit", "start", "connect", "dfm", "code", "images", "store"], done.stderr
    assert done.returncode == 0 and "not checked" not in done.stdout
    assert command("run", *options, cwd=work).returncode == 0
    shown = (tmp_path / "shown").read_text()
    assert "mem_free=1000M" in shown and "MY_SECRET" not in shown


@pytest.mark.parametrize(
    ("changes", "step", "reason"),
    [
        ({"queue": "absent"}, "submit", 'unknown queue "absent"'),
        ({"memory_resource": "m_mem_free"}, "submit", 'unknown resource "m_mem_free"'),
        ({"memory_gb": 9000}, "start", "offers only hl:mem_free"),
        ({"prologue": ["module load python || exit"]}, "connect", "module: command not found"),
        ({"prologue": ["cd /"]}, "code", "No module named 'mine'"),
    ],
)
def test_a_check_names_the_step_that_fails(tmp_path, changes, step, reason):
    (tmp_path / "mine.py").write_text(MATCHER)
    options = "--solver", "mine:Thumbnail", "--patience", "8s" if step == "start" else "1m"
    done = command("check", "--cluster", profile(tmp_path, **changes), *options, cwd=tmp_path)
    assert done.returncode == 1 and f"the step '{step}' failed" in done.stderr
    assert reason in done.stderr and len(done.stderr.splitlines()) == 1
    until(lambda: not shell("qstat"), 60)
