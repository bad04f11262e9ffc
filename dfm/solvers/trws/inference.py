"""Labelling one grid whose data tables are filled."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from dfm.solvers.simd.device import Batch, active
from dfm.solvers.simd.lanes import Constant, LaneTable
from dfm.solvers.trws import strip_kernels
from dfm.solvers.trws.graph import SLOTS, Buffers, Grid, Scratch
from dfm.solvers.trws.labelling import add_energy, read_labels
from dfm.solvers.trws.messages import ONE_THIRD, SPARE, pass_messages
from dfm.solvers.trws.problem import Level

LAST_PORTION = 7 * 2**13  # seven eighths
LOCAL_LABELS = (3, 5, 11)  # passes are compiled for each of these numbers, and once for all others


def infer(
    batch: Batch,
    grid: Grid,
    level: Level,
    scratch: Scratch,
    bound: NDArray[np.int64],
    links: LaneTable | None = None,
) -> None:
    """Label the grid from the scratch's costs and offsets. Strips have `links`."""
    message_rows = (grid.rows + 1) * grid.columns * SLOTS * grid.labels
    scratch.messages[..., :message_rows, :] = 0
    lengths = dict.fromkeys(("shares", "given", "sent"), grid.labels + SPARE)
    lengths["penalties"] = 2 * grid.labels + SPARE
    local = Constant(lengths["penalties"] if grid.labels in LOCAL_LABELS else 0)
    # A team is as large as the longest front, but only a team of one can sum the bound.
    members = 1 if len(bound) else min(grid.rows, grid.columns)
    call = partial(
        batch.call,
        coupling=level.coupling(clamped=True),
        scratch=scratch,
        private=Buffers(**batch.private(lengths, members)),
        items=members,
        in_step=True,
    )
    send, read = partial(call, pass_messages), partial(call, read_labels)
    if links is not None:
        send = partial(call, strip_kernels.pass_messages, links=links)
        read = partial(call, strip_kernels.read_labels, links=links)
    passes = 2 * level.iterations
    last_plain = 0 if level.sharpen else passes - 1
    for n in range(passes):
        rise = (LAST_PORTION - ONE_THIRD) * n // (passes - 1) if level.sharpen else 0
        send(
            local=local,
            any_grid=grid,
            forward=n % 2 == 0,
            portion=ONE_THIRD + rise,
            bound=bound if n == last_plain else bound[:0],
        )
    read(grid=grid)


def energy_of(
    batch: Batch, grid: Grid, level: Level, scratch: Scratch, count: int
) -> NDArray[np.int64]:
    """Of the labels that `infer` has read off, for the first `count` lanes."""
    row_energies = active().xp.zeros((grid.rows, count), np.int64)
    batch.call(
        add_energy,
        grid=grid,
        coupling=level.coupling(clamped=False),
        scratch=scratch,
        rows=row_energies,
        items=grid.rows,
    )
    energy: NDArray[np.int64] = row_energies.sum(axis=0)
    return energy
