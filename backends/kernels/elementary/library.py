"""Calls to the C library, one lane at a time."""

from __future__ import annotations

from tracer.backends.kernels.llvm import Reg, Type, Variable


def _c_name(name: str, type: Type) -> str:
    return name.replace("arc", "a").replace("power", "pow") + ("f" if type.bits == 32 else "")


def every_lane(name: str, *args: Reg) -> Reg:
    fn, type = args[0].fn, args[0].type
    result = Variable(args[0])
    with fn.loop(0, type.lanes) as lane:
        value = fn.call(_c_name(name, type), Type(type.scalar), *(arg.lane(lane) for arg in args))
        result.set(result.get().with_lane(lane, value))
    return result.get()
