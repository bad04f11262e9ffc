"""Users whose HOME is full or absent: `make test-homes`, as root."""

import os

import pytest
from namespaces import Host
from support import DFM, assert_same_bits

import dfm

# A user that the system does not know has no home at all. Only the files' rights stay root's.
NOBODY = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
NOBODY += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]


@pytest.mark.parametrize("home", ["full", "read-only", "absent"])
def test_a_run_needs_no_home(heads, clean, tmp_path, home):
    gone = ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "USER", "LOGNAME")
    environment = {key: value for key, value in os.environ.items() if key not in gone}
    folder, work, out = tmp_path / "home", tmp_path / "work", tmp_path / "run.zarr"
    folder.mkdir()
    work.mkdir()
    with Host("node") as host:
        if home != "absent":
            environment["HOME"] = str(folder)
            host.run("mount", "-t", "tmpfs", "-o", "size=4k", "none", folder)
            host.run("dd", "if=/dev/zero", f"of={folder}/thesis", "bs=4k", "count=1")
        if home == "read-only":
            host.run("mount", "-o", "remount,ro", folder)
        user = ["env", "-C", work, *(NOBODY if home == "absent" else [])]
        host.run(*user, *DFM, "run", heads, "--out", out, "--workers", 1, env=environment)
        host.run(*user, *DFM, "report", out, "--html", tmp_path / "report.html", env=environment)
    assert_same_bits(dfm.open(out), clean)
    assert not any(work.iterdir())
