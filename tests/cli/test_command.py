import os
import resource
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import psutil
import pytest
from support import DFM, FAULTY, assert_same_bits, command, edit, snapshot, until

import dfm


@pytest.mark.slow
def test_killed_and_interrupted_runs_resume_to_the_same_bits(heads, clean, tmp_path):
    out = tmp_path / "run.zarr"
    arguments = ["slow:0.3", "run", str(heads), "--out", str(out), "--fields", "all", "--workers=1"]

    def stop_after_a_tile(how):
        done = len(list(out.glob("*/status/c.*")))
        process = subprocess.Popen(
            [*FAULTY, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        until(lambda: process.poll() or len(list(out.glob("*/status/c.*"))) > done)
        os.killpg(process.pid, how)
        return process.communicate()[1], process.returncode

    stop_after_a_tile(signal.SIGKILL)
    errors, status = stop_after_a_tile(signal.SIGINT)
    assert status == 130 and f"dfm resume {out}" in errors and "Traceback" not in errors

    left = dfm.status(out)["pairs_pending"]
    finished = {path: path.stat().st_mtime_ns for path in out.glob("p2dw-fose/status/c.*")}
    resumed = command("resume", out, "--workers", "2")
    assert resumed.returncode == 0 and "rank-1 100.0% of 21 probes" in resumed.stdout
    assert f"{left:,} of {left:,} pairs" in resumed.stderr
    assert all(path.stat().st_mtime_ns == then for path, then in finished.items())
    assert_same_bits(dfm.open(out), clean, ("score", "energy", "status", "field"))


@pytest.mark.slow
def test_a_script_needs_no_main_guard(heads, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import dfm, os\nprint('started')\nbefore = dict(os.environ)\n"
        f"dfm.run({str(heads)!r}, 'run.zarr', solver='none', workers=1)\n"
        "assert 'MALLOC_MMAP_THRESHOLD_' not in os.environ.keys() - before.keys()"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("started") == 1 and "rank-1" in done.stdout


def test_a_failed_image_gives_status_3_and_its_reason(call, manifest, client, tmp_path):
    manifest.with_name("0001-1.png").write_text("not a picture")
    run = ("run", manifest, "--out", tmp_path / "s", "--cluster", client.scheduler.address)
    for _ in range(2):
        code, printed, _ = call(*run, "--solver", "none")
        assert code == 3 and "0001-1.png (probe): cannot decode" in printed
    assert "140 of 147 pairs done, 7 failed" in call("status", tmp_path / "s")[1]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--set delta=-1", "delta='-1'"),
        ("--set delta=1.5", "delta='1.5'"),
        ("--set threshold=nan", "threshold"),
        ("--set context=4", "context"),
        ("--set warp_range=far", "warp_range"),
        ("--set delta", "--set 'delta'"),
        ("--set detla=1", "detla"),
        ("--set none.delta=1", "none.delta"),
        ("--solver none --set delta=1", "delta"),
        ("--set rows=256 --set columns=256 --set warp_range=inf", "lower warp_range"),
        ("--solver fose", "fose"),
        ("--preset thesis", "thesis"),
        ("--where view=front", "view"),
        ("--where yaw=6", "yaw='6'"),
        ("--fields best", "fields"),
        ("--workers 0", "workers"),
        ("--workers 1 --cluster tcp://127.0.0.1:1", "only one"),
        ("--data nowhere", "nowhere"),
        ("--faces a.csv --faces b.csv", "--faces is given 2 times"),
    ],
)
def test_bad_options_get_one_line_before_any_work(call, heads, tmp_path, options, named):
    code, _, errors = call("run", heads, "--out", tmp_path / "s", *options.split())
    assert code == 2 and named in errors and errors.count("\n") == 1
    assert not any(tmp_path.iterdir())


def test_a_bad_manifest_gets_one_line_before_any_work(call, manifest, tmp_path):
    edit(manifest, "0000-2.png,0000,probe", "0000-2.png,0000,prob")
    code, _, errors = call("run", manifest, "--out", tmp_path / "s")
    assert code == 2 and "row 4: column 'role'" in errors and errors.count("\n") == 1
    assert not (tmp_path / "s").exists()


def test_dry_run_counts_and_writes_nothing(call, heads, tmp_path):
    options = ("--preset", "paper", "--set", "delta=1,2", "--where", "yaw=5", "--dry-run")
    code, printed, _ = call("run", heads, "--out", tmp_path / "s", *options)
    assert code == 0 and "p2dw-fose@paper,delta=2: 49 of 147 pairs" in printed
    assert not any(tmp_path.iterdir())


def test_match_prints_the_stored_energy_and_draws(call, heads, clean, tmp_path):
    images = heads.with_name("0002-0.png"), heads.with_name("0003-1.png")
    figure = tmp_path / "pair.png"
    code, printed, _ = call("match", *images, "--model", clean.attrs["store"], "--out", figure)
    energy = clean.energy.sel(gallery=images[0].name, probe=images[1].name).values.item()
    assert code == 0 and f"energy {energy:.0f}\n" in printed
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_the_version_is_that_of_the_installed_package(call):
    assert dfm.__version__ == version("deformable-face-matching")
    assert call("--version") == (0, f"dfm {dfm.__version__}\n", "")


def test_help_imports_no_slow_library():
    done = command("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "--version" in done.stdout and "typer" in imported
    assert not imported & {"xarray", "pandas", "numba", "distributed"}


def test_every_public_name_loads():
    functions = {
        "import_scores",
        "landmarks",
        "match",
        "open",
        "rendered_heads",
        "reproduce",
        "resume",
        "run",
        "status",
        "verify",
    }
    assert set(dfm.__all__) == functions | {"DfmError", "InputError", "Match"}
    for name in dfm.__all__:
        assert getattr(dfm, name).__name__ == name


def test_solvers_lists_settings(call):
    assert "p2dw-fose" in call("solvers")[1]
    assert "warp_range" in call("solvers", "p2dw")[1]


def test_demo_says_that_it_is_synthetic(call, tmp_path, monkeypatch):
    monkeypatch.setattr("dfm.cli.sweeps.DEMO_PEOPLE", 4)
    code, printed, _ = call("demo", "--out", tmp_path / "demo.zarr", "--workers", 1)
    assert code == 0 and "synthetic" in printed and "p2dw-fose, yaw 45: rank-1" in printed


def test_a_refused_resume_leaves_the_live_driver_alone(
    manifest, quick, call, tmp_path, monkeypatch
):
    quick(manifest, tmp_path / "s", where={"yaw": 5})
    before = snapshot(tmp_path / "s")
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, errors = call("resume", tmp_path / "s", "--cluster", "slurm")
    assert status == 2 and "no sbatch" in errors
    assert call("verify", tmp_path / "s", "--repair")[:2] == (0, "No damage.\n")
    assert snapshot(tmp_path / "s") == before


def test_ctrl_c_while_workers_start_gets_one_line(heads, tmp_path):
    arguments = ["none", "run", str(heads), "--out", str(tmp_path / "s"), "--workers=2"]
    driver = psutil.Popen(
        [*FAULTY, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True
    )

    def importing(child):
        return "spawn_main" in str(child.cmdline()) and child.cpu_times().user > 0.1

    until(lambda: any(map(importing, driver.children())))
    for _ in range(3):
        os.killpg(driver.pid, signal.SIGINT)
        time.sleep(0.1)
    errors = driver.communicate()[1]
    assert driver.returncode == 130, errors
    assert errors.startswith("Interrupted") and errors.count("\n") == 1


def test_a_full_disk_leaves_the_old_page(clean, tmp_path):
    page = tmp_path / "report.html"
    page.write_text("the old page")
    done = subprocess.run(
        [*DFM, "report", clean.attrs["store"], "--html", page],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("error: cannot write")
    assert page.read_text() == "the old page" and list(tmp_path.iterdir()) == [page]
