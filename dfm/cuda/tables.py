"""The forms that tables take on a GPU, as the host passes them to a kernel.

A plain table is (rows, pairs of the batch), as on a CPU. A bulk table is (team, rows, pairs of the
team), so that the rows of a team lie together.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

# Threads side by side in a block, each with its own lanes: together a team, or a member of one.
TEAM = 32


class Shared(NamedTuple):
    """A private table in the block's shared memory. Both numbers are bytes."""

    offset: int
    per_thread: int


class Each(NamedTuple):
    """A private table in the device's memory: a plain table for each member."""

    tables: NDArray[Any]


class Images(NamedTuple):
    """Images are not interleaved: each lane reads its own, from its start on."""

    words: NDArray[Any]
    starts: NDArray[Any]
