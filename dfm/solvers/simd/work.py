"""How a kernel shares its work between threads.

The threads that serve the same pairs are *members* of a team. On a CPU the team has one member, and
all of this compiles to nothing. `dfm.cuda.operations` has the forms for a GPU.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from dfm.jit import step
from dfm.solvers.simd.lanes import Lanes, LaneTable, Vector, extremes, operation, splat, where_equal


@step
def first_lane(lanes: Lanes) -> int:
    """The place in the batch of this thread's first pair."""
    return 0


@step
def member() -> int:
    return 0


@step
def members() -> int:
    return 1


@step
def barrier() -> None:
    """Wait for the other members, and see what they wrote."""


@step
def own(lanes: Lanes, table: LaneTable) -> LaneTable:
    """This thread's part of a private table, or its pairs' images."""
    return table


@step
def own_pairs(lanes: Lanes, count: int) -> range:
    return range(first_lane(lanes), min(count, first_lane(lanes) + lanes.width))


@step
def spread(count: int) -> range:
    """This member's share of `count` independent items."""
    return range(member(), count, members())


@step
def any_equal(lanes: Lanes, vector: Any, number: int) -> bool:
    """Whether any of this thread's lanes holds the number."""
    found = where_equal(vector, splat(lanes, number), splat(lanes, 1), splat(lanes, 0))
    return bool(extremes(found)[1])


def _allocator(count: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.return_type.dtype)
        return cgutils.alloca_once(builder, kind, size=count)

    return generate


@operation
def local_array(_: Any, example: Any, size: Any) -> Any:
    """Room on the stack, or in registers, for values like `example`.

    There are as many as `size` says: a literal, a `Constant`, or `Lanes` for their width.
    """
    if isinstance(size, types.IntegerLiteral):
        count = size.literal_value
    elif known := getattr(size, "known", None):
        count = known.width if isinstance(known, Lanes) else known.value
    else:
        return None
    element = types.unliteral(example)
    return types.CPointer(element)(element, size), _allocator(count)


def workspace_of(vector: type) -> Any:
    """The operation, for a Numba type of lanes."""

    @operation
    def workspace(_: Any, lanes: Any, table: Any, rows: Any) -> Any:
        """A local table of that `Constant` length, or for a length of 0 the private `table`."""
        if not rows.known.value:
            return table(lanes, table, rows), lambda context, builder, signature, args: args[1]
        local = types.CPointer(vector(lanes.known))
        return local(lanes, table, rows), _allocator(rows.known.value)

    return workspace


workspace = workspace_of(Vector)
