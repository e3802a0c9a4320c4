"""Traces a function into a graph that stands on its own."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import re
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.executable import wants_remapping
from tracer.backends.onnx_pass import split_passes
from tracer.capture.attempt import Refused, attempt, first_line
from tracer.capture.effects import Effects
from tracer.capture.inputs import History, identifier
from tracer.capture.objects import OutsideObject
from tracer.capture.proxies import Container, Proxy
from tracer.capture.recording import Recording
from tracer.control.forms import number_type
from tracer.errors import TraceError, located
from tracer.exporting.arguments import FreeAxes, free_axes, is_data, told_apart
from tracer.exporting.outputs import Output, results
from tracer.exporting.places import growing_lists
from tracer.exporting.state import State, Stuck, name_of
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Array, Graph, Source, TensorType, Value
from tracer.ir.passes import Pass, Step, optimize
from tracer.ir.passes.custom import NamedPass
from tracer.ir.passes.registry import resolve
from tracer.numpy_api.operands import as_dtype
from tracer.parameters import Parameters
from tracer.settings import strips_debugging
from tracer.spec import Spec, is_constant
from tracer.tracing.dispatch import mapped
from tracer.tracing.guards import Path
from tracer.tracing.trace import OtherType, Unsupported, user_line
from tracer.tracing.values import Recipe, TracedArray, TracedNumber, TracedScalar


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

    def announce(self, what: str) -> None:
        self._begin(what)

    def _begin(self, what: str) -> None:
        raise Unsupported(f"{what} runs in Python, which an ONNX model cannot do")


class FileTrace(Recording):
    """What lies under an argument that is not `static` is an input. So is `state`. All else is taken as it is now.

    `static` holds the names of parameters, and the labels of single numbers inside them.
    """

    has_guards = False

    def __init__(
        self, name: str, static: Collection[str], dynamic: FreeAxes, strips_debugging: bool, state: State
    ) -> None:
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
        # By the id of its stand-in, each array or `Spec` among the arguments.
        self.originals: dict[int, Any] = {}
        # The inputs that are state, and the array or number that each holds now.
        self.state, self.starts = state, dict[Value, Any]()
        self.outputs: list[Output] = []
        # Whether some array has one type here, where in Python that depends on the data.
        self.has_fixed_types = False

    def is_input(self, path: Path) -> bool:
        return path.parameter in self.arguments and not any(x in self._static for x in (path.parameter, path.label))

    def declared_array(self, array: Array, path: Path) -> TracedArray | None:
        if not self.is_input(path) or is_constant(array):
            return None
        declared = self.admit_spec(Spec(array.shape, array.dtype), path)
        self.given[self.graph_inputs[-1]] = self.originals[id(declared)] = array
        return declared

    def admit_array(self, array: Array, path: Path) -> TracedArray:
        made: TracedArray = (
            self.state_input(array, path) if self.state.takes(array) else self.inputs.frozen(array, path)
        )
        return made

    def state_input(self, start: Any, path: Path, growing: Collection[int] = ()) -> Any:
        name, array = name_of(path), np.asarray(start)
        if number_type(start):
            value = self.inputs.add(TensorType(as_dtype(array.dtype)), "", name)
            made: Any = TracedScalar(value) if isinstance(start, np.generic) else TracedNumber(value)
        else:
            shape = [None if axis in growing else size for axis, size in enumerate(array.shape)]
            made = self.inputs.declared(self._with_free_axes(Spec(shape, array.dtype), Path("", name)), name, array)
            made.view_of.storage.path = path
        self.starts[self.graph_inputs[-1]] = array
        return made

    def admit_spec(self, spec: Spec, path: Path) -> TracedArray:
        declared = self.inputs.declared(self._with_free_axes(spec, path), path.label)
        self.given[self.graph_inputs[-1]] = self.originals[id(declared)] = spec
        return declared

    def _with_free_axes(self, spec: Spec, path: Path) -> Spec:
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
        return Spec(shape, spec.dtype)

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

    def check(self, condition: Value, error: Exception) -> None:
        if isinstance(error, OtherType):
            self.has_fixed_types = True
        else:
            super().check(condition, error)

    def stretches(self, *sizes: Dim) -> bool:
        """For the free axes of inputs, and the counts of masks. Other sizes, those of slices above all, are checked."""
        definers = (self._definers.get(symbol) for symbol in dims.symbols(*sizes) if symbol not in self.size_code)
        return all(node and node.op == "flatnonzero" for node in definers)

    def call_on_host(self, recipe: Recipe) -> Any:
        return None

    def held_numbers(self) -> set[str]:
        """The numeric inputs whose values Python asked for."""
        held = " ".join(guard.line for guard in self.guards.steps if guard.is_hold)
        return {
            label for label, path in self.numbers.items() if re.search(rf"(?<!\w){re.escape(path.code)}(?!\w)", held)
        }


class Call(NamedTuple):
    """What it takes to make the traced call in Python, and to undo it."""

    run: Callable[[Sequence[Any]], Any]
    source: Source | None
    values: tuple[Any, ...]
    # For each input of the graph that is not state, the array, `Spec` or number among `values`.
    examples: list[Any]
    # The outside objects that it meets with their labels, the ids of those that hold inputs, and the arrays it writes.
    objects: list[tuple[Any, str]]
    argument_objects: set[int]
    written: list[Array]
    has_state: bool


def _call(trace: FileTrace, function: Any, parameters: Parameters, values: tuple[Any, ...]) -> Call:
    # A module gains attributes when it imports lazily, and must keep them. One that is stored in is met as a dict too.
    return Call(
        functools.partial(parameters.call, function),
        first_line(function),
        values,
        [trace.given[value] for value in trace.graph.inputs if value not in trace.starts],
        [pair for pair in trace.state.objects.values() if not isinstance(pair[0], types.ModuleType)],
        {
            id(real)
            for real, item, path in trace.membrane.met()
            if isinstance(item, OutsideObject | Container) and trace.is_input(path)
        },
        trace.state.arrays,
        bool(trace.starts or trace.state.left_out),
    )


def _admit_function(trace: FileTrace, function: Any, name: str) -> Any:
    """The object of a bound method, or one that is called, is `self` in the names of its arrays."""
    if isinstance(function, types.MethodType):
        trace.admit(function.__self__, Path("function.__self__", "self"))
    is_object = isinstance(getattr(type(function), "__call__", None), types.FunctionType)  # noqa: B004
    return trace.admit(function, Path("function", "self" if is_object else name))


def _growing_list(trace: FileTrace, source: Source | None = None) -> Stuck | None:
    for path in growing_lists(trace):
        if not trace.is_input(path):
            return Stuck(
                f"{path.label} is a list that is read and appended to, which a file cannot carry from call to call. "
                "Keep an array there, and let it grow by np.concatenate",
                source,
            )
    return None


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
    has_fixed_types: bool
    # What the last inputs, which are state, hold now.
    starts: list[Array]
    # Why no file may be written, though the graph is that of the next call.
    obstacle: TraceError | None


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

    def run(trace: Any) -> None:
        trace.arguments = data
        arguments = [
            trace.admit(x, Path(f"values[{n}]", key, key)) for n, (key, x) in enumerate(zip(parameters.names, values))
        ]
        # Every array among the arguments is an input, in order, whether the function reads it or not.
        mapped(opened, [x for key, x in zip(parameters.names, arguments) if key in trace.arguments])
        callee = _admit_function(trace, function, name)
        trace.state.begin(trace)
        trace.outputs = [*results(parameters.call(callee, arguments)), *trace.state.end(trace)]
        trace.graph.outputs = [output.value for output in trace.outputs]
        trace.graph.inputs.sort(key=trace.starts.__contains__)

    forced: list[tuple[Any, str]] = []

    def traced(state: State) -> FileTrace:
        while True:
            try:
                trace, _ = attempt(
                    function, lambda: FileTrace(name, fixed, free, strips_debugging(options), state), run
                )
            except Refused as refusal:
                assert isinstance(refusal.trace, FileTrace)
                if not (integers := refusal.trace.integers):
                    raise
                why = f"{', '.join(sorted(integers))} cannot be an input, and is fixed: {refusal.reason}"
                forced.append((refusal.source, why))
                fixed.update(integers)
                continue
            assert isinstance(trace, FileTrace)
            if not (held := trace.held_numbers()):
                return trace
            fixed.update(held)

    def refused(problem: Refused | Stuck) -> TraceError:
        source = problem.source or first_line(function)
        return TraceError(located(f"{name} cannot be exported: {problem.reason}", source))

    try:
        trace, obstacle = traced(State()), None
    except Refused as refusal:
        assert isinstance(refusal.trace, FileTrace)
        raise refused(_growing_list(refusal.trace, refusal.source) or refusal) from None
    try:
        trace = trace.state.settled(traced, trace)
        if stuck := _growing_list(trace):
            raise stuck
        for unknown in free.keys() - trace.freed:
            raise ValueError(f"`dynamic` names {unknown!r}, which is not an array argument of {name}, nor its state")
    except Stuck as problem:
        obstacle = refused(problem)
    left_out = (f"what {name} stores in {label} is left out of the exported model" for label in trace.state.left_out)
    notices = [*forced, *trace.fallbacks, *((None, notice) for notice in left_out)]
    size_names = {symbol.name: text for symbol, text in trace.inputs.size_names.items()}
    on_graph, on_model = split_passes(resolve(passes))
    optimized, steps = optimize(trace.graph, options, on_graph)
    assert isinstance(trace.effects, _Silenced)
    return Standalone(
        graph=trace.graph,
        optimized=optimized,
        steps=steps,
        outputs=trace.outputs,
        call=_call(trace, function, parameters, values),
        options=options,
        has_users_passes=bool(passes),
        size_names=size_names,
        notices=notices,
        remaps=wants_remapping(options),
        model_passes=on_model,
        model_calls=trace.effects.model_calls,
        has_fixed_types=trace.has_fixed_types,
        starts=list(trace.starts.values()),
        obstacle=obstacle,
    )
