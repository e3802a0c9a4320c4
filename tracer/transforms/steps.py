"""The steps of a transform that need the trace itself, such as adding the nodes of a gradient.

Each is a pair of functions. Plain Python runs the public one, and traced code gets the one that `implements` it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.errors import TraceError
from tracer.frontend.control.branches import undone
from tracer.frontend.control.snapshots import Snapshot
from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import Storage, View
from tracer.frontend.core.trace import IS_DIFFERENTIATED, Trace, current
from tracer.frontend.core.types import ArrayLike
from tracer.frontend.core.values import TracedArray, TracedNumber, TracedScalar, new_array, result
from tracer.frontend.numpy.basics.operands import like, matching, tensor
from tracer.frontend.recording.recording import recording
from tracer.ir.dims import Shape
from tracer.ir.graph import DType, Graph, TensorType, Value
from tracer.ir.passes.analysis import free_variables
from tracer.ir.transforms import NoGradient, backpropagate, batch
from tracer.ir.transforms.activity import Activity

_SHARED = "it writes to an argument whose memory it also reaches by another name; pass a copy"


class Recorded:
    """The base class of `autograd.RecordingArray`, with the methods that the plain steps call on one."""

    def asnumpy(self) -> Any:
        raise NotImplementedError

    def _frozen(self) -> Recorded:
        raise NotImplementedError

    @staticmethod
    def _on_constants(function: Callable[[list[Any]], Any], arguments: list[Any]) -> Any:
        raise NotImplementedError

    @staticmethod
    def _with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Any]], list[Any]]) -> Any:
        raise NotImplementedError


def _like(original: object, value: Value) -> Any:
    """A stand-in for `value` of the same kind as `original`."""
    if isinstance(original, TracedArray):
        return new_array(value, like(original))
    is_number = isinstance(original, TracedNumber) or type(original) in (float, complex)
    return TracedNumber(value) if is_number else result(value)


def _require_inexact(leaves: Sequence[Any]) -> None:
    for leaf in leaves:
        if (dtype := (tensor(leaf) if hasattr(leaf, "python_type") else np.asarray(leaf)).dtype).kind not in "fc":
            raise TypeError(f"a gradient is taken with respect to floats, not {dtype}")


@dataclass(eq=False)
class Watch:
    """Copies of some arrays, and the graph in which all that follows from them is traced."""

    graph: Graph | None
    sources: list[Any]

    def pulled_back(self, seeds: Sequence[tuple[Value, Value]]) -> list[Value]:
        return cotangents(self.graph, seeds, self.sources) if self.graph and self.sources else []


def watch(leaves: list[Any]) -> tuple[Watch, list[Any]]:
    """Starts to differentiate by `leaves`. Returns the watch, and the copies to compute with in their place."""
    _require_inexact(leaves)
    return Watch(None, leaves), leaves


@implements(watch, always=True)
def _watch(leaves: list[Any]) -> tuple[Watch, list[Any]]:
    _require_inexact(leaves)
    trace = current()
    # Even a constant has to count as unknown, or what Python computes from it would be lost to the gradient.
    sources = [trace.vary(trace.emit("copy", tensor(x).value)) for x in leaves]
    return Watch(trace.graph, sources), [*map(_like, leaves, sources)]


class _Lent(Storage):
    """The storage of a copy that replaces an argument for one call.

    Reading it is refused once the original has been written to, since the copy would not show that write.
    """

    def __init__(self, value: Value, original: Storage) -> None:
        super().__init__(value)
        self.original: Storage | None = original
        self.first, self._seen = value, original.value

    def read(self) -> Value:
        if self.original and (self.original.value is not self._seen or self.original.stale):
            refuse(_SHARED)
        return super().read()


def _land(arguments: Sequence[Any], written: dict[int, Value], reached: set[Storage]) -> None:
    """Assigns what was written to copies to the arguments, by position.

    This is refused if it changes another argument or a storage that the call `reached`, which did not see the write.
    """
    for position, value in written.items():
        others = {x.view_of.storage for n, x in enumerate(arguments) if n != position and isinstance(x, TracedArray)}
        before = {storage: (storage.value, storage.stale) for storage in reached | others}
        arguments[position].assign(value)
        if any(state != (storage.value, storage.stale) for storage, state in before.items()):
            refuse(_SHARED)


def _on_copies(function: Callable[[list[Any]], Any], arguments: list[Any], copies: list[Any]) -> Any:
    """Calls `function` with the copies, and lets its writes to them land in the arguments."""
    region, given, lent = current().regions[-1], list(copies), dict[int, _Lent]()
    for n, (x, copy) in enumerate(zip(arguments, copies)):
        if isinstance(x, TracedArray) and copy is not x:
            lent[n] = _Lent(copy.value, x.view_of.storage)
            given[n] = TracedArray(View.of(lent[n]), copy.strides_hint, x.writeable)
    earlier, region.touched = region.touched, set()
    try:
        returned = function(given)
        written = {n: given[n].value for n, storage in lent.items() if storage.value is not storage.first}
        _land([x if n in lent else None for n, x in enumerate(arguments)], written, region.touched)
    finally:
        region.touched |= earlier
    for storage in lent.values():
        storage.original = None
    return returned


def differentiated(function: Callable[[list[Any]], Any], arguments: list[Any], copies: list[Any]) -> Any:
    """Calls `function` with the copies that `watch` gave for these arguments."""
    return function(copies)


@implements(differentiated, always=True)
def _differentiated(function: Callable[[list[Any]], Any], arguments: list[Any], copies: list[Any]) -> Any:
    token = IS_DIFFERENTIATED.set(True)
    try:
        return _on_copies(function, arguments, copies)
    finally:
        IS_DIFFERENTIATED.reset(token)


def are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


implements(are_same, always=True)(are_same)


def reject(reason: str) -> None:
    """Raises `TraceError` in plain Python, and refuses in a trace."""
    raise TraceError(reason)


implements(reject, always=True)(refuse)


def pull_back(watched: Watch, results: list[Any], seeds: list[Any]) -> list[Any]:
    """The cotangents of the watched arrays, given the cotangents `seeds` of `results`.

    Plain Python gets here only after a trace has failed, to raise its own error if it has one. If it has none, the
    trace's error is raised, so what this returns is never seen.
    """
    for value, seed in zip(results, seeds):
        if np.shape(value) != np.shape(seed):
            raise ValueError(f"a value of shape {np.shape(value)} is paired with one of shape {np.shape(seed)}")
    return watched.sources


def paired(seed: ArrayLike, type: TensorType) -> Value:
    """The cotangent `seed` as a value of `type`. Its shape is checked, and never broadcast."""
    given, error = tensor(seed, type.dtype).value, ValueError("a value is paired with one of another shape")
    if given.ndim != len(type.shape):
        raise error
    return matching(given, type.shape, error)


@implements(pull_back, always=True)
def _pull_back(watched: Watch, results: list[Any], seeds: list[Any]) -> list[Any]:
    values = [tensor(y).value for y in results]
    pairs = [(y, paired(seed, y.type)) for y, seed in zip(values, seeds) if y.dtype.kind in "fc"]
    return [*map(result, watched.pulled_back(pairs))]


def cotangents(graph: Graph, seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]) -> list[Value]:
    """Adds the backward nodes for `graph`, back to the node that made the first source, and returns their results."""
    trace, first = current(), sources[0].node
    assert first
    try:
        return backpropagate(trace, graph, graph.nodes[graph.nodes.index(first) :], seeds, sources, trace.symbol)
    except NoGradient as problem:
        refuse(str(problem), problem.source)


def frozen(results: list[Any]) -> list[Any]:
    """Arrays as they are now, whatever is written to them later."""
    return [y._frozen() if isinstance(y, Recorded) else y for y in results]


@implements(frozen, always=True)
def _frozen(results: list[Any]) -> list[Any]:
    return [new_array(y.value) if isinstance(y, TracedArray) else y for y in results]


def without_gradient(x: object) -> Any:
    if isinstance(x, Recorded):
        return x.asnumpy()
    return np.copy(x) if isinstance(x, np.ndarray) else x


@implements(without_gradient)
def _without_gradient(x: object) -> Any:
    if isinstance(x, TracedArray | TracedScalar | TracedNumber) and tensor(x).dtype.kind in "fc":
        return _like(x, current().emit("stop_gradient", x.value))
    return x.copy() if isinstance(x, TracedArray) else x


def full(shape: Shape, fill: int, dtype: DType) -> Value:
    return current().broadcast_to(current().constant(fill, dtype), shape)


def with_arguments_held(function: Callable[[list[Any]], Any], arguments: list[Any]) -> tuple[Any, list[Any]]:
    """Calls `function`, which returns some object and a list of results, and returns the same pair.

    The gradient of the returned results reaches all that `function` read, such as its closure, but not `arguments`.
    """
    recorded = next((x for x in arguments if isinstance(x, Recorded)), None)
    returned, results = function(arguments) if recorded is None else recorded._on_constants(function, arguments)
    return returned, results


@implements(with_arguments_held, always=True)
def _with_arguments_held(function: Callable[[list[Any]], Any], arguments: list[Any]) -> tuple[Any, list[Any]]:
    trace, start = current(), len(current().graph.nodes)
    # Copies, since it may also close over the very same arrays.
    own = {n: trace.emit("copy", x.value) for n, x in enumerate(arguments) if _may_have_gradient(x)}
    copies = [_like(x, own[n]) if n in own else x for n, x in enumerate(arguments)]
    returned, results = _on_copies(function, arguments, copies)
    ys = {n: y.value for n, y in enumerate(results) if _may_have_gradient(y)}
    marked = dict(zip(ys, _bypassing(list(own.values()), start, list(ys.values()))))
    return returned, [result(marked[n]) if n in marked else None for n in range(len(results))]


def _may_have_gradient(x: object) -> bool:
    if not isinstance(x, TracedArray | TracedScalar | TracedNumber) or x.recipe:
        return False
    return tensor(x).dtype.kind in "fc" and not current().is_constant(x.value)


def _bypassing(held: list[Value], start: int, results: list[Value]) -> Sequence[Value]:
    """`results` with a custom gradient that skips `held`, and reaches all else that the nodes from `start` read."""
    trace, graph, activity = current(), current().graph, Activity(held)
    activity.spread(graph.nodes[start:])
    body = [
        node
        for node in graph.nodes[start:]
        if any((y in activity.values or y.type.is_stack) and y not in held for y in node.outputs)
    ]
    made = {*held, *(y for node in body for y in node.outputs)}
    read = dict.fromkeys([*free_variables(body)[0], *results])
    others = [x for x in read if x.dtype.kind in "fc" and x not in made and not trace.is_constant(x)]
    if not others:
        return []
    # Most of those will need no gradient, so the lack of one is an error only once it is asked for.
    lacking = {}
    with trace.inside(region := trace.new_region()):
        seeds = [(y, trace.input(y.type)) for y in results]
        try:
            if any(x.type.is_stack for x in others):
                raise NoGradient("a list that a loop appends to has no gradient here", None)
            region.graph.outputs = backpropagate(trace, graph, body, seeds, others, trace.symbol)
        except NoGradient as problem:
            lacking = {"lacking": f"a custom gradient covers only positional arguments, and {problem}"}
            region.graph.nodes, region.graph.outputs = [], others
    stopped = [trace.emit("stop_gradient", y) for y in results]
    return trace.node(
        "custom_gradient", *stopped, *others, regions=[region.graph], results=len(results), **lacking
    ).outputs


def with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """`results` with a custom gradient: `backward` maps their cotangents to those of `arguments`."""
    recorded = next((x for x in (*arguments, *results) if isinstance(x, Recorded)), None)
    return results if recorded is None else list(recorded._with_gradient(results, arguments, backward))


@implements(with_gradient, always=True)
def _with_gradient(results: list[Any], arguments: list[Any], backward: Callable[[list[Any]], list[Any]]) -> list[Any]:
    trace, ys = current(), [tensor(y).value for y in results]
    xs = {n: x.value for n, x in enumerate(arguments) if hasattr(x, "python_type") and tensor(x).dtype.kind in "fc"}
    region = trace.new_region()
    region.runs_later = True
    with undone(Snapshot([backward]), region):
        seeds = [trace.input(y.type) for y in ys]
        trace.samples.update(zip(seeds, ys))
        found = backward([*map(result, seeds)])
        region.graph.outputs = [
            full(x.shape, 0, x.dtype) if found[n] is None else paired(found[n], x.type) for n, x in xs.items()
        ]
    node = trace.node("custom_gradient", *ys, *xs.values(), regions=[region.graph], results=len(ys))
    return [*map(_like, results, node.outputs)]


def over_rows(for_one_row: Callable[[list[Any]], Any], arrays: list[Any]) -> tuple[Any, list[Any]]:
    """Maps `for_one_row` over the first axis of `arrays`.

    It returns a result, the leaves of that, and which of them are the same for all rows. This returns one such result,
    for its structure, and each leaf stacked over the rows.
    """
    count = len(arrays[0])
    # With no rows, one of zeros gives the structure.
    filled = arrays if count else [np.zeros((1, *x.shape[1:]), x.dtype) for x in arrays]
    results, leaves, are_shared = zip(*(for_one_row(list(rows)) for rows in zip(*filled)))
    return results[0], [
        each[0] if is_shared else np.stack(each)[:count] for each, is_shared in zip(zip(*leaves), are_shared[0])
    ]


@implements(over_rows, always=True)
def _over_rows(for_one_row: Callable[[list[Any]], Any], arrays: list[Any]) -> tuple[Any, list[Any]]:
    trace, size = current(), tensor(arrays[0]).dims[0]
    values = [sizes.conform(x.value, (size, *x.dims[1:])) for x in map(tensor, arrays)]
    recording().effects.hand_over()
    region, snapshot = trace.new_region(is_loop=True), Snapshot([for_one_row])
    with undone(snapshot, region):
        rows = [trace.input(TensorType(value.dtype, value.shape[1:])) for value in values]
        trace.samples.update((row, functools.partial(_first_row, trace, value)) for row, value in zip(rows, values))
        given = [
            TracedArray(View.of(Storage(row)), layout.in_order(row.shape), x.writeable) if row.shape else result(row)
            for row, x in zip(rows, arrays)
        ]
        model, leaves, are_shared = for_one_row(given)
        written = {n: x.value for n, x in enumerate(given) if x.ndim and x.view_of.storage.value is not rows[n]}
        region.graph.outputs = [*(tensor(leaf).value for leaf in leaves), *written.values()]
        if snapshot.changes() or any(map(region.is_older, region.undo)):
            refuse("a function under vmap changes something outside itself, which each row would do anew")
    try:
        stacked = batch(trace, region.graph, values, size, trace.symbol, [*are_shared, *[False] * len(written)])
    except ValueError as problem:
        refuse(f"under vmap, {problem}")
    _land(arrays, dict(zip(written, stacked[len(leaves) :])), region.touched)
    return model, [*map(result, stacked[: len(leaves)])]


def _first_row(trace: Trace, value: Value) -> Any:
    return trace.sample(value)[0]
