"""The steps of a transform that reach into the trace. Each has a plain form, and the form that a trace takes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.control.branches import undone
from tracer.control.state import Snapshot
from tracer.ir.graph import Graph, TensorType, Value
from tracer.ir.transforms import NoGradient, backpropagate, batch
from tracer.numpy_api.operands import like, matching, tensor
from tracer.tracing import sizes
from tracer.tracing.dispatch import implements
from tracer.tracing.trace import Trace, Unsupported, current
from tracer.tracing.values import TracedArray, TracedNumber, TracedScalar, new_array, result


class Recorded:
    """The base of the arrays of `tracer.autograd`, on which the plain forms of these steps have work to do."""

    def asnumpy(self) -> Any:
        raise NotImplementedError

    def _frozen(self) -> Recorded:
        raise NotImplementedError

    @staticmethod
    def _with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Any]], list[Any]]) -> Any:
        raise NotImplementedError


def _like(original: Any, value: Value) -> Any:
    """A stand-in for `value` of the same kind as `original`."""
    if isinstance(original, TracedArray):
        return new_array(value, like(original))
    return (
        TracedNumber(value)
        if isinstance(original, TracedNumber) or type(original) in (float, complex)
        else result(value)
    )


def _require_inexact(leaves: Sequence[Any]) -> None:
    for leaf in leaves:
        if (dtype := (tensor(leaf) if hasattr(leaf, "python_type") else np.asarray(leaf)).dtype).kind not in "fc":
            raise TypeError(f"a gradient is taken with respect to floats, not {dtype}")


@dataclass(eq=False)
class Watch:
    """Copies of some arrays, and the graph in which all that follows from them is traced."""

    graph: Graph | None
    sources: list[Any]


def watch(leaves: list[Any]) -> tuple[Watch, list[Any]]:
    _require_inexact(leaves)
    return Watch(None, leaves), [np.copy(x) if isinstance(x, np.ndarray) else x for x in leaves]


@implements(watch, always=True)
def _watch(leaves: list[Any]) -> tuple[Watch, list[Any]]:
    _require_inexact(leaves)
    trace = current()
    # Even a constant has to count as unknown, or what Python computes from it would be lost to the gradient.
    sources = [trace.vary(trace.emit("copy", tensor(x).value)) for x in leaves]
    return Watch(trace.graph, sources), [*map(_like, leaves, sources)]


def _require_fit(values: Sequence[Any], seeds: Sequence[Any]) -> None:
    for value, seed in zip(values, seeds):
        if np.shape(value) != np.shape(seed):
            raise ValueError(f"a value of shape {np.shape(value)} is paired with one of shape {np.shape(seed)}")


def pull_back(watched: Watch, results: list[Any], seeds: list[Any]) -> list[Any]:
    """Plain Python gets here only after a trace has failed, to raise its own error if it has one.

    If not, the trace's error is raised, so what this gives is never seen.
    """
    _require_fit(results, seeds)
    return watched.sources


def _paired(seed: Any, value: Value) -> Value:
    given, error = tensor(seed, value.dtype).value, ValueError("a value is paired with one of another shape")
    if given.ndim != value.ndim:
        raise error
    return matching(given, value.shape, error)


@implements(pull_back, always=True)
def _pull_back(watched: Watch, results: list[Any], seeds: list[Any]) -> list[Any]:
    values = [tensor(y).value for y in results]
    if not watched.sources:
        return []
    assert watched.graph
    pairs = [(y, _paired(seed, y)) for y, seed in zip(values, seeds) if y.dtype.kind in "fc"]
    return [*map(result, cotangents(watched.graph, pairs, watched.sources))]


def cotangents(graph: Graph, seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]) -> list[Value]:
    """Traces the way back over `graph`, as far as the node that made the first source."""
    trace, first = current(), sources[0].node
    assert first
    try:
        return backpropagate(trace, graph, graph.nodes[graph.nodes.index(first) :], seeds, sources, trace.symbol)
    except NoGradient as problem:
        raise Unsupported(str(problem), problem.source) from None


def frozen(results: list[Any]) -> list[Any]:
    return [y._frozen() if isinstance(y, Recorded) else y for y in results]


@implements(frozen, always=True)
def _frozen(results: list[Any]) -> list[Any]:
    """Arrays as they are now, whatever is written to them later."""
    return [new_array(y.value) if isinstance(y, TracedArray) else y for y in results]


def without_gradient(x: Any) -> Any:
    if isinstance(x, Recorded):
        return x.asnumpy()
    return np.copy(x) if isinstance(x, np.ndarray) else x


@implements(without_gradient)
def _without_gradient(x: Any) -> Any:
    if isinstance(x, TracedArray | TracedScalar | TracedNumber) and tensor(x).dtype.kind in "fc":
        return _like(x, current().emit("stop_gradient", x.value))
    return x.copy() if isinstance(x, TracedArray) else x


def with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Any]], list[Any]]) -> list[Any]:
    recorded = next((x for x in (*arguments, *results) if isinstance(x, Recorded)), None)
    return results if recorded is None else list(recorded._with_gradient(results, arguments, backward))


@implements(with_gradient, always=True)
def _with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Any]], list[Any]]) -> list[Any]:
    trace, ys = current(), [tensor(y).value for y in results]
    xs = {n: x.value for n, x in enumerate(arguments) if hasattr(x, "python_type") and tensor(x).dtype.kind in "fc"}
    region = trace.new_region()
    with undone(Snapshot([backward]), region):
        seeds = [trace.input(y.type) for y in ys]
        trace.samples.update(zip(seeds, ys))
        found = backward([*map(result, seeds)])
        region.graph.outputs = [
            trace.broadcast_to(trace.constant(0, x.dtype), x.shape) if found[n] is None else _paired(found[n], x)
            for n, x in xs.items()
        ]
    node = trace.node("custom_gradient", *ys, *xs.values(), regions=[region.graph], results=len(ys))
    return [*map(_like, results, node.outputs)]


def over_rows(for_one_row: Callable[[list[Any]], Any], arrays: list[Any]) -> tuple[Any, list[Any]]:
    """`for_one_row` gives a result, its leaves, and which of those must be the same for all rows.

    Gives such a result, for its structure, and each leaf for all rows.
    """
    count = len(arrays[0])
    # With no rows, one of zeros gives the structure.
    filled = arrays if count else [np.zeros((1, *x.shape[1:]), x.dtype) for x in arrays]
    results, leaves, are_shared = zip(*(for_one_row([np.copy(row)[()] for row in rows]) for rows in zip(*filled)))
    return results[0], [
        each[0] if is_shared else np.stack(each)[:count] for each, is_shared in zip(zip(*leaves), are_shared[0])
    ]


@implements(over_rows, always=True)
def _over_rows(for_one_row: Callable[[list[Any]], Any], arrays: list[Any]) -> tuple[Any, list[Any]]:
    trace, size = current(), tensor(arrays[0]).dims[0]
    values = [sizes.conform(x.value, (size, *x.dims[1:])) for x in map(tensor, arrays)]
    region, snapshot = trace.new_region(is_loop=True), Snapshot([for_one_row])
    with undone(snapshot, region):
        rows = [trace.input(TensorType(value.dtype, value.shape[1:])) for value in values]
        trace.samples.update((row, functools.partial(_first_row, trace, value)) for row, value in zip(rows, values))
        model, leaves, are_shared = for_one_row([*map(result, rows)])
        region.graph.outputs = [tensor(leaf).value for leaf in leaves]
        if snapshot.changes() or any(map(region.is_older, region.undo)):
            raise Unsupported("a function under vmap changes something outside itself, which each row would do anew")
    try:
        stacked = batch(trace, region.graph, values, size, trace.symbol, are_shared)
    except ValueError as problem:
        raise Unsupported(f"under vmap, {problem}") from None
    return model, [*map(result, stacked)]


def _first_row(trace: Trace, value: Value) -> Any:
    return trace.sample(value)[0]
