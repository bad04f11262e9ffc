"""Lanes on a GPU: a thread holds one in a 32-bit register, or two of 16 bits."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cuda.datamodel import models
from numba.cuda.extending import register_model

from dfm.solvers.simd.lanes import CompileTime, Lanes, define_operators, operation

I16, I32 = ir.IntType(16), ir.IntType(32)


class Word(types.Type):
    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        super().__init__(f"Word{lanes.width}x{lanes.bits}")


@register_model(Word)
class _WordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, word: Word) -> None:
        super().__init__(manager, word, I32)


register_model(CompileTime)(models.OpaqueModel)


def ptx(builder: Any, instruction: str, *words: Any) -> Any:
    """One instruction from 32-bit registers to another."""
    operands = ", ".join(f"${n}" for n in range(len(words) + 1))
    kind = ir.FunctionType(I32, [I32] * len(words))
    result = builder.asm(kind, f"{instruction} {operands};", "=r" + ",r" * len(words), words, False)
    result.attributes.add("readnone")
    return result


def unpack(builder: Any, lanes: Lanes, word: Any) -> list[Any]:
    if lanes.width == 1:
        return [word]
    return [builder.sext(builder.trunc(word, I16), I32), builder.ashr(word, I32(16))]


def pack(builder: Any, values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else ptx(builder, "prmt.b32", *values, I32(0x5410))


def each_lane(builder: Any, lanes: Lanes, compute: Callable[..., Any], *words: Any) -> Any:
    operands = zip(*(unpack(builder, lanes, word) for word in words), strict=True)
    return pack(builder, [compute(*lane) for lane in operands])


def _paired(name: str) -> Callable[..., Any]:
    """An operation that has an instruction for two lanes, from compute capability 9.0 on."""

    def emit(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
        return ptx(builder, f"{name}.s16x2" if lanes.width == 2 else f"{name}.s32", a, b)

    return emit


def _subtract(builder: Any, lanes: Lanes, a: Any, b: Any) -> Any:
    if lanes.width == 1:
        return builder.sub(a, b)
    return builder.not_(ptx(builder, "add.s16x2", builder.not_(a), b))


define_operators(
    Word,
    {
        operator.add: _paired("add"),
        operator.sub: _subtract,
        operator.mul: lambda builder, lanes, a, b: each_lane(builder, lanes, builder.mul, a, b),
        operator.floordiv: lambda builder, lanes, a, b: each_lane(
            builder, lanes, builder.udiv, a, b
        ),
        operator.and_: lambda builder, _, a, b: builder.and_(a, b),
        operator.lshift: lambda builder, lanes, a, b: each_lane(builder, lanes, builder.shl, a, b),
        operator.rshift: lambda builder, lanes, a, b: each_lane(builder, lanes, builder.ashr, a, b),
        min: _paired("min"),
        max: _paired("max"),
    },
    "cuda",
)


@operation
def splat(_: Any, lanes: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.trunc(args[1], I32)
        if lanes.known.width == 1:
            return value
        return builder.mul(builder.and_(value, I32(0xFFFF)), I32(0x10001))

    return Word(lanes.known)(lanes, types.int64), generate


@operation
def where_equal(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if left.lanes.width == 1:
            return builder.select(builder.icmp_signed("==", *args[:2]), *args[2:])
        unequal = ptx(builder, "min.u16x2", builder.xor(*args[:2]), I32(0x10001))
        mask = builder.mul(unequal, I32(0xFFFF))
        return builder.xor(args[2], builder.and_(builder.xor(*args[2:]), mask))

    return then(left, right, then, otherwise), generate


@operation
def fraction_of(_: Any, vector: Any, fraction: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def compute(*both: Any) -> Any:
            product = builder.mul(*(builder.and_(value, I32(0xFFFF)) for value in both))
            return builder.lshr(product, I32(16))

        return each_lane(builder, vector.lanes, compute, *args)

    return vector(vector, fraction), generate


@operation
def extremes(_: Any, vector: Any) -> Any:
    result = types.UniTuple(types.intp, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = unpack(builder, vector.lanes, args[0])
        ends = (ptx(builder, name, values[0], values[-1]) for name in ("min.s32", "max.s32"))
        return context.make_tuple(builder, result, [builder.sext(n, cgutils.intp_t) for n in ends])

    return result(vector), generate
