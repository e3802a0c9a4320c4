"""Work done one lane at a time: rare arguments, and calls to the C library."""

from __future__ import annotations

from collections.abc import Callable

from tracer.backends.kernels.llvm.builder import Reg, Variable, unless_rare


def c_library(name: str, *scalars: Reg) -> Reg:
    type = scalars[0].type
    return scalars[0].fn.call(name + ("f" if type.bits == 32 else ""), type, *scalars)


def each(function: Callable[..., Reg], *args: Reg) -> Reg:
    """`function` of scalars, applied to every lane in a loop."""
    result = Variable(args[0])
    with args[0].fn.loop(0, args[0].type.lanes) as lane:
        value = function(*(arg.lane(lane) for arg in args))
        result.set(result.get().with_lane(lane, value))
    return result.get()


def beyond(limit: float, x: Reg, fast: Reg, slow: Callable[[Reg], Reg]) -> Reg:
    """`fast`, except that the rare lanes with |x| > limit take the scalar function `slow`, out of line."""

    def patch(argument: Reg, ordinary: Reg) -> Reg:
        value = Variable(ordinary)
        with helper.when(abs(argument) > limit):
            value.set(slow(argument))
        return value.get()

    fn, type = x.fn, x.type
    helper = fn.module.define(f"rare.{fn.name}", type, [type, type])
    helper.attributes += " noinline cold"
    helper.returns(each(patch, *helper.args))

    return unless_rare(abs(x) > limit, fast, lambda: fn.call(helper, type, x, fast))
