"""A seeded campaign of faults. After each round, repair and resume must give a clean run's bits.

python tests/campaign.py [--faults 300] [--seed 0] [--only-edits]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from edit_faults import EVERYTHING, Edit, all_edits
from support import FAULTY, assert_same_bits, command, free_port, until

import dfm
from dfm.errors import DamagedStoreError
from dfm.synthetic.heads import Pose, write_heads

SOLVERS = ("p2dw-fose", "none")
NO_VECTORS = {
    "NUMBA_CPU_NAME": "x86-64",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX2,AVX,FMA3,FP16,SSE4.2,SSE4.1",
    "OPENCV_IPP": "disabled",
    "OPENBLAS_CORETYPE": "Nehalem",
}
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Round:
    """One store, and the things that can happen to it. Each fault is a method."""

    def __init__(self, folder, manifest, rng, files=0):
        self.folder, self.out, self.manifest = folder, folder / "run.zarr", manifest
        self.rng, self.clean_files = rng, files
        folder.mkdir()

    def start(self, fault="none", *venue, solvers=SOLVERS, env=None):
        arguments = ["run", self.manifest, "--out", self.out, "--fields", "best:2"]
        arguments += [*(f"--solver={name}" for name in solvers), *(venue or ["--workers=2"])]
        return psutil.Popen(
            [*FAULTY, fault, *map(str, arguments)],
            env=os.environ | IMPATIENT | (env or {}),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def end(self, driver, *statuses, saying=""):
        errors = driver.communicate(timeout=300)[1]
        assert driver.returncode in statuses, (driver.returncode, errors)
        assert driver.returncode == 0 or saying in errors, errors

    def count_files(self):
        return sum(len(names) for _, _, names in os.walk(self.folder))

    def wait_for_a_moment(self, driver, earliest=0.0):
        """Until the store has a random share of its files, which includes its creation."""
        share = self.rng.uniform(earliest, 0.95)
        until(lambda: driver.poll() is not None or self.count_files() > share * self.clean_files)
        assert driver.poll() is None, "the fault came too late to do any harm"

    @contextmanager
    def own_cluster(self):
        address, dask = f"tcp://127.0.0.1:{free_port()}", [sys.executable, "-m", "dask"]
        local = ["--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        worker = [*dask, "worker", address, "--host=127.0.0.1", "--nthreads=1", "--no-nanny"]
        lines = [[*dask, "scheduler", "--host", address], worker]
        processes = [psutil.Popen([*line, *local], **QUIET) for line in lines]
        try:
            until(lambda: len(processes[0].net_connections()) > 2)
            yield address, processes[0]
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                process.wait()

    def driver_killed(self):
        driver = self.start()
        self.wait_for_a_moment(driver)
        driver.kill()
        self.end(driver, -9)

    def killed_at_creation(self):
        driver, files = self.start(), self.rng.randint(1, 90)
        until(lambda: self.count_files() >= files)
        driver.kill()
        self.end(driver, -9)

    def workers_killed(self):
        driver = self.start()
        self.wait_for_a_moment(driver, 0.5)
        workers = [child for child in driver.children() if "spawn_main" in str(child.cmdline())]
        for worker in self.rng.sample(workers, self.rng.randint(1, 2)):
            worker.kill()
        self.end(driver, 0)

    def scheduler_killed(self):
        with self.own_cluster() as (address, scheduler):
            driver = self.start("slow:0.1", "--cluster", address)
            self.wait_for_a_moment(driver, 0.5)
            scheduler.kill()
            self.end(driver, 1, saying="the scheduler was lost. To go on: dfm resume")

    def workers_outlive_driver(self):
        with self.own_cluster() as (address, _):
            driver = self.start(f"late:{self.rng.uniform(0.3, 1)}", "--cluster", address)
            until(lambda: any(self.out.glob("*/score/*")) and any(self.out.glob("*/score/.*")))
            driver.kill()
            self.end(driver, -9)
            self.end(self.start(), 0)

    def tile_kills_its_worker(self):
        impatient = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
        driver = self.start(f"poison:{self.rng.randrange(3)}", solvers=SOLVERS[:1], env=impatient)
        self.end(driver, 1, saying="keeps killing its worker")

    def disk_full(self):
        self.end(self.start(f"full:{self.rng.randrange(20)}"), 1, saying="No space left on device")

    def two_drivers_of_one_config(self):
        first = self.start("slow:0.5", "--workers=1")
        self.wait_for_a_moment(first)
        second = self.start("none", "--workers=1")
        self.end(first, 0, 1, saying="taken over")
        self.end(second, 0)

    def two_drivers_of_two_configs(self):
        for driver in [self.start("none", "--workers=1", solvers=[name]) for name in SOLVERS]:
            self.end(driver, 0)

    def vectors_turned_down(self):
        self.end(self.start(env=NO_VECTORS), 0)

    def chunk_deleted(self):
        self.some_chunk().unlink()

    def chunk_emptied(self):
        self.some_chunk().write_bytes(b"")

    def bit_flipped(self):
        chunk = self.some_chunk()
        content = bytearray(chunk.read_bytes())
        content[self.rng.randrange(len(content))] ^= 1 << self.rng.randrange(8)
        chunk.write_bytes(content)

    def some_chunk(self):
        """Each kind of array is as likely as another, however many chunks it has."""
        chunks = sorted([*self.out.rglob("c.*"), *self.out.glob("shared/images/*/[0-9]*/*.npz")])
        chunks = [path for path in chunks if path.stat().st_size and ".partial" not in str(path)]
        kinds = [path.parents[1 if path.suffix == ".npz" else 0] for path in chunks]
        weights = Counter(kinds)
        shares = [(4 if weights[kind] > 1 else 1) / weights[kind] for kind in kinds]
        return self.rng.choices(chunks, shares)[0]

    def check_no_false_score(self, clean):
        with suppress(DamagedStoreError):
            if self.out.exists():
                seen = dfm.open(self.out).score.compute()
                assert (seen.isnull() | (seen == clean.score.sel(config=seen.config))).all()

    def recover(self, clean, client=None):
        """With a `client`, through Python, which is quicker."""
        if not self.out.exists():
            self.end(self.start(), 0)
        if client:
            dfm.verify(self.out, repair=True)
            dfm.resume(self.out, client=client, quiet=True)
        else:
            for arguments in (("verify", self.out, "--repair"), ("resume", self.out)):
                done = command(*arguments)
                assert done.returncode == 0, done.stderr
        assert dfm.verify(self.out) == []
        found = dfm.open(self.out)
        for config in found.config.values:
            assert_same_bits(found, clean, EVERYTHING, config)


OF_PROCESSES = [
    Round.driver_killed,
    Round.killed_at_creation,
    Round.workers_killed,
    Round.scheduler_killed,
    Round.workers_outlive_driver,
    Round.tile_kills_its_worker,
    Round.disk_full,
    Round.two_drivers_of_one_config,
    Round.two_drivers_of_two_configs,
    Round.vectors_turned_down,
]
OF_CHUNKS = [Round.chunk_deleted, Round.chunk_emptied, Round.bit_flipped]


def clean_run(folder):
    manifest = write_heads(folder / "heads", 6, [Pose(5), Pose(35)])
    first = Round(folder / "clean", manifest, None)
    first.end(first.start(), 0)
    return manifest, dfm.open(first.out), first.count_files()


def play(folder, start, seed, fault, chunks, client=None):
    """A fault of processes, then some of chunks. Returns their names."""
    manifest, clean, files = start
    rng = random.Random(seed)
    game, faults = Round(folder, manifest, rng, files), [fault]
    fault(game)
    game.check_no_false_score(clean)
    for damage in rng.choices(OF_CHUNKS, k=chunks if game.out.exists() else 0):
        damage(game)
        game.check_no_false_score(clean)
        faults.append(damage)
    game.recover(clean, client)
    return [fault.__name__ for fault in faults]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only-edits", action="store_true")
    args, counts, number = parser.parse_args(), Counter(), 0
    with tempfile.TemporaryDirectory() as holder:
        start = clean_run(Path(holder))
        kinds = all_edits(Path(holder), *start[:2]) + ([] if args.only_edits else OF_PROCESSES)
        while counts.total() < args.faults:
            began, kind = time.monotonic(), kinds[number % len(kinds)]
            folder, seed = Path(holder, str(number)), f"{args.seed}-{number}"
            if isinstance(kind, Edit):
                names = kind.play(folder, random.Random(seed))
            else:
                names = play(folder, start, seed, kind, 3)
            print(f"{time.monotonic() - began:.0f} s: {', '.join(names)}", flush=True)
            counts.update(names)
            number += 1
    print(
        f"{counts.total()} faults in {number} rounds, all with a clean run's bits: {dict(counts)}"
    )


if __name__ == "__main__":
    main()
