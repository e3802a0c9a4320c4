"""Gradients with respect to the parameters that a piece of code turns out to use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.autograd import tape
from tracer.autograd.arrays import RecordingArray, copied, is_traced_float, plain, seeded, source_of
from tracer.autograd.modes import MODE, asked, changed, traced_mode
from tracer.capture.proxies import recording
from tracer.ir.graph import Source, Value
from tracer.ir.transforms.activity import Activity
from tracer.ir.transforms.derivatives import FLAT
from tracer.numpy_api.operands import tensor
from tracer.tracing.dispatch import FUNCTIONS, METHODS, implements, leaves
from tracer.tracing.guards import Path
from tracer.tracing.trace import IS_DIFFERENTIATED, Unsupported, current, user_line
from tracer.tracing.values import Tensor, TracedArray, new_array, result
from tracer.transforms import steps


class Watching:
    """Follows the part of a trace from here on. With `only`, other parameters count as constants."""

    def __init__(self, only: Collection[Any] | None = None) -> None:
        trace = self._trace = current()
        self._depth, self._graph = len(trace.regions) - 1, trace.graph
        self._only = None if only is None else set(map(id, only))
        self.anchor = result(trace.vary(trace.emit("copy", trace.constant(0, np.dtype(np.float32)))))
        # By the id of a parameter's stand-in: that, and the copy of its data.
        self.parameters: dict[int, tuple[Any, Tensor]] = {}
        # For each Python number that was asked of an array: the array, the constant that it became, and where.
        self.conversions: list[tuple[Value, Value, Source | None]] = []

    def watched(self, x: Any) -> Tensor:
        """A copy to differentiate by. A write to it would not reach the original, so it is read-only."""
        with self._trace.at_top(self._depth):
            value = self._trace.vary(self._trace.emit("copy", x.value))
        copy = new_array(value) if isinstance(x, TracedArray) else result(value)
        vars(copy)["writeable"] = False
        return copy

    def follows(self, parameter: Any) -> bool:
        return self._only is None or id(parameter) in self._only

    def data_of(self, parameter: Any, data: Any) -> Any:
        if id(parameter) not in self.parameters and self.follows(parameter):
            self.parameters[id(parameter)] = parameter, self.watched(data)
        return self.parameters.get(id(parameter), (None, data))[1]

    def depending_on(self, sources: Iterable[Value], flat: Collection[str] = FLAT) -> set[Value]:
        activity = Activity(sources, flat)
        activity.spread(self._graph.nodes)
        return activity.values

    def pulled_back(self, seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]) -> list[Value]:
        active = self.depending_on(sources) if self.conversions else set()
        for array, constant, line in self.conversions:
            if array in active and not self.depending_on([constant]).isdisjoint(y for y, _ in seeds):
                reason = "it computes with float(), item() or tolist() of an array, which lose its gradient"
                raise Unsupported(f"{reason}; use the array, or tracer.stop_gradient of it", line)
        return steps.cotangents(self._graph, seeds, [self.anchor.value, *sources])[1:]


def _as_on_tape(convert: Callable[..., Any]) -> Callable[..., Any]:
    """The Python numbers that a recording array gives are constants. Under a transform, they are not."""

    @functools.wraps(convert)
    def converted(*args: Any, **kwargs: Any) -> Any:
        watching = None if IS_DIFFERENTIATED.get() else traced_mode().watching
        if watching and args and is_traced_float(x := args[0]):
            args = FUNCTIONS[steps.without_gradient](x), *args[1:]
            watching.conversions.append((x.value, args[0].value, user_line()))
        return convert(*args, **kwargs)

    return converted


FUNCTIONS.update({kind: _as_on_tape(FUNCTIONS[kind]) for kind in (float, complex)})
METHODS.update({name: _as_on_tape(METHODS[name]) for name in ("item", "tolist")})


def _has_values() -> bool:
    return bool(MODE.get().values)


def _value_for(parameter: Any) -> Any:
    return MODE.get().values.get(id(parameter))


def _is_recorded() -> bool:
    """Plain code and guards alike ask this before a trained parameter is read, so a hook's reads show here."""
    if (mode := MODE.get()).reads is not None:
        mode.reads.append(None)
    return mode.recording


def data_of(parameter: Any, data: Any, is_trained: bool) -> Any:
    """What a parameter's data is to the code that runs now."""
    is_recorded = is_trained and _is_recorded()
    if (value := _value_for(parameter)) is not None:
        return value
    return RecordingArray(data.copy(), parameter) if is_recorded else data


@implements(data_of, always=True)
def _data_of(parameter: Any, data: Any, is_trained: bool) -> Any:
    trace, mode = recording(), traced_mode()
    if id(parameter) in mode.values:
        return mode.values[id(parameter)][1]
    if asked(_has_values, "it is called under call_with"):
        code, label = parameter.path_.code, parameter.path_.label
        path = Path(f"{trace.guards.constant(_value_for)}({code})", f"{label}.data()")
        if (value := trace.admit(_value_for(parameter.real_), path)) is not None:
            return value
    if mode.watching:
        return mode.watching.data_of(parameter, data) if is_trained else data
    if is_trained and asked(_is_recorded, "autograd.is_recording()"):
        raise Unsupported("it reads a parameter under autograd.record(), whose gradient would be lost")
    return data


def without_parameters(function: Callable[..., Any], *args: Any) -> Any:
    """Traced, it refuses a result that has a gradient by a trained parameter."""
    return function(*args)


@implements(without_parameters, always=True)
def _without_parameters(function: Callable[..., Any], *args: Any) -> Any:
    with traced_mode().changed(watching=(watching := Watching())):
        returned = function(*args)
    values = [y.value for y in leaves(returned) if is_traced_float(y)]
    if not watching.depending_on(copy.value for _, copy in watching.parameters.values()).isdisjoint(values):
        raise Unsupported("it computes with a trained parameter; make it a block, or use tracer.stop_gradient")
    return returned


def new_data(parameter: Any, data: Any, is_trained: bool) -> Any:
    """What `set_data` stores: the values, with no gradient."""
    return np.asarray(plain(data))


@implements(new_data, always=True)
def _new_data(parameter: Any, data: Any, is_trained: bool) -> Any:
    watching = traced_mode().watching
    if watching and is_trained and watching.follows(parameter):
        raise Unsupported("it sets the data of a parameter while the gradient of that is being taken")
    return FUNCTIONS[steps.without_gradient](tensor(data))


def with_values(parameters: list[Any], values: list[Any], function: Callable[[], Any]) -> Any:
    with changed(values={**MODE.get().values, **dict(zip(map(id, parameters), values))}):
        return function()


@implements(with_values, always=True)
def _with_values(parameters: list[Any], values: list[Any], function: Callable[[], Any]) -> Any:
    mode, floats = traced_mode(), [x for x in map(tensor, values) if x.dtype.kind == "f"]
    anchor = sum((x.sum() for x in floats), 0.0 if mode.anchor is None else mode.anchor) if floats else mode.anchor
    with mode.changed(values={**mode.values, **{id(p): (p, x) for p, x in zip(parameters, values)}}, anchor=anchor):
        return function()


def _require_losses(losses: Any) -> None:
    if not isinstance(losses, np.ndarray | np.generic | RecordingArray | Tensor) or losses.dtype.kind != "f":
        raise TypeError("a training step takes a function that gives one array of floats: the loss of each sample")


def losses_and_gradients(function: Callable[[], Any], parameters: list[Any]) -> tuple[Any, list[Any]]:
    """What `function` gives in training mode, and the gradients of its sum. An unused parameter has None."""
    with changed(recording=True, training=True):
        _require_losses(losses := function())
    found = {} if source_of(losses) is None else tape.gradients([seeded(losses)], keeps_tape=False)
    return copied(losses), [found.get(parameter) for parameter in parameters]


@implements(losses_and_gradients, always=True)
def _losses_and_gradients(function: Callable[[], Any], parameters: list[Any]) -> tuple[Any, list[Any]]:
    trace, watching = current(), Watching(parameters)
    with traced_mode().changed(training=True, watching=watching, anchor=watching.anchor):
        _require_losses(losses := function())
    y, used = losses.value, watching.parameters
    seed = trace.broadcast_to(trace.constant(1, y.dtype), y.shape)
    found = dict(zip(used, watching.pulled_back([(y, seed)], [copy.value for _, copy in used.values()])))
    return losses, [result(found[id(p)]) if id(p) in found else None for p in parameters]
