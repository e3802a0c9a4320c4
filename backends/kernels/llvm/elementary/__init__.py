"""Vectorised elementary functions of `float` and `double` registers, within 4 ULP over their whole domain.

A lane's result depends on neither the other lanes nor their number. docs/accuracy.md has the measured errors.
"""

from __future__ import annotations

from collections.abc import Callable

from tracer.backends.kernels.llvm.builder import Reg
from tracer.backends.kernels.llvm.elementary import (
    exponential,
    inverse_trigonometric,
    logarithm,
    powers,
    roots,
    trigonometric,
)
from tracer.backends.kernels.llvm.elementary.powers import power_by_constant

__all__ = ["NAMES", "apply", "power_by_constant"]

_BUILDERS: dict[str, Callable[..., Reg]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "arcsinh": logarithm.arcsinh,
    "arccosh": logarithm.arccosh,
    "arctanh": logarithm.arctanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": inverse_trigonometric.arcsin,
    "arccos": inverse_trigonometric.arccos,
    "arctan": inverse_trigonometric.arctan,
    "arctan2": inverse_trigonometric.arctan2,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
    "power": powers.power,
}

NAMES = frozenset(_BUILDERS)


def apply(name: str, *args: Reg) -> Reg:
    """NumPy's function `name` of registers of one type, as a call to a function defined once per module."""
    caller, type = args[0].fn, args[0].type
    symbol = f"elementary.{name}.{type.mangled}"
    if symbol not in caller.module.functions:
        fn = caller.module.define(symbol, type, [type] * len(args))
        fn.returns(_BUILDERS[name](*fn.args))
    return caller.call(caller.module.functions[symbol], type, *args)
