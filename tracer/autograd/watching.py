"""Gradients with respect to the parameters that a piece of code turns out to use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tracer.autograd import tape
from tracer.autograd.arrays import RecordingArray, copied, plain, seeded, source_of
from tracer.autograd.modes import MODE, asked, changed, traced_mode
from tracer.ir.graph import Value
from tracer.numpy_api.operands import tensor
from tracer.tracing.dispatch import FUNCTIONS, implements
from tracer.tracing.trace import Unsupported, current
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

    def pulled_back(self, seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]) -> list[Value]:
        return steps.cotangents(self._graph, seeds, [self.anchor.value, *sources])[1:]


def data_of(parameter: Any, data: Any, is_trained: bool) -> Any:
    """What a parameter's data is to the code that runs now."""
    mode = MODE.get()
    if id(parameter) in mode.values:
        return mode.values[id(parameter)]
    return RecordingArray(data.copy(), parameter) if mode.recording and is_trained else data


def _needs_python() -> bool:
    return MODE.get().needs_python


@implements(data_of, always=True)
def _data_of(parameter: Any, data: Any, is_trained: bool) -> Any:
    mode = traced_mode()
    if id(parameter) in mode.values:
        return mode.values[id(parameter)]
    if mode.watching:
        return mode.watching.data_of(parameter, data) if is_trained else data
    if asked(_needs_python, "autograd is at work"):
        raise Unsupported("it reads a parameter under autograd.record(), whose gradient would be lost")
    return data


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
    with mode.changed(values={**mode.values, **dict(zip(map(id, parameters), values))}, anchor=anchor):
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
