"""Runs a graph that calls into Python: onnxruntime runs what lies between the calls, and Python steps the rest."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from tracer.backends.devices import DeviceArray, adopted, on_host
from tracer.backends.errors import RunError
from tracer.backends.providers import on_cpu, resolve
from tracer.backends.standard.convert import AS_WRITTEN, Finishing
from tracer.backends.standard.placement import Placed
from tracer.backends.standard.session import Session
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import INT64, Array, Graph, Node, TensorType, Value
from tracer.ir.interpreter import Interpreter
from tracer.ir.passes.analysis import free_variables
from tracer.ir.primitives import NATIVE, has_effect

Host: TypeAlias = Callable[..., Sequence[Any]]
_Start: TypeAlias = Callable[[Graph], Session]

# A constant up to this size is repeated in each segment, where it can simplify a lowering. Larger ones are passed in.
_LARGEST_REPEATED_CONSTANT = 64


def calls_python(node: Node) -> bool:
    """Whether the node, or one inside it, has no standard operators, so that Python has to run it."""
    return any(inner.op == "callback" or inner.op in NATIVE for inner in Graph(nodes=[node]).walk())


def _is_repeated(value: Value) -> bool:
    return value.constant is not None and value.constant.size <= _LARGEST_REPEATED_CONSTANT


class _Segment:
    """Consecutive nodes without a callback, as a graph whose symbols come and go as int64 scalars."""

    def __init__(self, nodes: list[Node], needed_later: set[Value | Symbol], start: _Start) -> None:
        values, symbols = free_variables(nodes)
        self.reads: list[Value | Symbol] = [*values, *symbols]
        self._inputs = [value for value in values if not _is_repeated(value)]
        self.outputs = [value for node in nodes for value in node.outputs if value in needed_later]
        defined = [node.defines for node in nodes if node.defines and not node.regions]
        self._symbols_out = [symbol for symbol in defined if symbol in needed_later]
        self.is_needed = bool(self.outputs or self._symbols_out) or any(map(has_effect, nodes))

        b = Builder(Graph(self._inputs, [value.node for value in values if value.node and _is_repeated(value)]))
        read_from_shapes = b.graph.input_symbols()
        self._symbols_in = [symbol for symbol in symbols if symbol not in read_from_shapes]
        for symbol in self._symbols_in:
            b.emit("bind", b.input(TensorType(INT64)), defines=symbol)
        b.graph.nodes += nodes
        b.graph.outputs = self.outputs + [b.size(symbol.dim) for symbol in self._symbols_out]
        self._graph, self._start = b.graph, start
        self._session: Session | None = None

    def load(self) -> Session:
        self._session = self._session or self._start(self._graph)
        return self._session

    def run(self, arrays: dict[Value, Array], sizes: dict[Symbol, int]) -> None:
        scalars = [np.array(sizes[symbol], INT64) for symbol in self._symbols_in]
        results = self.load()([arrays[value] for value in self._inputs] + scalars)
        arrays.update(zip(self.outputs, results))
        sizes.update(zip(self._symbols_out, map(int, results[len(self.outputs) :])))


_Plans: TypeAlias = dict[Graph, list[_Segment | Node]]


def _plan(graph: Graph, start: _Start, plans: _Plans) -> None:
    """Adds the steps of `graph` to `plans`, and those of each region that Python has to enter."""
    needed: set[Value | Symbol] = {*graph.outputs, *dims.symbols(*(d for x in graph.outputs for d in x.shape))}
    steps: list[_Segment | Node] = []
    for in_python, group in itertools.groupby((n for n in reversed(graph.nodes) if n.op != "constant"), calls_python):
        nodes = list(group)
        if in_python:
            steps += nodes
            needed.update(*free_variables(nodes))
            for region in (region for node in nodes for region in node.regions):
                _plan(region, start, plans)
        elif (segment := _Segment(nodes[::-1], needed, start)).is_needed:
            steps.append(segment)
            needed.update(segment.reads)
    plans[graph] = steps[::-1]


class _Call(Interpreter):
    """The state of one call."""

    def __init__(self, plans: _Plans, hosts: Sequence[Host]) -> None:
        super().__init__(hosts)
        self._plans = plans

    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        self.arrays.update(zip(graph.inputs, arguments))
        for step in self._plans[graph]:
            if isinstance(step, _Segment):
                step.run(self.arrays, self.sizes)
                continue
            # Python works on the host's copy. Later segments still get the device's.
            resident = {value: x for value in step.inputs if isinstance(x := self.arrays[value], DeviceArray)}
            self.arrays.update({value: on_host(x) for value, x in resident.items()})
            self.step(step)
            self.arrays.update(resident)
            if step.op == "callback":
                self.require_types(step.outputs, step.attrs["what"])
        return [self.arrays[value] for value in graph.outputs]

    def require_types(self, values: Sequence[Value], origin: str) -> None:
        for value in values:
            array, shape = self.arrays[value], tuple(dims.substitute(dim, self.sizes) for dim in value.shape)
            if (array.dtype, array.shape) != (value.dtype, shape):
                found, wanted = TensorType(array.dtype, array.shape), TensorType(value.dtype, shape)
                raise RunError(f"{origin} gave {found}, where the graph takes {wanted}")


class HybridSession:
    """As `Session`, for a graph with `callback` nodes. A segment gets its `session` when a call first reaches it."""

    def __init__(
        self,
        graph: Graph,
        providers: Any = None,
        finishing: Finishing = AS_WRITTEN,
        kept: Collection[int] = (),
        session: Callable[..., Session] = Session,
    ) -> None:
        wanted = resolve(providers)
        self.providers = [provider.name for provider in wanted]
        self._graph = graph
        self._defining_axes = graph.input_symbols()
        self._constants = {node.output: node.attrs["value"] for node in graph.walk() if node.op == "constant"}
        if not on_cpu(wanted):
            self._constants |= {value: adopted(x) for value, x in self._constants.items() if not _is_repeated(value)}
        # A value that is also an output of another kind has to come to the host.
        staying = {graph.outputs[n] for n in kept} - {x for n, x in enumerate(graph.outputs) if n not in kept}

        def start(segment: Graph) -> Session:
            return session(segment, wanted, finishing, [n for n, x in enumerate(segment.outputs) if x in staying])

        self._plans: _Plans = {}
        _plan(graph, start, self._plans)
        for step in itertools.chain(*reversed(self._plans.values())) if finishing.edit else ():
            # A pass that fails has to do so before the call has had any effect.
            if isinstance(step, _Segment):
                step.load()
        self._fresh = {value for step in self._plans[graph] if isinstance(step, _Segment) for value in step.outputs}

    def placed(self) -> list[Placed]:
        """Where each node runs. This loads the segments that no call has reached."""
        steps = itertools.chain(*reversed(self._plans.values()))
        return [node for step in steps if isinstance(step, _Segment) for node in step.load().placed()]

    def __call__(self, arrays: Sequence[Array], hosts: Sequence[Host] = ()) -> list[Array]:
        """`hosts[slot](*arrays)` runs a callback, on copies of its operands, and returns a sequence of arrays."""
        graph, state = self._graph, _Call(self._plans, hosts)
        if (ranks := [x.ndim for x in arrays]) != (wanted := [value.ndim for value in graph.inputs]):
            raise RunError(f"the graph takes arrays of ranks {wanted}, not {ranks}")
        state.sizes = {symbol: arrays[position].shape[axis] for symbol, (position, axis) in self._defining_axes.items()}
        state.arrays = self._constants | dict(zip(graph.inputs, arrays))
        state.require_types(graph.inputs, "the caller")
        results, unclaimed = [], set(self._fresh)
        for value, array in zip(graph.outputs, state.call(graph, arrays)):
            # Anything but a segment's result may be an argument, a constant or another result.
            results.append(array if value in unclaimed else np.array(array, order="C"))
            unclaimed.discard(value)
        return results
