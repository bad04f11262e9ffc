"""The time and memory of a dfm command, and the size of a store."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LOOK_SECONDS = 0.25


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int  # of the largest process
    own_cpu_seconds: float  # of the driver, with its scheduler
    printed: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def _peak_bytes(process: psutil.Process) -> int:
    """Linux keeps each process's high-water mark, so no peak falls between two looks."""
    with suppress(OSError, IndexError):
        return 1024 * int(
            Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        )
    return 0


def command(*arguments: object, kill_when: Callable[[], bool] = lambda: False) -> Measured:
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    words = [sys.executable, "-m", "dfm", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        began, peak, cpu, is_killed = time.monotonic(), 0, 0.0, False
        driver = psutil.Popen(words, env=environment, stdout=output, stderr=subprocess.STDOUT)
        while driver.returncode is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                family = [driver, *driver.children(recursive=True)]
                peak, cpu = max(peak, *map(_peak_bytes, family)), sum(driver.cpu_times()[:2])
                is_killed = is_killed or kill_when()
                for process in family if is_killed else ():
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                driver.wait(LOOK_SECONDS)
        seconds = time.monotonic() - began
        output.seek(0)
        printed = output.read()
    if driver.returncode and not is_killed:
        raise RuntimeError(printed)
    return Measured(seconds, peak, cpu, printed)


def size_of(folder: Path) -> tuple[int, int]:
    """Bytes and files."""
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    return sum(sizes), len(sizes)
