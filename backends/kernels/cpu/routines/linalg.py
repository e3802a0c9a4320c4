"""Factorizations by the loops of NumPy's own generalized ufuncs, so the results are NumPy's to the bit.

A loop tells of a failure by filling its results with NaNs. So wherever an operand or a result is not finite, the node
runs through Python, which knows what to raise.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.python_calls import stop_if_python_raised
from tracer.backends.kernels.cpu.routines import entries
from tracer.backends.kernels.cpu.tasks import let_threads_rest
from tracer.backends.kernels.llvm.builder import BOOL, DOUBLE, I64, PTR, VOID, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.memory import Place
from tracer.backends.kernels.schedule.program import GeneratedRoutine
from tracer.backends.kernels.schedule.terms import Buffer
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64, Node

_CHOLESKY = {"lower": "cholesky_lo", "upper": "cholesky_up"}
_LANES = 8


class _Layout(NamedTuple):
    """What a loop takes: the number of matrices and the size of each named axis, and the strides in bytes."""

    sizes: list[Dim]
    strides: list[Dim]


@dataclass(eq=False)
class Factorization(GeneratedRoutine):
    """The operands are those of the gufunc. One more may follow, which is set to true."""

    gufunc: str = field(kw_only=True)
    arity: int = field(kw_only=True)
    layout: _Layout = field(kw_only=True)


def plan(node: Node, operands: list[Buffer]) -> Factorization | None:
    own = node.op if node.op in ("solve", "det", "slogdet") else _CHOLESKY.get(node.attrs.get("triangle", ""))
    name = own or node.attrs.get("gufunc")
    if not name or not (ufunc := entries.gufunc(name)) or not entries.find(f"linalg.{name}"):
        return None
    axes = [re.findall(r"\w+", part) for part in re.findall(r"\((.*?)\)", ufunc.signature or "")]
    layout = _layout(axes, operands[: len(axes)]) if 0 <= len(operands) - len(axes) <= bool(own) else None
    return layout and Factorization(node, operands, gufunc=name, arity=len(axes), layout=layout)


def _layout(axes: list[list[str]], arrays: list[Buffer]) -> _Layout | None:
    """None unless the sizes agree, and each array has one matrix for all or one for each."""
    named: dict[str, Dim] = {}
    batch, outer, inner = arrays[-1].shape[: len(arrays[-1].shape) - len(axes[-1])], list[Dim](), list[Dim]()
    for names, x in zip(axes, arrays):
        split = len(x.shape) - len(names)
        leading, core = x.shape[:split], x.shape[split:]
        is_shared = dims.product(leading) == 1
        if split < 0 or not (is_shared or leading == batch):
            return None
        if any(named.setdefault(name, size) != size for name, size in zip(names, core)):
            return None
        outer.append(0 if is_shared else dims.product(core) * x.dtype.itemsize)
        inner += [stride * x.dtype.itemsize for stride in x.strides[split:]]
    return _Layout([dims.product(batch), *named.values()], outer + inner)


def work(factorization: Factorization, sizes: Sizes) -> float:
    x = factorization.node.inputs[0]
    return sizes(x.size * x.shape[-1])


def compute(factorization: Factorization, frame: Frame, needed: set[str]) -> Reg:
    """Returns a flag that is set if Python has to do it after all."""
    fn, count = frame.fn, len(factorization.node.inputs)
    arrays, flags = factorization.operands[: factorization.arity], factorization.operands[factorization.arity :]
    sizes, strides = ([*map(frame.integer, part)] for part in factorization.layout)

    def is_finite(x: Buffer) -> Reg:
        return fn.call(_all_finite(fn.module), BOOL, frame.pointer(x), frame.integer(x.size))

    is_done = Variable(fn.constant(1, BOOL))
    for condition in [*(size > 0 for size in sizes), *map(is_finite, arrays[:count])]:
        is_done.set(is_done.get() & condition)
    with fn.when(is_done.get()):
        # A loop that cannot get memory writes nothing.
        Place(frame.pointer(first := arrays[count]), FLOAT64).store(fn.constant(math.nan, DOUBLE))
        # LAPACK has threads of its own.
        let_threads_rest(frame.services)
        function, data = entries.load(fn, f"linalg.{factorization.gufunc}", needed)
        fn.call(function, VOID, *map(frame.words, ([*map(frame.pointer, arrays)], sizes, strides)), data)
        is_done.set(is_finite(first))
        with fn.when(~is_done.get(), rarely=True):
            stop_if_python_raised(frame)
    for flag in flags:
        Place(frame.pointer(flag), flag.dtype).store(fn.constant(1, BOOL))
    return ~is_done.get()


def _all_finite(module: Module) -> Function:
    """`all_finite(address, count)`, of float64."""
    if "all_finite" not in module.functions:
        fn = module.define("all_finite", BOOL, [PTR, I64])
        (data, count), is_found = fn.args, Variable(fn.constant(0, BOOL))
        for first, end, lanes in ((0, count & -_LANES, _LANES), (count & -_LANES, count, 1)):
            with fn.loop(first, end, lanes) as position:
                x = data.at(position, "double").load(Type("double", lanes))
                is_found.set(is_found.get() | (~(abs(x) < math.inf)).any())
        fn.returns(~is_found.get())
    return module.functions["all_finite"]
