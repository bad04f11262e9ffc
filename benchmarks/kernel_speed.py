"""The kernels by themselves: their share of this machine's limits, and their time without AVX-512.

Operations are those that the algorithm needs, on 32 lanes of 16 bits; bytes are those of its large
tables, each counted once for every pass that reads or writes it. Kernels on floats have only bytes.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from math import prod
from unittest.mock import patch

import numba
import numpy as np
from full_size import manifest
from llvmlite.binding import get_host_cpu_features
from sweep_speed import UNLIMITED
from yardstick import SOLVERS, beside_farneback, heading, row, seconds

from dfm.api.locating import image_of
from dfm.data.manifest_reading import read_manifest
from dfm.methods.configs import parse_config
from dfm.methods.in_memory import InMemory
from dfm.methods.matching import Matching
from dfm.solvers.simd import device
from dfm.solvers.simd.lanes import Lanes, load, store
from dfm.solvers.simd.work import local_array
from dfm.solvers.trws.problem import WIDE
from dfm.sweep.local import ALLOCATOR

# Enough chains that no operation waits for another, and few enough for AVX2's 16 registers.
CHAINS, STEPS = 12, 10**6


@numba.njit
def _min_plus(lanes, table):
    """Independent additions and minima, in registers."""
    step = load(lanes, table, CHAINS)
    values = local_array(step, CHAINS)
    for n in range(CHAINS):
        values[n] = load(lanes, table, n)
    for _ in range(STEPS):
        for n in range(CHAINS):
            values[n] = min(values[n] + step, values[(n + 1) % CHAINS])
    for n in range(CHAINS):
        store(table, n, values[n])


def limits() -> tuple[float, float]:
    """Vector operations and bytes a second, at best. The bytes are read and written in place."""
    memory, rates = np.ones(2**26, np.int64), []
    for lanes in (WIDE, Lanes(16, 16)):  # without AVX-512, only the second stays in registers
        table = np.ones((CHAINS + 1, lanes.width), np.int16)
        taken = min(seconds(partial(_min_plus, lanes, table)) for _ in range(200))
        rates.append(2 * CHAINS * STEPS / taken * lanes.width / WIDE.width)
    moving = min(seconds(partial(np.add, memory, 1, out=memory)) for _ in range(10))
    return max(rates), 2 * memory.nbytes / moving


def _cells(axis, padding: int = 0) -> int:
    ends = np.arange(axis.template + padding) + axis.origin
    last = np.minimum(axis.target + padding, ends + axis.reach + 1)
    return int((last - np.maximum(0, ends - axis.reach)).sum())


def _solve_strips(words, context, strip, rows, columns, weights, *_):
    side, cells = context.value, _cells(rows) * _cells(columns)
    distances = _cells(rows, side - 1) * _cells(columns, side - 1) * (2 * words.value + 2)
    relaxing = strip.value * (8 if weights.step or weights.deviation else 5)
    return distances + cells * (2 * side + 2 + relaxing), cells * 32


def _trace_fields(strip, rows, columns, *_):
    chosen = _cells(rows) * columns.template * strip.value
    return chosen * (5 + 3), _cells(rows) * _cells(columns) * 32


def _fill_costs(words, squared, run, grid, layout, *rest):
    operations = 6 if squared.value else 2 * words.value + 4
    sites = grid.rows * grid.columns
    return (
        layout.rows * layout.columns * grid.labels**2 * operations,
        sites * grid.labels**2 * rest[-1][0].nbytes,
    )


def _pass_messages(local, grid, coupling, scratch, *_):
    labels, sites = grid.labels, grid.rows * grid.columns
    apart = np.abs(np.subtract.outer(*[np.arange(labels)] * 2)) * grid.step
    along = 2 * (apart <= coupling.limit).sum()
    moved = labels**2 * scratch.costs[0].nbytes + 10 * labels * scratch.messages[0].nbytes
    return sites * (4 * along + 2 * labels**2 + labels * (2 * 7 + 5 * 5)), sites * moved


def _read_labels(grid, coupling, scratch, *_):
    rows = grid.rows * grid.columns * grid.labels
    return rows * 2 * 20, rows * (5 * scratch.messages[0].nbytes + scratch.costs[0].nbytes)


def _arrays(*args):
    return 0, sum(arg.nbytes for arg in args if isinstance(arg, np.ndarray))


NEEDS = {
    "solve_strips": _solve_strips,
    "trace_fields": _trace_fields,
    "fill_costs": _fill_costs,
    "pass_messages": _pass_messages,
    "read_labels": _read_labels,
    "add_energy": lambda grid, *_: (0, 5 * 64 * grid.rows * grid.columns),
    "interleave": lambda lanes, images, starts, table: (0, 2 * table.nbytes),
    "_chi_squared": lambda *args: (0, 6 * prod(args[4].shape[:3])),
    "_descriptor_distance": lambda *args: (0, 2 * len(args[4]) * args[0][0].nbytes),
}


def problem(folder, name: str):
    """A method's states, and the arguments of about half a second of matching whole faces."""
    method, images = parse_config(name).method, read_manifest(manifest(folder, 32, 16))
    gallery, probes = (
        [image_of(e) for e in map(images.entry, images.rows(role))] for role in ("gallery", "probe")
    )
    probes = probes[: int(np.clip(0.5 / 32 / method.pair_seconds, 2, 16))]
    work = InMemory(method).fit(gallery[:6])
    sides = work.prepare(gallery, "gallery"), work.prepare(probes, "probe")
    sides[1]["side"][:] = 0
    states = {part: stage.state for part, stage in method.stages.items()}
    return states, (*sides, np.divmod(np.arange(32 * len(probes)), 32)[::-1])


def matching(name: str, states) -> Matching:
    return Matching(parse_config(name).method.load_states(states))


def kernels(args) -> None:
    operations, moved = limits()
    print(
        f"At best, a second: {operations / 1e9:.1f} G vector operations, or {moved / 1e9:.0f} GB."
    )
    heading("Config", "Kernel", "ms a pair", "Of the vector limit, %", "Of the memory limit, %")
    spent = defaultdict(lambda: np.zeros(3))

    def record(kernel, arguments, call) -> None:
        start = time.perf_counter()
        call()
        took, name = time.perf_counter() - start, kernel.__name__
        spent[name] += took, *NEEDS.get(name, _arrays)(*arguments)

    def timed(run):
        return lambda owner, kernel, *arguments, **options: record(
            kernel, arguments, partial(run, owner, kernel, *arguments, **options)
        )

    interleave = device.interleave
    for name in args.configs or [
        "p2dw-fose@paper",
        UNLIMITED,
        "rgt@paper",
        "heuristic@paper",
        "rgt",
    ]:
        states, arguments = problem(args.folder, name)
        method, runs = matching(name, states), []
        with ExitStack() as stack:
            for owner in (device.Batch, device.Device):
                stack.enter_context(patch.object(owner, "run", timed(owner.run)))
            stack.enter_context(
                patch.object(
                    device, "interleave", lambda *a: record(interleave, a, partial(interleave, *a))
                )
            )
            for _ in range(1 + args.repeats):
                spent.clear()
                method.match(*arguments, fields=True)
                runs.append(dict(spent))
        medians = {kernel: np.median([run[kernel] for run in runs[1:]], 0) for kernel in spent}
        for kernel, (took, *needs) in sorted(medians.items(), key=lambda item: -item[1][0]):
            shares = (
                round(100 * n / took) if n else "" for n in needs / np.array([operations, moved])
            )
            row(f"`{name}`", f"`{kernel.strip('_')}`", 1e3 * took / len(arguments[2][0]), *shares)


def without_avx512() -> str:
    """A value for NUMBA_CPU_FEATURES."""
    features = get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    return features.flatten()


def avx2(args) -> None:
    if not get_host_cpu_features().get("avx512bw"):
        print("This CPU has no AVX-512.")
        return
    heading("Config", "F with AVX-512", "F without", "Times as long", "Same bits")
    usual = os.environ | {name: str(value) for name, value in ALLOCATOR.items()}
    papers = [f"{solver}@paper" for solver in SOLVERS]
    for name in args.configs or [*papers, UNLIMITED, *SOLVERS]:
        task = pickle.dumps((name, problem(args.folder, name), args.repeats))
        (wide, bits), (narrow, other_bits) = (
            pickle.loads(subprocess.check_output([sys.executable, __file__], input=task, env=env))
            for env in (usual, usual | {"NUMBA_CPU_FEATURES": without_avx512()})
        )
        row(f"`{name}`", wide, narrow, narrow / wide, "yes" if bits == other_bits else "NO")


if __name__ == "__main__":
    name, (states, arguments), repeats = pickle.load(sys.stdin.buffer)
    match = partial(matching(name, states).match, *arguments, fields=True)
    found, pairs = match(), len(arguments[2][0])
    bits = hashlib.sha256(b"".join(a.tobytes() for a in (found.field, *found.values.values())))
    ratio = float(beside_farneback(lambda: seconds(match) / pairs, repeats)[1])
    pickle.dump((ratio, bits.hexdigest()), sys.stdout.buffer)
