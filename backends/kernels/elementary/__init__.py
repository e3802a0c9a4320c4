"""Vectorised elementary functions of `float` and `double` registers."""

from __future__ import annotations

from tracer.backends.kernels.elementary import library
from tracer.backends.kernels.llvm import Reg

NAMES = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan"}
    | {"arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "cbrt", "hypot", "power"}
)


def apply(name: str, *args: Reg) -> Reg:
    """NumPy's function `name` of registers of one type, as a call to a function defined once per module."""
    caller, type = args[0].fn, args[0].type
    symbol = f"elementary.{name}.{type.mangled}"
    if symbol not in caller.module.functions:
        fn = caller.module.define(symbol, type, [type] * len(args))
        fn.returns(library.every_lane(name, *fn.args))
    return caller.call(caller.module.functions[symbol], type, *args)


def power_by_constant(x: Reg, exponent: float) -> Reg | None:
    return x * x if exponent == 2 else None
