"""The CUDA forms of the operations that touch memory or know their thread.

A block is a team: `threadIdx.x` picks the lanes, and `threadIdx.y` with `blockIdx.x` the member.
Each name in `FORMS` replaces its namesake in `dfm.solvers`, where its meaning is given.
"""

import operator
from functools import reduce
from math import gcd
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dfm.cuda import words
from dfm.cuda.loops import short_range
from dfm.cuda.tables import TEAM, Each, Images, Shared
from dfm.cuda.words import I32, Word, pack, ptx
from dfm.solvers.simd.lanes import Lanes, operation
from dfm.solvers.simd.packing import WIDEST_LOAD
from dfm.solvers.simd.work import workspace_of

I8, I64 = ir.IntType(8), ir.IntType(64)
GLOBAL, SHARED = 1, 3  # NVVM's address spaces


def _special(builder: Any, name: str) -> Any:
    kind = ir.FunctionType(I32, [])
    read = cgutils.get_or_insert_function(builder.module, kind, f"llvm.nvvm.read.ptx.sreg.{name}")
    return builder.call(read, [])


def _index(builder: Any, outer: Any, size: Any, inner: Any) -> Any:
    return builder.add(builder.mul(outer, size), inner)


def _first_lane(builder: Any, lanes: Lanes) -> Any:
    thread = _index(builder, _special(builder, "ctaid.y"), I32(TEAM), _special(builder, "tid.x"))
    return builder.mul(thread, I32(lanes.width))


def _member(builder: Any) -> Any:
    return _index(builder, *(_special(builder, name) for name in ("ctaid.x", "ntid.y", "tid.y")))


@operation
def first_lane(_: Any, lanes: Any) -> Any:
    return types.intp(lanes), lambda _, b, *__: b.zext(_first_lane(b, lanes.known), I64)


@operation
def member(_: Any) -> Any:
    return types.intp(), lambda _, builder, *__: builder.zext(_member(builder), I64)


@operation
def members(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blocks, in_block = (_special(builder, name) for name in ("nctaid.x", "ntid.y"))
        return builder.zext(builder.mul(blocks, in_block), I64)

    return types.intp(), generate


@operation
def barrier(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.nvvm.barrier0"), [])

    return types.none(), generate


def _holds(table: Any, kind: type) -> bool:
    return getattr(table, "instance_class", None) is kind


@operation
def own(_: Any, lanes: Any, table: Any) -> Any:
    """For `Images`, a pointer for each lane."""
    if _holds(table, Each):
        plain = table[0].copy(ndim=2)

        def select(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            tables, index = builder.extract_value(args[1], 0), builder.zext(_member(builder), I64)
            take = plain(table[0], types.intp)
            return context.get_function(operator.getitem, take)(builder, [tables, index])

        return plain(lanes, table), select
    if _holds(table, Images):
        pointers = types.UniTuple(types.CPointer(table[0].dtype), lanes.known.width)

        def point(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            images, starts = (
                context.make_array(table[n])(context, builder, builder.extract_value(args[1], n))
                for n in range(2)
            )
            mine = builder.gep(starts.data, [_first_lane(builder, lanes.known)])
            return _pointers(context, builder, pointers, images.data, mine)

        return pointers(lanes, table), point
    return table(lanes, table), lambda context, builder, signature, args: args[1]


def _pointers(context: Any, builder: Any, kind: Any, images: Any, starts: Any) -> Any:
    offsets = (builder.load(cgutils.gep(builder, starts, n)) for n in range(len(kind)))
    return context.make_tuple(builder, kind, [builder.gep(images, [n]) for n in offsets])


@operation
def window(
    _: Any, lanes: Any, patch: Any, images: Any, starts: Any, rows: Any, length: Any, line: Any
) -> Any:
    pointers = types.UniTuple(types.CPointer(images.dtype), lanes.known.width)
    result = types.Tuple([pointers, types.intp])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(images)(context, builder, args[2]).data
        mine = _pointers(context, builder, pointers, data, args[3])
        return context.make_tuple(builder, result, [mine, args[6]])

    return result(lanes, patch, images, starts, *[types.intp] * 3), generate


def _at(builder: Any, pointer: Any, byte: Any, kind: Any) -> Any:
    """A pointer into the device's memory, which a pointer that came in a tuple may not show."""
    start = builder.addrspacecast(builder.bitcast(pointer, I8.as_pointer()), I8.as_pointer(GLOBAL))
    return builder.bitcast(builder.gep(start, [byte], inbounds=True), kind.as_pointer(GLOBAL))


def _row(context: Any, builder: Any, lanes: Lanes, kind: Any, table: Any, row: Any) -> Any:
    """A pointer to this thread's lanes in a row, as one integer."""
    if isinstance(kind, types.CPointer):
        return builder.gep(table, [row], inbounds=True)
    if _holds(kind, Shared):
        name, module = "private_tables", builder.module
        memory = module.globals.get(name)
        if memory is None:
            memory = ir.GlobalVariable(module, ir.ArrayType(I32, 0), name, SHARED)
            memory.linkage, memory.align = "external", 4
        offset, size = (builder.trunc(builder.extract_value(table, n), I32) for n in range(2))
        thread = _index(builder, _special(builder, "tid.y"), I32(TEAM), _special(builder, "tid.x"))
        start = builder.bitcast(memory, I8.as_pointer(SHARED))
        start = builder.gep(start, [_index(builder, thread, size, offset)], inbounds=True)
        word = ir.IntType(lanes.width * lanes.bits)
        return builder.gep(builder.bitcast(start, word.as_pointer(SHARED)), [row], inbounds=True)

    array, size = context.make_array(kind)(context, builder, table), kind.dtype.bitwidth // 8
    stride, word = builder.extract_value(array.strides, 0), ir.IntType(8 * size * lanes.width)
    if kind.ndim == 2:
        start = builder.zext(builder.mul(_first_lane(builder, lanes), I32(size)), I64)
        row, stride = (builder.zext(builder.trunc(n, I32), I64) for n in (row, stride))
    else:
        team, thread = (builder.zext(_special(builder, n), I64) for n in ("ctaid.y", "tid.x"))
        start = _index(builder, team, stride, builder.mul(thread, I64(size * lanes.width)))
        stride = I64(TEAM * size * lanes.width)
    first = builder.gep(builder.bitcast(array.data, I8.as_pointer()), [start], inbounds=True)
    return _at(builder, first, builder.mul(row, stride, flags=["nsw"]), word)


@operation
def load(_: Any, lanes: Any, table: Any, row: Any) -> Any:
    known = lanes.known

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _row(context, builder, known, table, *args[1:])
        bits = pointer.type.pointee.width
        value = builder.load(pointer, align=bits // 8)
        if bits // known.width >= known.bits:
            return builder.sext(value, I32)
        value = builder.zext(value, I32)
        return value if known.width == 1 else ptx(builder, "prmt.b32", value, I32(0), I32(0x4140))

    return Word(known)(lanes, table, types.intp), generate


@operation
def store(_: Any, table: Any, row: Any, vector: Any) -> Any:
    known = vector.lanes

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, value = _row(context, builder, known, table, *args[:2]), args[2]
        kind = pointer.type.pointee
        if known.width == 2 and kind.width == 16:
            value = ptx(builder, "prmt.b32", value, I32(0), I32(0x4420))
        builder.store(builder.trunc(value, kind), pointer, align=kind.width // 8)

    return types.none(table, types.intp, vector), generate


@operation
def prefetch(_: Any, lanes: Any, table: Any, row: Any, rows: Any) -> Any:
    """Nothing: other threads run while one waits."""
    return types.none(lanes, table, types.intp, types.intp), lambda *_: None


@operation
def load_descriptor(_: Any, lanes: Any, images: Any, pixel: Any, length: Any) -> Any:
    """Registers of four channels, lane after lane."""
    known = lanes.known
    size = length.known.value * known.bits // 8
    count, part = max(1, size // 4), gcd(size, WIDEST_LOAD)
    descriptor = types.UniTuple(Word(known), known.width * count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, found = builder.mul(args[2], I64(size), flags=["nsw"]), []
        kind = ir.VectorType(I32, 4) if part == WIDEST_LOAD else ir.IntType(8 * part)
        for image in cgutils.unpack_tuple(builder, args[1]):
            start = _at(builder, image, first, kind)
            for n in range(size // part):
                value = builder.load(builder.gep(start, [I32(n)], inbounds=True), align=part)
                if part == WIDEST_LOAD:
                    found += [builder.extract_element(value, I32(k)) for k in range(4)]
                else:
                    found.append(builder.zext(value, I32))
        return context.make_tuple(builder, descriptor, found)

    return descriptor(lanes, images, types.intp, length), generate


def _by_lane(builder: Any, lanes: Lanes, left: Any, right: Any) -> list[list[Any]]:
    both = list(zip(*(cgutils.unpack_tuple(builder, side) for side in (left, right)), strict=True))
    count = len(both) // lanes.width
    return [both[n : n + count] for n in range(0, len(both), count)]


@operation
def l1_distance(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add(total: Any, channels: Any) -> Any:
            return ptx(builder, "vabsdiff4.u32.u32.u32.add", *channels, total)

        lanes = _by_lane(builder, left.dtype.lanes, *args)
        return pack(builder, [reduce(add, lane, I32(0)) for lane in lanes])

    return left.dtype(left, right), generate


@operation
def squared_distance(_: Any, left: Any, right: Any, shift: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        totals, bits = [], builder.and_(args[2], I32(31))
        for channels, *_ in _by_lane(builder, left.dtype.lanes, *args[:2]):
            size = ptx(builder, "vabsdiff4.u32.u32.u32", *channels, I32(0))
            totals.append(builder.lshr(ptx(builder, "dp4a.u32.u32", size, size, I32(0)), bits))
        return pack(builder, totals)

    return left.dtype(left, right, shift), generate


FORMS = {
    "short_range": short_range,
    "workspace": workspace_of(Word),
    **{form.__name__: form for form in (first_lane, member, members, barrier, own)},
    **{form.__name__: form for form in (load, store, prefetch, window, load_descriptor)},
    **{form.__name__: form for form in (l1_distance, squared_distance, words.splat)},
    **{form.__name__: form for form in (words.where_equal, words.fraction_of, words.extremes)},
}
