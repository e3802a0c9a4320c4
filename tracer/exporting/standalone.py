"""Traces a function into a graph that stands on its own."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import re
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.executable import wants_remapping
from tracer.backends.onnx_pass import split_passes
from tracer.capture.attempt import Refused, attempt, first_line
from tracer.capture.effects import Effects
from tracer.capture.functions import Namespace
from tracer.capture.inputs import History, identifier
from tracer.capture.objects import MadeObject, OutsideObject
from tracer.capture.proxies import Container, Proxy, python_type
from tracer.capture.recording import Recording
from tracer.control.forms import Alternatives, number_type
from tracer.control.runs import has_runs
from tracer.control.state import cell_content
from tracer.errors import TraceError, located
from tracer.exporting.arguments import FreeAxes, free_axes, is_data, told_apart
from tracer.ir.graph import Array, Graph, Source, Value
from tracer.ir.passes import Pass, Step, optimize
from tracer.ir.passes.custom import NamedPass
from tracer.ir.passes.registry import resolve
from tracer.numpy_api.operands import tensor
from tracer.parameters import Parameters
from tracer.settings import strips_debugging
from tracer.spec import Spec, is_constant
from tracer.tracing.dispatch import mapped
from tracer.tracing.guards import Path
from tracer.tracing.trace import Unsupported, user_line
from tracer.tracing.values import Recipe, Traced, TracedArray, new_array


def opened(item: Any) -> Any:
    return mapped(opened, item.plain_()) if isinstance(item, Container) else item


class _Silenced(Effects):
    """A file cannot print, and nothing in it depends on what was printed."""

    def __init__(self, trace: Recording) -> None:
        super().__init__(trace)
        self.model_calls: dict[int, Any] = {}

    def perform(self, function: Any, args: Any, kwargs: Any, what: str, lasts: bool = True) -> None:
        self._trace.fallbacks[user_line(), f"{what} is left out of the exported model"] = None

    def append(self, target: Proxy, item: Any) -> None:
        self.perform(None, (), {}, f"{target.path_.label}.append")

    def note_omission(self) -> None:
        pass

    def routine(self, function: Any, operands: Any, types: Any, what: str) -> Any:
        if getattr(getattr(function, "__self__", None), "is_inlined", False):
            dtypes, shapes = tuple(type.dtype for type in types), tuple(type.shape for type in types)
            self.model_calls[slot := len(self.model_calls)] = function
            return self._trace.node("callback", *operands, what=what, slot=slot, dtypes=dtypes, shapes=shapes).outputs
        raise Unsupported(f"{what} has no form in standard ONNX operators")

    def _begin(self, what: str) -> None:
        raise Unsupported(f"{what} runs in Python, which an ONNX model cannot do")


class _Standalone(Recording):
    """What lies under an argument that is not `static` is an input. All else is taken as it is now.

    `static` holds the names of parameters, and the labels of single numbers inside them.
    """

    has_guards = False

    def __init__(self, name: str, static: Collection[str], dynamic: FreeAxes, strips_debugging: bool) -> None:
        super().__init__(name, History(), True, strips_debugging)
        self.effects, self._static, self._dynamic = _Silenced(self), static, dynamic
        self.graph_inputs = self.graph.inputs
        self.arguments: set[str] = set()
        self.numbers: dict[str, Path] = {}
        self.integers: set[str] = set()
        self.freed: set[str] = set()
        self._freed_sizes: dict[str, tuple[int, str]] = {}
        # The array, `Spec` or number that was given for each input.
        self.given: dict[Value, Any] = {}

    def is_input(self, path: Path) -> bool:
        return path.parameter in self.arguments and not any(x in self._static for x in (path.parameter, path.label))

    def declared_array(self, array: Array, path: Path) -> TracedArray | None:
        if not self.is_input(path) or is_constant(array):
            return None
        declared = self.admit_spec(Spec(array.shape, array.dtype), path)
        self.given[self.graph_inputs[-1]] = array
        return declared

    def admit_array(self, array: Array, path: Path) -> TracedArray:
        return self.inputs.frozen(array, path)

    def admit_spec(self, spec: Spec, path: Path) -> TracedArray:
        shape = list(spec.shape)
        name = path.label if path.label in self._dynamic else identifier(path.label)
        self.freed.add(name)
        for axis, size_name in self._dynamic.get(name, {}).items():
            if not -len(shape) <= axis < len(shape):
                raise Unsupported(f"`dynamic` names axis {axis} of {path.label}, which has {len(shape)} axes")
            if size_name and isinstance(size := shape[axis], int):
                first, place = self._freed_sizes.setdefault(size_name, (size, path.label))
                if size != first:
                    raise Unsupported(
                        f"`dynamic` gives the name {size_name!r} to sizes that differ: {first} in {place}, "
                        f"and {size} in {path.label}"
                    )
            shape[axis] = size_name
        declared = self.inputs.declared(Spec(shape, spec.dtype), path.label)
        self.given[self.graph_inputs[-1]] = spec
        return declared

    def admit_number(self, number: Any, path: Path) -> Any:
        if not self.is_input(path) or not isinstance(number, numbers.Complex):
            return number
        self.numbers[path.label] = path
        if isinstance(number, numbers.Integral):
            self.integers.add(path.label)
        traced = self.inputs.number(number, path)
        self.given[self.graph_inputs[-1]] = number
        return traced

    def integer(self, code: str, label: str, example: int) -> Any:
        return None

    def call_on_host(self, recipe: Recipe) -> Any:
        return None

    def held_numbers(self) -> set[str]:
        """The numeric inputs whose values Python asked for."""
        held = " ".join(guard.line for guard in self.guards.steps if guard.is_hold)
        return {
            label for label, path in self.numbers.items() if re.search(rf"(?<!\w){re.escape(path.code)}(?!\w)", held)
        }


class Output(NamedTuple):
    """`keys` lead to it in the function's result, unless it is `array` after the function wrote to that."""

    name: str | None
    value: Value
    keys: tuple[Any, ...] = ()
    array: Array | Spec | None = None

    @property
    def is_written(self) -> bool:
        return self.array is not None


def _outputs(result: Any) -> Iterator[Output]:
    """Each array or number in a result, with the name that its keys and fields give it."""
    pending: list[tuple[tuple[Any, ...], bool, Any]] = [((), False, result)]
    while pending:
        keys, is_named, item = pending.pop()
        fields = item.fields_ if isinstance(item, MadeObject) else item if isinstance(item, Mapping) else None
        if isinstance(item, tuple) and hasattr(item, "_fields"):
            fields = dict(zip(item._fields, item))
        if fields is not None:
            pending += [((*keys, key), True, x) for key, x in reversed(list(fields.items()))]
        elif isinstance(item, Sequence) and not isinstance(item, str | bytes) and not has_runs(item):
            pending += [((*keys, n), is_named, x) for n, x in reversed(list(enumerate(item)))]
        elif item is not None:
            yield Output("_".join(map(str, keys)) if is_named else None, _as_output(item), keys)


def _scalar_type(item: Any) -> Any:
    """A file has one form for numbers and for arrays without axes."""
    return item.dtype.type if isinstance(item, TracedArray) and not item.ndim else number_type(item)


def _as_output(item: Any) -> Value:
    if isinstance(item, Alternatives) and all(kinds := list(map(_scalar_type, item.options))):
        dtype = np.result_type(*kinds)
        return tensor(item.apply(lambda option: new_array(tensor(option, dtype).value)[()])).value
    if has_runs(item) and len(item) == 1:
        # `np.array` would make an empty list float64, but here it has the type of the items that it might have had.
        return tensor(item[0].stacked()).value
    if isinstance(item, Traced) or number_type(item) or has_runs(item):
        return tensor(item).value
    kind = (
        "a value whose type depends on the data"
        if isinstance(item, Alternatives)
        else f"a {python_type(item).__name__}"
    )
    raise Unsupported(f"it returns {kind}, which an ONNX model cannot")


class Call(NamedTuple):
    """What it takes to make the traced call in Python, and to undo it."""

    run: Callable[[Sequence[Any]], Any]
    source: Source | None
    values: tuple[Any, ...]
    # For each input of the graph, the array, `Spec` or number among `values`.
    examples: list[Any]
    # The outside objects that it meets with their labels, the ids of those that hold inputs, and the arrays it writes.
    objects: list[tuple[Any, str]]
    argument_objects: set[int]
    written: list[Array]


def _call(trace: _Standalone, function: Any, parameters: Parameters, values: tuple[Any, ...]) -> Call:
    met = trace.membrane.met()
    # A module gains attributes when it imports lazily, and must keep them. One that is stored in is met as a dict too.
    return Call(
        functools.partial(parameters.call, function),
        first_line(function),
        values,
        [trace.given[value] for value in trace.graph.inputs],
        [(real, path.label) for real, _, path in met if not isinstance(real, types.ModuleType)],
        {id(real) for real, item, path in met if isinstance(item, OutsideObject) and trace.is_input(path)},
        [x.memory for x in trace.inputs.arrays if x.is_written and x.memory is not None],
    )


def _stores(trace: _Standalone) -> Iterator[str]:
    """The outside objects and variables that the function stores in."""
    originals = {id(cell): content for cell, content in trace.cells}
    for _, item, path in trace.membrane.met():
        if isinstance(item, Namespace):
            yield from (name for name in item if name not in item.untouched)
        elif _is_changed(item) or (id(item) in originals and cell_content(item) is not originals[id(item)]):
            yield path.label


def _is_changed(item: Any) -> bool:
    return isinstance(item, Proxy) and type(item).is_changed_(item)


@dataclasses.dataclass
class Standalone:
    graph: Graph
    optimized: Graph
    steps: list[Step]
    outputs: list[Output]
    call: Call
    options: Mapping[str, bool]
    has_users_passes: bool
    size_names: dict[str, str]
    notices: list[tuple[Any, str]]
    remaps: bool
    model_passes: Sequence[NamedPass]
    model_calls: dict[int, Any]


def trace_standalone(
    function: Any,
    parameters: Parameters,
    values: tuple[Any, ...],
    given: Collection[str],
    options: Mapping[str, bool],
    passes: Sequence[Pass | str],
    static: Collection[str] = (),
    dynamic: Mapping[str, Any] | None = None,
) -> Standalone:
    """`given` names the parameters that the caller passed. A number that Python needs to know becomes static."""
    name, fixed = getattr(function, "__name__", type(function).__name__), set(static)
    free = free_axes(dynamic)
    for unknown in fixed.difference(parameters.names):
        raise ValueError(f"`static` names {unknown!r}, which is not a parameter of {name}")

    data = {key for key, x in zip(parameters.names, values) if key in given and key != "self" and is_data(x)}
    values = tuple(told_apart(x) if key in data - fixed else x for key, x in zip(parameters.names, values))

    def run(trace: Any) -> list[Output]:
        trace.arguments = data
        arguments = [
            trace.admit(x, Path(f"values[{n}]", key, key)) for n, (key, x) in enumerate(zip(parameters.names, values))
        ]
        # Every array among the arguments is an input, in order, whether the function reads it or not.
        mapped(opened, [x for key, x in zip(parameters.names, arguments) if key in trace.arguments])
        outputs = list(_outputs(parameters.call(trace.admit(function, Path("function", name)), arguments)))
        for x in trace.inputs.arrays:
            if x.is_written:
                contents = trace.reshape(x.storage.read(), x.initial.shape)
                outputs.append(Output(f"{x.initial.name}_out", contents, array=trace.given.get(x.initial, x.memory)))
        trace.graph.outputs = [output.value for output in outputs]
        return outputs

    forced: list[tuple[Any, str]] = []
    while True:
        try:
            trace, outputs = attempt(function, lambda: _Standalone(name, fixed, free, strips_debugging(options)), run)
        except Refused as refusal:
            assert isinstance(refusal.trace, _Standalone)
            if integers := refusal.trace.integers:
                why = f"{', '.join(sorted(integers))} cannot be an input, and is fixed: {refusal.reason}"
                forced.append((refusal.source, why))
                fixed.update(integers)
                continue
            raise TraceError(located(f"{name} cannot be exported: {refusal.reason}", refusal.source)) from None
        assert isinstance(trace, _Standalone)
        if not (held := trace.held_numbers()):
            break
        fixed.update(held)
    for unknown in free.keys() - trace.freed:
        raise ValueError(f"`dynamic` names {unknown!r}, which is not an array argument of {name}")
    notices = [*forced, *trace.fallbacks]
    notices += [(None, f"what {name} stores in {label} is left out of the exported model") for label in _stores(trace)]
    size_names = {symbol.name: text for symbol, text in trace.inputs.size_names.items()}
    on_graph, on_model = split_passes(resolve(passes))
    optimized, steps = optimize(trace.graph, options, on_graph)
    assert isinstance(trace.effects, _Silenced)
    return Standalone(
        graph=trace.graph,
        optimized=optimized,
        steps=steps,
        outputs=outputs,
        call=_call(trace, function, parameters, values),
        options=options,
        has_users_passes=bool(passes),
        size_names=size_names,
        notices=notices,
        remaps=wants_remapping(options),
        model_passes=on_model,
        model_calls=trace.effects.model_calls,
    )
