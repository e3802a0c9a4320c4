"""What a parameter's data is, and how its gradient is taken: on the tape, and in a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.autograd import tape
from tracer.autograd.arrays import RecordingArray, copied, plain, seeded, source_of
from tracer.autograd.modes import MODE, asked, changed, traced_mode
from tracer.autograd.watching import Watching, is_traced_float
from tracer.frontend.core.dispatch import FUNCTIONS, implements, leaves
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.types import ArrayLike
from tracer.frontend.core.values import Tensor, result
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.objects.proxies import Proxy
from tracer.frontend.recording.recording import recording
from tracer.ir.graph import Array
from tracer.transforms import steps


def _has_values() -> bool:
    return bool(MODE.get().values)


def _value_for(parameter: object) -> Any:
    return MODE.get().values.get(id(parameter))


def _is_recorded() -> bool:
    """Whether recording is on. It also notes the read of a trained parameter, if a hook is running.

    Plain code and guards both call this before such a read, so compiled reads are noted too.
    """
    if (mode := MODE.get()).reads is not None:
        mode.reads.append(None)
    return mode.recording


def data_of(parameter: tape.Leaf, data: Array, is_trained: bool) -> Any:
    """The data of a parameter as the running code sees it: a value from `call_with`, a recording copy, or `data`."""
    is_recorded = is_trained and _is_recorded()
    if (value := _value_for(parameter)) is not None:
        return value
    return RecordingArray(data.copy(), parameter) if is_recorded else data


@implements(data_of, always=True)
def _data_of(parameter: Proxy, data: Tensor, is_trained: bool) -> Any:
    trace, mode = recording(), traced_mode()
    if id(parameter) in mode.values:
        return mode.values[id(parameter)][1]
    if asked(_has_values, "it is called under call_with"):
        path = Call(_value_for, parameter.path_).named(f"{parameter.path_.label}.data()")
        if (value := trace.admit(_value_for(parameter.real_), path)) is not None:
            return value
    if mode.watching:
        return mode.watching.data_of(parameter, data) if is_trained else data
    if is_trained and asked(_is_recorded, "autograd.is_recording()"):
        refuse("it reads a parameter under autograd.record(), whose gradient would be lost")
    return data


def without_parameters(function: Callable[..., Any], *args: object) -> Any:
    """Calls `function`. In a trace, it refuses a result that depends on a trained parameter."""
    return function(*args)


@implements(without_parameters, always=True)
def _without_parameters(function: Callable[..., Any], *args: object) -> Any:
    with traced_mode().changed(watching=(watching := Watching())):
        returned = function(*args)
    values = [y.value for y in leaves(returned) if is_traced_float(y)]
    if not watching.depending_on(copy.value for _, copy in watching.parameters.values()).isdisjoint(values):
        refuse("it computes with a trained parameter; make it a block, or use tracer.stop_gradient")
    return returned


def new_data(parameter: object, data: object, is_trained: bool) -> Any:
    """What `set_data` stores: the values, with no gradient."""
    return np.asarray(plain(data))


@implements(new_data, always=True)
def _new_data(parameter: Proxy, data: ArrayLike, is_trained: bool) -> Any:
    watching = traced_mode().watching
    if watching and is_trained and watching.follows(parameter):
        refuse("it sets the data of a parameter while the gradient of that is being taken")
    return FUNCTIONS[steps.without_gradient](tensor(data))


def with_values(parameters: list[Any], values: list[Any], function: Callable[[], Any]) -> Any:
    """Calls `function` with `values` in place of the data of `parameters`."""
    with changed(values={**MODE.get().values, **dict(zip(map(id, parameters), values))}):
        return function()


@implements(with_values, always=True)
def _with_values(parameters: list[Any], values: list[Any], function: Callable[[], Any]) -> Any:
    mode, floats = traced_mode(), [x for x in map(tensor, values) if x.dtype.kind == "f"]
    anchor = sum((x.sum() for x in floats), 0.0 if mode.anchor is None else mode.anchor) if floats else mode.anchor
    with mode.changed(values={**mode.values, **{id(p): (p, x) for p, x in zip(parameters, values)}}, anchor=anchor):
        return function()


def _require_losses(losses: object) -> None:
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
    watching = Watching(parameters)
    with traced_mode().changed(training=True, watching=watching, anchor=watching.anchor):
        _require_losses(losses := function())
    y, used = losses.value, watching.parameters
    seed = steps.full(y.shape, 1, y.dtype)
    found = dict(zip(used, watching.pulled_back([(y, seed)], [copy.value for _, copy in used.values()])))
    return losses, [result(found[id(p)]) if id(p) in found else None for p in parameters]
