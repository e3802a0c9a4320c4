"""Vectorised elementary functions of `float` and `double` registers, within 4 ULP over their whole domain.

A lane's result depends on neither the other lanes nor their number. docs/accuracy.md has the measured errors. These
files may import the builder, and nothing that knows of graphs.
"""

from __future__ import annotations

from collections import Counter

from tracer.backends.kernels.costs import ELEMENTARY
from tracer.backends.kernels.llvm.builder import Module, Reg
from tracer.backends.kernels.llvm.elementary import (
    exponential,
    inverse_trigonometric,
    logarithm,
    powers,
    roots,
    trigonometric,
)
from tracer.backends.kernels.llvm.elementary.powers import power_by_constant

__all__ = ["apply", "inline_rare_calls", "power_by_constant"]

_FAMILIES = exponential, logarithm, trigonometric, inverse_trigonometric, roots, powers
# Each function is built by the one of its name in its family's file.
_BUILDERS = {name: vars(family)[name] for family in _FAMILIES for name in ELEMENTARY if name in vars(family)}
_MOST_INLINED_CALLS = 2


def apply(name: str, *args: Reg) -> Reg:
    """NumPy's function `name` of registers of one type, as a call to a function defined once per module."""
    caller, type = args[0].fn, args[0].type
    symbol = f"elementary.{name}.{type.mangled}"
    if symbol not in caller.module.functions:
        fn = caller.module.define(symbol, type, [type] * len(args))
        fn.returns(_BUILDERS[name](*fn.args))
    return caller.call(caller.module.functions[symbol], type, *args)


def inline_rare_calls(module: Module) -> None:
    """Has LLVM inline each elementary function that is called in few places. More copies would cost compile time."""
    calls = Counter(callee for fn in module.functions.values() for callee in fn.callees)
    for callee, count in calls.items():
        if count <= _MOST_INLINED_CALLS and callee.name.startswith("elementary."):
            callee.attributes += " alwaysinline"
