"""A compiled call as one entry of the tape: a forward graph that also returns what a backward graph needs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

from tracer.api.function import Function
from tracer.autograd.arrays import RecordingArray, as_view, plain, recorded, wrapped
from tracer.autograd.modes import asked, is_recording, traced_mode
from tracer.autograd.pullbacks import with_leaves
from tracer.autograd.watching import Watching, is_traced_float
from tracer.compiler.export.sharing import possible_originals
from tracer.frontend.attempt import first_line
from tracer.frontend.control.segments import has_segments
from tracer.frontend.core.dispatch import NoLowering, implements, leaves
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import Storage, View
from tracer.frontend.core.values import Tensor, TracedArray, TracedScalar, new_array, result
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.objects.proxies import Container
from tracer.frontend.recording.recording import recording
from tracer.frontend.recording.rendering import Renderer
from tracer.ir.graph import Value
from tracer.transforms.backward import Code, set_aside


@dataclasses.dataclass(eq=False)
class _Operand:
    """A recording array that a trace has met. `value` is the graph's input for it."""

    origin: Code
    stand_in: Tensor
    value: Value
    has_source: bool

    def laid_out(self, gradient: Value) -> Value:
        """The gradient of the input, whose axes are in the order of memory, with the axes of the array."""
        x = self.stand_in
        return View(Storage(gradient), x.view_of.layers).read() if isinstance(x, TracedArray) else gradient


def _operands() -> list[_Operand]:
    operands: list[_Operand] = recording().recall_at_top(_Operand, list)
    return operands


def _data_of(array: RecordingArray) -> Any:
    """The data as a new object, since two arrays with the same data may have different gradients."""
    return data[...] if (data := plain(array)).ndim else data


def _has_source(array: RecordingArray) -> bool:
    return array._current.source is not None


def _admitted(array: RecordingArray, path: Path) -> Tensor:
    if not asked(is_recording, "autograd.is_recording()"):
        raise NoLowering
    trace = recording()
    x = trace.admit(_data_of(array), Call(_data_of, path).named(path.label))
    # Guards could compute with a scalar, which the gradient would not follow.
    x = x if isinstance(x, TracedArray) else TracedScalar(x.value)
    source = Call(_has_source, path).named(f"whether {path.label} has a gradient")
    value = x.view_of.storage.value if isinstance(x, TracedArray) else x.value
    trace.inputs.differentiated.add(value)
    _operands().append(_Operand(Code(trace.guards.code(path)), x, value, trace.admit(_has_source(array), source)))
    return x


STAND_IN_MAKERS[RecordingArray] = _admitted


def _leaving(item: object = None) -> Renderer:
    """A renderer whose `values` are those that leave the call in `item`, or by default in its writes and stores."""
    renderer = Renderer(recording(), "v", keeps_identity=True)
    if item is None:
        renderer.commit()
    renderer.render(item)
    renderer.lines()
    return renderer


def _require_followed(call: Any, output: object, chosen: list[int], watching: Watching, sources: list[Value]) -> None:
    """Refuses a call from which a gradient leaves other than in the `chosen` leaves of its result.

    Only those are put on the tape, which has to find them again by position in the real result.
    """

    def refuse_call(reason: str) -> NoReturn:
        refuse(f"under autograd.record() it {reason}", first_line(getattr(call.func, "real_", None)))

    calls = (node for node in recording().graph.walk() if node.op == "callback")
    appended = [x for node in calls if node.attrs["what"].endswith(".append") for x in node.inputs]
    stored, rest = _leaving().values, _leaving([with_leaves(output, dict.fromkeys(chosen))]).values
    parts = [*leaves(output), *(made for made, _ in _leaving([output]).made())]
    is_odd = has_segments(output) or any(isinstance(x, Container | collections.OrderedDict) for x in parts)
    active = watching.depending_on(sources)
    if not active.isdisjoint([*stored, *appended]):
        refuse_call("stores an array outside itself, whose gradient would be lost")
    if not active.isdisjoint(rest) or (chosen and is_odd):
        refuse_call("returns something other than arrays in new tuples, lists and dicts")


def _wholes(results: list[Tensor]) -> list[TracedArray]:
    """The new arrays of which several results are views."""
    counts = collections.Counter(y.view_of.storage for y in results if isinstance(y, TracedArray))
    return [TracedArray(View.of(storage), ()) for storage, count in counts.items() if count > 1 and not storage.path]


def _may_show(y: Tensor, whole: Tensor) -> bool:
    """Whether `y` may be a view of the memory of `whole`."""
    if not isinstance(y, TracedArray) or not isinstance(whole, TracedArray):
        return False
    return whole.view_of.storage in possible_originals(recording(), y.view_of.storage)


def split(call: Callable[[], Any]) -> tuple[Any, Any]:
    """Returns `call()`, and in a trace also the backward graph and all else that `_put_on_tape` takes."""
    return call(), None


@implements(split, always=True)
def _split(call: Callable[[], Any]) -> tuple[Any, Any]:
    watching = Watching()
    with traced_mode().changed(watching=watching, anchor=watching.anchor):
        output = call()
    operands, used = [x for x in _operands() if x.has_source], list(watching.parameters.values())
    sources = [*(x.value for x in operands), *(copy.value for _, copy in used)]
    floats = {n: y for n, y in enumerate(leaves(output)) if is_traced_float(y)}
    values = {n: y.value for n, y in floats.items()}
    active = watching.depending_on([watching.anchor.value, *sources])
    chosen = [n for n, value in values.items() if value in active]
    # These have no gradient, but are recording arrays all the same.
    reached = watching.depending_on([*sources, *(x.value for x in _operands())], flat={"stop_gradient"})
    flat = [n for n, value in values.items() if value in reached and value not in active]
    results = [floats[n] for n in chosen]
    results += _wholes(results)
    ys = [y.value for y in results]
    _require_followed(call, output, chosen + flat, watching, sources)
    if not chosen and not flat:
        return output, None

    def pull(seeds: list[tuple[Value, Value]]) -> list[Value]:
        found = watching.pulled_back(seeds, sources)
        return [*map(_Operand.laid_out, operands, found), *found[len(operands) :]]

    wholes = [*(x.stand_in for x in operands), *results[len(chosen) :]]
    pairs = itertools.product(enumerate(results[: len(chosen)]), enumerate(wholes))
    views = [(n, y, k, whole) for (n, y), (k, whole) in pairs if _may_show(y, whole)]
    # The tape keeps the results, so none of them may be the caller's memory.
    fresh = [new_array(value) if isinstance(y, TracedArray) else result(value) for y, value in zip(results, ys)]
    origins = [x.origin for x in operands], [parameter for parameter, _ in used]
    return with_leaves(output, dict.fromkeys(chosen)), (chosen, flat, fresh, views, *origins, set_aside(ys, pull))


def _put_on_tape(function: Function, output: object, taped: tuple[Any, ...]) -> Any:
    chosen, flat, results, views, operands, parameters, (backward, kept, hosts) = taped
    made = recorded(
        results,
        [*operands, *(RecordingArray(None, parameter) for parameter in parameters)],
        lambda seeds: backward([*backward.with_rulers(kept), *seeds], hosts, function._settings),
    )
    wholes, given = [*operands, *made[len(chosen) :]], list(leaves(output))
    for n, window, k, memory in views:
        as_view(made[n], wholes[k], window, memory)
    return with_leaves(output, dict(zip(chosen, made)) | {n: wrapped(given[n]) for n in flat})


def _counterpart(function: Function) -> Function:
    """The decorated `split` that runs in place of `function` on the tape, with the same settings."""
    if function._recorded is None:
        runner: Any = functools.partial(split)
        runner.__name__ = function._name
        made = type(function)(runner, dataclasses.replace(function._settings, input_signature=None))
        made._cache.is_for_the_tape, function._recorded = True, made
    return function._recorded


def call_recorded(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of a decorated function under `record()`."""
    run, call = _counterpart(function), functools.partial(function.python_function, *args, **kwargs)
    if function._specs:
        given = function._parameters.bind(*args, **kwargs)
        fitted = function._conformed(tuple(map(plain, given)))
        values = [x if isinstance(x, RecordingArray) else converted for x, converted in zip(given, fitted)]
        call = function._parameters.call(functools.partial(functools.partial, function.python_function), values)
    count = run.trace_count
    output, taped = run(call)
    function._cache.last = run._last
    function._cache.trace_count = function._told = function._cache.trace_count + run.trace_count - count
    return output if taped is None else _put_on_tape(function, output, taped)


Function._call_on_tape = call_recorded
