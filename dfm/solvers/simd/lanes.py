"""One integer per image pair, side by side in a vector: the type that kernels compute with.

Matching is sequential inside a pair, but all pairs take the same steps, so each lane of a vector
holds another pair. A *table* is a C-contiguous array of shape (rows, lanes.width). Callers rule out
overflow. The code is generic LLVM, so the bits do not depend on the instruction set.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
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
from numpy.typing import NDArray

from dfm.jit import CACHE_LINE

LaneTable = NDArray[Any]


@dataclass(frozen=True)
class Lanes:
    """How many pairs a thread runs side by side, in how many bits. Known at compile time."""

    width: int
    bits: int
    threaded: bool = False  # many threads share the work of these pairs, as on a GPU
    in_strips: bool = False  # the lanes hold parts of one pair, and not a pair each

    @property
    def infinity(self) -> int:
        return 2 ** (self.bits - 1) - 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"int{self.bits}")


@dataclass(frozen=True)
class Constant:
    """An integer that a kernel is compiled for, so that its loops unroll."""

    value: int


class CompileTime(types.Opaque):
    """The Numba type of a `Lanes` or a `Constant`: the type holds it all, the value nothing."""

    def __init__(self, known: Lanes | Constant) -> None:
        self.known = known
        super().__init__(repr(known))


class Vector(types.Type):
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes.width}x{lanes.bits}")


def llvm_type(lanes: Lanes, bits: int | None = None) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits or lanes.bits), lanes.width)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, llvm_type(vector.lanes))


_type_of = cache(CompileTime)  # making it takes longer than a small kernel
register_model(CompileTime)(models.OpaqueModel)
unbox(CompileTime)(lambda typ, obj, c: NativeValue(c.context.get_dummy_value()))
for _class in (Lanes, Constant):
    typeof_impl.register(_class)(lambda known, _: _type_of(known))


@infer_getattr
class _KnownAttributes(AttributeTemplate):
    key = CompileTime

    def generic_resolve(self, typ: CompileTime, name: str) -> Any:
        return types.intp if isinstance(getattr(typ.known, name, None), int) else None


@lower_getattr_generic(CompileTime)
def _known_attribute(context: Any, builder: Any, typ: CompileTime, _: Any, name: str) -> Any:
    return context.get_constant(types.intp, int(getattr(typ.known, name)))


def operation(function: Callable[..., Any]) -> Callable[..., Any]:
    # Callers leave out the typing context, which the definition's signature would demand.
    return intrinsic(prefer_literal=True)(function)


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind, [kind] * len(vectors)),
        f"llvm.{name}.v{kind.count}i{kind.element.width}",
    )
    return builder.call(function, vectors)


def reduce_llvm(builder: Any, name: str, vector: Any) -> Any:
    kind = vector.type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(kind.element, [kind]),
        f"llvm.vector.reduce.{name}.v{kind.count}i{kind.element.width}",
    )
    return builder.call(function, [vector])


def shuffle(builder: Any, left: Any, right: Any, indices: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), indices)
    return builder.shuffle_vector(left, right, mask)


def repeat(kind: ir.VectorType, value: int) -> ir.Constant:
    return ir.Constant(kind, [value] * kind.count)


def _resize(builder: Any, value: Any, kind: Any) -> Any:
    have, want = value.type.element.width, kind.element.width
    if have == want:
        return value
    return builder.zext(value, kind) if have < want else builder.trunc(value, kind)


def elements_at(context: Any, builder: Any, typ: Any, array: Any, first: Any, count: int) -> Any:
    """A pointer to `count` elements of `array`, from the flat index `first` on."""
    data = context.make_array(typ)(context, builder, array).data
    kind = ir.VectorType(ir.IntType(typ.dtype.bitwidth), count)
    return builder.bitcast(builder.gep(data, [first], inbounds=True), kind.as_pointer())


def row_at(context: Any, builder: Any, typ: Any, table: Any, row: Any, width: int) -> Any:
    if isinstance(typ, types.CPointer):  # a local table
        return builder.gep(table, [row], inbounds=True)
    return elements_at(context, builder, typ, table, builder.mul(row, row.type(width)), width)


@operation
def load(_: Any, lanes: Any, table: Any, row: Any) -> Any:
    """A row of a table. A narrower table is unsigned, and is widened."""
    known = lanes.known

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(
            row_at(context, builder, table, args[1], args[2], known.width), align=1
        )
        return _resize(builder, value, llvm_type(known))

    return Vector(known)(lanes, table, types.intp), generate


@operation
def store(_: Any, table: Any, row: Any, vector: Any) -> Any:
    """Write a row of a table. A narrower table takes the low bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = row_at(context, builder, table, args[0], args[1], vector.lanes.width)
        builder.store(_resize(builder, args[2], pointer.type.pointee), pointer, align=1)

    return types.none(table, types.intp, vector), generate


@operation
def prefetch(_: Any, lanes: Any, table: Any, row: Any, rows: Any) -> Any:
    """Start fetching some rows into the cache. A row outside the table does no harm."""
    width = lanes.known.width
    together = max(1, 8 * CACHE_LINE // (width * table.dtype.bitwidth))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if together > 2:
            return  # narrow rows share their lines, and the processor keeps up by itself
        data, index = context.make_array(table)(context, builder, args[1]).data, args[2].type
        flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # to read; second-level cache; data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, index(0), args[3], index(together)) as (n, _):
            address = builder.gep(data, [builder.mul(builder.add(args[2], n), index(width))])
            builder.call(fetch, [builder.bitcast(address, cgutils.voidptr_t), *flags])

    return types.none(lanes, table, types.intp, types.intp), generate


@operation
def splat(_: Any, lanes: Any, number: Any) -> Any:
    """The same number in every lane."""
    known = lanes.known

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = llvm_type(known)
        element = builder.trunc(args[1], kind.element)
        first = builder.insert_element(kind(ir.Undefined), element, ir.IntType(32)(0))
        return shuffle(builder, first, first, [0] * known.width)

    return Vector(known)(lanes, types.int64), generate


@operation
def where_equal(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left == right else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed("==", *args[:2]), *args[2:])

    return then(left, right, then, otherwise), generate


@operation
def fraction_of(_: Any, vector: Any, fraction: Any) -> Any:
    """`vector * fraction // 2**16`, for 16-bit lanes, with both taken as unsigned."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, scale = args[0].type, cgutils.int32_t(16)
        function = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(kind, [kind, kind, scale.type]),
            f"llvm.umul.fix.v{kind.count}i16",
        )
        return builder.call(function, [*args, scale])

    return vector(vector, fraction), generate


@operation
def extremes(_: Any, vector: Any) -> Any:
    """The least and the greatest of the lanes."""
    result = types.UniTuple(types.intp, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = (reduce_llvm(builder, name, args[0]) for name in ("smin", "smax"))
        return context.make_tuple(builder, result, [builder.sext(n, cgutils.intp_t) for n in ends])

    return result(vector), generate


def define_operators(kind: type, emitters: dict[Any, Callable[..., Any]], target: str) -> None:
    """Each emitter takes a builder, the lanes and two operands of the Numba type `kind`."""

    def define(symbol: Any, emit: Callable[..., Any]) -> None:
        @operation
        def apply(_: Any, left: Any, right: Any) -> Any:
            return left(left, right), lambda _, builder, __, args: emit(builder, left.lanes, *args)

        @overload(symbol, strict=False, target=target)
        def on_vectors(left: Any, right: Any) -> Any:
            if isinstance(left, kind) and left == right:
                return lambda left, right: apply(left, right)
            return None

    in_place = {operator.iadd: emitters[operator.add], operator.isub: emitters[operator.sub]}
    for symbol, emit in (emitters | in_place).items():
        define(symbol, emit)


define_operators(
    Vector,
    {
        operator.add: lambda builder, _, a, b: builder.add(a, b),
        operator.sub: lambda builder, _, a, b: builder.sub(a, b),
        operator.mul: lambda builder, _, a, b: builder.mul(a, b),
        # For non-negative values. Told so, LLVM makes a constant divisor one multiplication.
        operator.floordiv: lambda builder, lanes, a, b: builder.udiv(
            builder.and_(a, repeat(a.type, lanes.infinity)), b
        ),
        operator.and_: lambda builder, _, a, b: builder.and_(a, b),
        operator.lshift: lambda builder, _, a, b: builder.shl(a, b),
        operator.rshift: lambda builder, _, a, b: builder.ashr(a, b),
        min: lambda builder, _, a, b: call_llvm(builder, "smin", a, b),
        max: lambda builder, _, a, b: call_llvm(builder, "smax", a, b),
    },
    "cpu",
)
