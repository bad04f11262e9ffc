"""Lane operations on images: fetching each lane's pixels, and the distances between them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from dfm.jit import kernel, step
from dfm.solvers.simd.lanes import (
    Lanes,
    LaneTable,
    Vector,
    call_llvm,
    elements_at,
    llvm_type,
    operation,
    reduce_llvm,
    repeat,
    row_at,
    shuffle,
)
from dfm.solvers.simd.work import local_array


@operation
def load_descriptor(_: Any, lanes: Any, table: Any, pixel: Any, words: Any) -> Any:
    """Each lane's descriptor of one pixel, held in registers."""
    known, count = lanes.known, words.known.value
    descriptor = types.UniTuple(Vector(known), count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.mul(args[2], args[2].type(count))
        start = row_at(context, builder, table, args[1], first, known.width)
        rows = (builder.load(cgutils.gep(builder, start, n), align=1) for n in range(count))
        return context.make_tuple(builder, descriptor, list(rows))

    return descriptor(lanes, table, types.intp, words), generate


def _as_bytes(builder: Any, word: Any) -> Any:
    count = word.type.count * word.type.element.width // 8
    return builder.bitcast(word, ir.VectorType(ir.IntType(8), count))


def _sum_of_least(builder: Any, left: list[Any], right: list[Any]) -> Any:
    """Of each channel. A descriptor's last word is its sum."""
    kind = left[0].type
    shared = _as_bytes(builder, repeat(kind, 0))
    for words in zip(left[:-1], right[:-1], strict=True):
        channels = (_as_bytes(builder, word) for word in words)
        shared = builder.add(shared, call_llvm(builder, "smin", *channels))
    folded = shared = builder.bitcast(shared, kind)
    for shift in range(8, kind.element.width, 8):
        folded = builder.add(folded, builder.lshr(shared, repeat(kind, shift)))
    return folded


def _sum_of_least_alone(builder: Any, left: list[Any], right: list[Any]) -> Any:
    """One lane fills a register with its words instead."""
    kind = left[0].type
    row, sides = ir.VectorType(kind.element, len(left)), []
    for words in (left, right):
        joined = row(ir.Undefined)
        for n, word in enumerate(words):
            scalar = builder.bitcast(word, kind.element)
            joined = builder.insert_element(joined, scalar, cgutils.int32_t(n))
        sides.append(_as_bytes(builder, joined))
    channels = _as_bytes(builder, ir.Constant(row, [-1] * (len(left) - 1) + [0]))
    total = reduce_llvm(builder, "add", builder.and_(call_llvm(builder, "smin", *sides), channels))
    return builder.bitcast(builder.zext(total, kind.element), kind)


@operation
def l1_distance(_: Any, left: Any, right: Any) -> Any:
    """The L1 distance between descriptors, in the low byte of each lane.

    |a - b| = a + b - 2 min(a, b) costs two byte operations for each word of channels. Bytes may
    wrap around on the way: the result is exact modulo 256, and so exact when it is at most 255.
    """
    sum_of_least = _sum_of_least_alone if left.dtype.lanes.width == 1 else _sum_of_least

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (cgutils.unpack_tuple(builder, arg) for arg in args)
        shared = sum_of_least(builder, a, b)
        return builder.sub(builder.add(a[-1], b[-1]), builder.add(shared, shared))

    return left.dtype(left, right), generate


@operation
def squared_distance(_: Any, left: Any, right: Any, shift: Any) -> Any:
    """The squared distance between 16-bit words of two channels within -63..63, shifted right."""
    known = left.dtype.lanes
    wide = llvm_type(known, 32)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (_as_bytes(builder, builder.extract_value(arg, 0)) for arg in args[:2])
        size = call_llvm(builder, "smax", builder.sub(a, b), builder.neg(builder.sub(a, b)))
        # In the form that LLVM recognises as one multiply-add of bytes; the clamp never acts.
        halves = (shuffle(builder, size, size, [*range(n, size.type.count, 2)]) for n in (0, 1))
        total = builder.add(
            *(builder.mul(builder.zext(h, wide), builder.sext(h, wide)) for h in halves)
        )
        total = call_llvm(builder, "smax", total, repeat(wide, -known.infinity - 1))
        total = call_llvm(builder, "smin", total, repeat(wide, known.infinity))
        return builder.lshr(builder.trunc(total, llvm_type(known)), args[2])

    return left.dtype(left, right, shift), generate


@operation
def _interleave_block(
    _: Any, lanes: Any, table: Any, row: Any, source: Any, starts: Any, offset: Any
) -> Any:
    """`table[row + n, lane] = source[starts[lane] + offset + n]`, for n below the width."""
    width = lanes.known.width
    zipped = [index for n in range(width) for index in (n, width + n)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows = []
        for lane in range(width):
            start = builder.add(builder.load(cgutils.gep(builder, args[4], lane)), args[5])
            pointer = elements_at(context, builder, source, args[3], start, width)
            rows.append(builder.load(pointer, align=1))
        for _ in range(width.bit_length() - 1):  # log2(width) perfect shuffles transpose a square
            rows = [
                shuffle(builder, upper, lower, half)
                for upper, lower in zip(rows[: width // 2], rows[width // 2 :], strict=True)
                for half in (zipped[:width], zipped[width:])
            ]
        first = row_at(context, builder, table, args[1], args[2], width)
        for n, vector in enumerate(rows):
            builder.store(vector, cgutils.gep(builder, first, n), align=1)

    return types.none(lanes, table, types.intp, source, starts, types.intp), generate


@step
def window(
    lanes: Lanes,
    patch: LaneTable,
    images: NDArray[Any],
    starts: Any,
    rows: int,
    words: int,
    line: int,
) -> tuple[LaneTable, int]:
    """A rectangle of each lane's image as a table, and that table's words from row to row.

    `patch` needs room for `rows * words`, and for one more block of `lanes.width` words.
    """
    for y in range(rows):
        for word in range(0, words, lanes.width):
            _interleave_block(lanes, patch, y * words + word, images, starts, y * line + word)
    return patch, words


@kernel
def interleave(lanes: Lanes, images: NDArray[Any], starts: NDArray[Any], table: LaneTable) -> None:
    """Fill each lane of a table, but for its last block, with the words from its start on."""
    own = local_array(0, lanes)
    for lane in range(lanes.width):
        own[lane] = starts[lane]
    window(lanes, table, images, own, 1, len(table) - lanes.width, 0)
