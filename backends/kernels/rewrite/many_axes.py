"""Keeps the code small for arrays of many short axes, such as the state of a register of qubits.

An index that passes through a reshape is divided once for each axis, and short axes are written out. Unchecked, the
first makes indices that take long to simplify, and the second makes code that doubles with each axis.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tracer.backends.kernels import indexing
from tracer.backends.kernels.rewrite.reductions import memory_order
from tracer.ir import dims
from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules
from tracer.ir.primitives import VIEWS, family

_MANY_AXES, _MOST_RUNS, _MOST_NESTED = 7, 5, 3


def add_rules(rules: Rules) -> None:
    rules.on("transpose")(_transpose_runs)
    rules.on("reshape")(_reshape_at_once)
    rules.on("reshape")(_store_before_joining)
    rules.on(*family("reduction"))(_store_short_reductions)


def _runs(axes: Sequence[int]) -> list[list[int]]:
    """Cuts a permutation where an axis is not the successor of the one before it."""
    groups = itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0])
    return [[axis for _, axis in group] for _, group in groups]


def _transpose_runs(b: Rewriter, node: Node) -> Value | None:
    """Axes that a transpose keeps together move as one."""
    (x,), runs = node.inputs, _runs(node.attrs["axes"])
    if x.ndim < _MANY_AXES or len(runs) == x.ndim or dims.symbols(*x.shape):
        return None
    joined = b.reshape(x, tuple(dims.product(x.shape[axis] for axis in run) for run in sorted(runs)))
    return b.reshape(b.transpose(joined, [sorted(runs).index(run) for run in runs]), node.output.shape)


def _reshape_at_once(b: Rewriter, node: Node) -> Value | None:
    inner = node.inputs[0].made_by("reshape")
    return b.reshape(inner.inputs[0], node.output.shape) if inner and inner.output.ndim >= _MANY_AXES else None


def _store_before_joining(b: Rewriter, node: Node) -> Value | None:
    """Axes that lie in memory in quite another order are copied into their new one before they are joined."""
    (x,) = node.inputs
    if x.ndim < _MANY_AXES or x.ndim - node.output.ndim < _MOST_RUNS or len(_runs(memory_order(x))) <= _MOST_RUNS:
        return None
    return None if x.op == "copy" else b.reshape(b.emit("copy", x), node.output.shape)


def _store_short_reductions(b: Rewriter, node: Node) -> Value | None:
    """Stores the operand of a short reduction if that is made by several short reductions itself."""
    (x,) = node.inputs
    if not _is_short(node) or _nested_in(x) < _MOST_NESTED:
        return None
    return b.emit(node.op, b.emit("copy", x), **node.attrs)


def _is_short(reduction: Node) -> bool:
    axis, *others = reduction.attrs["axes"]
    return not others and indexing.is_short_reduction(reduction.inputs[0].shape[axis])


def _nested_in(value: Value) -> int:
    """How many short reductions in a row make `value`."""
    count = 0
    while (node := value.node) and (node.op in VIEWS or (node.op in family("reduction") and _is_short(node))):
        count, value = count + (node.op not in VIEWS), node.inputs[0]
    return count
