"""One integer per image pair, side by side in a vector: the type that kernels compute with.

Matching is sequential inside a pair, but all pairs take the same steps, so each lane of a vector
holds another pair. A *table* is a C-contiguous array of shape (rows, lanes.width). Sums and
differences saturate. The code is generic LLVM, so the bits do not depend on the instruction set.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    overload,
    register_model,
    typeof_impl,
    unbox,
)
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64


@dataclass(frozen=True)
class Lanes:
    """How many pairs run side by side, in integers of how many bits. Known at compile time."""

    width: int
    bits: int

    @property
    def infinity(self) -> int:
        return 2 ** (self.bits - 1) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"int{self.bits}")

    def table(self, rows: int, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """A table of zeros that starts on a cache line, so that no row straddles two."""
        dtype = np.dtype(dtype or self.dtype)
        size = rows * self.width * dtype.itemsize
        memory = np.zeros(size + CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE
        return memory[start : start + size].view(dtype).reshape(rows, self.width)


@dataclass(frozen=True)
class Constant:
    """An integer that a kernel is compiled for, so that its loops unroll."""

    value: int


class _CompileTime(types.Opaque):
    """The Numba type of a `Lanes` or a `Constant`: the type holds it all, the value nothing."""

    def __init__(self, known: Lanes | Constant) -> None:
        self.known = known
        super().__init__(repr(known))


class _Vector(types.Type):
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes.width}x{lanes.bits}")


def _llvm_type(lanes: Lanes, bits: int | None = None) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits or lanes.bits), lanes.width)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, _llvm_type(vector.lanes))


register_model(_CompileTime)(models.OpaqueModel)
unbox(_CompileTime)(lambda typ, obj, c: NativeValue(c.context.get_dummy_value()))
for _class in (Lanes, Constant):
    typeof_impl.register(_class)(lambda known, _: _CompileTime(known))


@infer_getattr
class _KnownAttributes(AttributeTemplate):
    key = _CompileTime

    def generic_resolve(self, typ: _CompileTime, name: str) -> Any:
        return types.intp if isinstance(getattr(typ.known, name, None), int) else None


@lower_getattr_generic(_CompileTime)
def _known_attribute(context: Any, builder: Any, typ: _CompileTime, _: Any, name: str) -> Any:
    return context.get_constant(types.intp, getattr(typ.known, name))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [kind] * len(vectors)),
        f"llvm.{name}.v{kind.count}i{kind.element.width}",
    )
    return builder.call(function, vectors)


def _indices(values: list[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), values)


def _repeat(kind: ir.VectorType, value: int) -> ir.Constant:
    return ir.Constant(kind, [value] * kind.count)


def _resize(builder: Any, value: Any, kind: Any, have: int, want: int) -> Any:
    if have == want:
        return value
    return builder.zext(value, kind) if have < want else builder.trunc(value, kind)


def _pointer(context: Any, builder: Any, typ: Any, array: Any, element: Any, width: int) -> Any:
    """A pointer to `width` elements of `array`, from the flat index `element` on."""
    data = context.make_array(typ)(context, builder, array).data
    kind = ir.VectorType(ir.IntType(typ.dtype.bitwidth), width)
    return builder.bitcast(builder.gep(data, [element], inbounds=True), kind.as_pointer())


def _row(context: Any, builder: Any, typ: Any, table: Any, row: Any, width: int, on: int) -> Any:
    first = builder.mul(builder.add(row, row.type(on)), row.type(width))
    return _pointer(context, builder, typ, table, first, width)


def _intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    # Callers leave out the typing context, which the definition's signature would demand.
    return intrinsic(function)


@_intrinsic
def load(_: Any, lanes: Any, table: Any, row: Any) -> Any:
    """A row of a table. A narrower table is unsigned, and is widened."""
    known = lanes.known

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _row(context, builder, table, args[1], args[2], known.width, 0)
        value = builder.load(pointer, align=1)
        return _resize(builder, value, _llvm_type(known), table.dtype.bitwidth, known.bits)

    return _Vector(known)(lanes, table, types.intp), generate


@_intrinsic
def store(_: Any, table: Any, row: Any, vector: Any) -> Any:
    """Write a row of a table. A narrower table takes the low bits."""
    known, bits = vector.lanes, table.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _resize(builder, args[2], _llvm_type(known, bits), known.bits, bits)
        builder.store(
            value, _row(context, builder, table, args[0], args[1], known.width, 0), align=1
        )

    return types.none(table, types.intp, vector), generate


@_intrinsic
def prefetch(_: Any, lanes: Any, table: Any, row: Any) -> Any:
    """Start fetching a row into the cache. A row outside the table does no harm."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if lanes.known.width * table.dtype.bitwidth < 8 * CACHE_LINE:
            return  # narrow rows share their lines, and the processor keeps up by itself
        data = context.make_array(table)(context, builder, args[1]).data
        first = builder.mul(args[2], args[2].type(lanes.known.width))
        address = builder.bitcast(builder.gep(data, [first]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # to read; second-level cache; data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.none(lanes, table, types.intp), generate


@_intrinsic
def splat(_: Any, lanes: Any, number: Any) -> Any:
    """The same number in every lane."""
    known = lanes.known

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _llvm_type(known)
        element = builder.trunc(args[1], kind.element)
        first = builder.insert_element(kind(ir.Undefined), element, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _indices([0] * known.width))

    return _Vector(known)(lanes, types.int64), generate


@_intrinsic
def where_equal(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left == right else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed("==", *args[:2]), *args[2:])

    return then(left, right, then, otherwise), generate


@_intrinsic
def fraction_of(_: Any, vector: Any, fraction: Any) -> Any:
    """`vector * fraction // 2**bits`, with both taken as unsigned."""
    known = vector.lanes
    wide = _llvm_type(known, 2 * known.bits)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(*(builder.zext(arg, wide) for arg in args))
        return builder.trunc(builder.lshr(product, _repeat(wide, known.bits)), _llvm_type(known))

    return vector(vector, fraction), generate


@_intrinsic
def extremes(_: Any, vector: Any) -> Any:
    """The least and the greatest of the lanes."""
    result = types.UniTuple(types.intp, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, ends = args[0].type, []
        for name in ("smin", "smax"):
            function = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(kind.element, [kind]),
                f"llvm.vector.reduce.{name}.v{kind.count}i{kind.element.width}",
            )
            ends.append(builder.sext(builder.call(function, args), cgutils.intp_t))
        return context.make_tuple(builder, result, ends)

    return result(vector), generate


def _define(symbol: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    @_intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda context, builder, signature, args: emit(builder, *args)

    @overload(symbol, strict=False)
    def on_vectors(left: Any, right: Any) -> Any:
        if isinstance(left, _Vector) and left == right:
            return lambda left, right: operation(left, right)
        return None


for _symbol in (operator.add, operator.iadd):
    _define(_symbol, lambda builder, a, b: _call(builder, "sadd.sat", a, b))
_define(operator.sub, lambda builder, a, b: _call(builder, "ssub.sat", a, b))
_define(max, lambda builder, a, b: _call(builder, "smax", a, b))
_define(operator.and_, lambda builder, a, b: builder.and_(a, b))
_define(operator.mul, lambda builder, a, b: builder.mul(a, b))  # the caller rules out overflow
_define(min, lambda builder, a, b: _call(builder, "smin", a, b))
# For non-negative values. LLVM turns a constant divisor into a multiplication.
_define(operator.floordiv, lambda builder, a, b: builder.udiv(a, b))


@_intrinsic
def load_descriptor(_: Any, lanes: Any, table: Any, pixel: Any, words: Any) -> Any:
    """Each lane's descriptor of one pixel, held in registers."""
    known, count = lanes.known, words.known.value
    descriptor = types.UniTuple(_Vector(known), count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.mul(args[2], args[2].type(count))
        rows = (_row(context, builder, table, args[1], first, known.width, n) for n in range(count))
        return context.make_tuple(builder, descriptor, [builder.load(r, align=1) for r in rows])

    return descriptor(lanes, table, types.intp, words), generate


@_intrinsic
def l1_distance(_: Any, left: Any, right: Any) -> Any:
    """The L1 distance between descriptors, in the low byte of each lane.

    |a - b| = a + b - 2 min(a, b) costs two byte operations for each word of channels. Bytes may
    wrap around on the way: the result is exact modulo 256, and so exact when it is at most 255.
    """
    known = left.dtype.lanes
    as_bytes = ir.VectorType(ir.IntType(8), known.width * known.bits // 8)
    kind = _llvm_type(known)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (*a, sum_a), (*b, sum_b) = (cgutils.unpack_tuple(builder, arg) for arg in args)
        shared = _repeat(as_bytes, 0)
        for words in zip(a, b, strict=True):
            channels = (builder.bitcast(word, as_bytes) for word in words)
            shared = builder.add(shared, _call(builder, "smin", *channels))
        folded = shared = builder.bitcast(shared, kind)
        for shift in range(8, known.bits, 8):
            folded = builder.add(folded, builder.lshr(shared, _repeat(kind, shift)))
        return builder.sub(builder.add(sum_a, sum_b), builder.add(folded, folded))

    return left.dtype(left, right), generate


@_intrinsic
def squared_distance(_: Any, left: Any, right: Any, shift: Any) -> Any:
    """The squared distance between descriptors of one channel a word, shifted right."""
    kind = _llvm_type(left.dtype.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = _repeat(kind, 0)
        for a, b in zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[:2]), strict=True):
            difference = builder.sub(a, b)
            total = builder.add(total, builder.mul(difference, difference))
        return builder.lshr(total, args[2])

    return left.dtype(left, right, shift), generate


@_intrinsic
def interleave_block(
    _: Any, lanes: Any, table: Any, row: Any, source: Any, starts: Any, offset: Any
) -> Any:
    """`table[row + n, lane] = source[starts[lane] + offset + n]`, for n below the width."""
    width = lanes.known.width
    zipped = [index for n in range(width) for index in (n, width + n)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offsets = context.make_array(starts)(context, builder, args[4]).data
        rows = []
        for lane in range(width):
            start = builder.add(builder.load(cgutils.gep(builder, offsets, lane)), args[5])
            pointer = _pointer(context, builder, source, args[3], start, width)
            rows.append(builder.load(pointer, align=1))
        for _ in range(width.bit_length() - 1):  # log2(width) perfect shuffles transpose a square
            rows = [
                builder.shuffle_vector(upper, lower, _indices(half))
                for upper, lower in zip(rows[: width // 2], rows[width // 2 :], strict=True)
                for half in (zipped[:width], zipped[width:])
            ]
        for n, vector in enumerate(rows):
            builder.store(
                vector, _row(context, builder, table, args[1], args[2], width, n), align=1
            )

    return types.none(lanes, table, types.intp, source, starts, types.intp), generate
