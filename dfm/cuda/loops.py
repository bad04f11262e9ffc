"""`range` for a GPU: a 32-bit counter, in a loop that NVVM can unroll. Numba's own is neither."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.datamodel import models
from numba.cuda.extending import lower_builtin, register_model, type_callable

from dfm.cuda.words import I32


class _Range(types.SimpleIterableType):
    def __init__(self) -> None:
        super().__init__("Range32", _Counter())


class _Counter(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Counter32", types.intp)


@register_model(_Range)
@register_model(_Counter)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        first = types.int32 if isinstance(kind, _Range) else types.EphemeralPointer(types.int32)
        parts = [("next", first), ("stop", types.int32), ("step", types.int32)]
        super().__init__(manager, kind, parts)


def short_range(*bounds: int) -> range:
    return range(*bounds)


@type_callable(short_range)
def _type_range(_: Any) -> Any:
    return lambda first, second=None, third=None: _Range()


@lower_builtin(short_range, types.VarArg(types.Integer))
def _make_range(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    typed = zip(args, signature.args, strict=True)
    bounds = [context.cast(builder, value, kind, types.int32) for value, kind in typed]
    if len(bounds) == 1:
        bounds.insert(0, I32(0))
    if len(bounds) == 2:
        bounds.append(I32(1))
    made = context.make_helper(builder, signature.return_type)
    made.next, made.stop, made.step = bounds
    return made._getvalue()


@lower_builtin("getiter", _Range)
def _begin(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bounds = context.make_helper(builder, signature.args[0], args[0])
    counter = context.make_helper(builder, signature.return_type)
    counter.next = cgutils.alloca_once_value(builder, bounds.next)
    counter.stop, counter.step = bounds.stop, bounds.step
    return counter._getvalue()


@lower_builtin("iternext", _Counter)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    counter = context.make_helper(builder, signature.args[0], args[0])
    value, rising = builder.load(counter.next), builder.icmp_signed(">", counter.step, I32(0))
    below, above = (builder.icmp_signed(order, value, counter.stop) for order in "<>")
    result.set_valid(builder.select(rising, below, above))
    result.yield_(builder.sext(value, cgutils.intp_t))
    builder.store(builder.add(value, counter.step, flags=["nsw"]), counter.next)
