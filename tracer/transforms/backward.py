"""A backward graph that runs after the forward call has ended, on arrays that the call kept for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.backends.stores import Donation
from tracer.compiler.options import Settings, get_options
from tracer.compiler.pipeline import Pipeline
from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.values import new_array, result
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.objects.functions import SelfTracing
from tracer.frontend.objects.proxies import RuntimeObject
from tracer.frontend.recording.recording import recording
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, INT64, Graph, TensorType, Value
from tracer.ir.parser import parse
from tracer.ir.passes.analysis import defined_in, free_variables
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.splicing import Splice
from tracer.ir.transforms.residuals import FREE_TO_REPEAT
from tracer.transforms import steps


class Code(RuntimeObject):
    """A Python expression that the generated code of a call evaluates to get a part of its result."""

    def __init__(self, code: str) -> None:
        self.code = code


class Backward(SelfTracing):
    """A backward graph as a function, compiled at its first call.

    Its inputs are a *ruler* for each of its `measured` sizes, then the arrays that the forward graph kept, and then the
    cotangents. A ruler is an empty array whose length gives the size.
    """

    def __init__(self, graph: Graph, examples: dict[Symbol, int], measured: int) -> None:
        self._graph, self._examples, self._measured = graph, examples, measured
        self._run: Callable[..., Sequence[Any]] | None = None

    def __reduce__(self) -> Any:
        return _from_text, (str(self._graph), self._measured)

    def with_rulers(self, kept: list[Any]) -> list[Any]:
        """`kept`, with a ruler in place of each size at its start."""
        return [*(np.empty(int(size), bool) for size in kept[: self._measured]), *kept[self._measured :]]

    def _load(self, settings: Settings) -> Callable[..., Sequence[Any]]:
        pipeline = Pipeline(get_options() | dict(settings.options), settings.passes, settings.providers)
        return pipeline.load(pipeline.optimize(self._graph), self._examples, {}, Donation()).executable.run

    def __call__(self, inputs: list[Any], hosts: tuple[Any, ...], settings: Settings | None = None) -> list[Any]:
        self._run = self._run or self._load(settings or Settings())
        arrays = [np.asarray(x, value.dtype, "C") for x, value in zip(inputs, self._graph.inputs, strict=True)]
        return [y if y.shape else y[()] for y in self._run(*arrays, *([hosts] if hosts else []))]

    def _traced_call_(self, inputs: Iterable[Any], hosts: object) -> list[Any]:
        trace, given = recording(), list(inputs)
        if call := next((node for node in self._graph.walk() if node.op == "callback"), None):
            refuse(f"the pullback of a vjp from outside this function holds {call.attrs['what']}")
        rulers = zip(self._graph.input_symbols(), given[: self._measured])
        splice = Splice(trace, trace.symbol, {symbol: ruler.dims[0] for symbol, ruler in rulers})
        values = [steps.paired(x, splice.type(value)) for x, value in zip(given, self._graph.inputs)]
        return [*map(result, splice.inline(self._graph, values))]


def _from_text(text: str, measured: int) -> Backward:
    return Backward(parse(text), {}, measured)


def _standing_alone(draft: Graph) -> tuple[Backward, list[Value]]:
    """Makes a `Backward` of `draft`, which reads the forward graph's values and sizes directly.

    It also returns the values that the forward call has to keep. Those that cost nothing are computed again instead.
    """
    trace = recording()
    values, symbols = free_variables(draft.nodes)
    own = defined_in(draft)
    pending: list[Value | Symbol] = [*values, *draft.outputs, *symbols]
    pending += dims.symbols(*(size for x in draft.inputs for size in x.shape))
    needed: dict[Value | Symbol, None] = {}
    repeated = set()
    while pending:
        if (item := pending.pop()) in needed or item in own:
            continue
        needed[item] = None
        if isinstance(item, Symbol):
            pending += dims.symbols(*(end for end in (item.low, item.high) if end is not None))
        elif item.node and item.op in FREE_TO_REPEAT:
            repeated.add(item.node)
            pending += [each for part in free_variables([item.node]) for each in part]
        else:
            pending += dims.symbols(*item.shape)
    made = [y for node in trace.graph.nodes for y in node.outputs if node not in repeated]
    kept = [x for x in (*trace.graph.inputs, *made) if x in needed]
    if any(x.type.is_stack for x in kept):
        refuse("its gradient needs a list that a loop appends to")
    sizes = sorted((x for x in needed if isinstance(x, Symbol)), key=lambda symbol: symbol.name)
    in_shapes = dims.symbols(*(size for x in (*kept, *draft.inputs) for size in x.shape))
    measured = [s for s in sizes if s in in_shapes or (isinstance(s.low, int) and s.low >= 0)]
    signed = [s for s in sizes if s not in measured]
    b = Builder(Graph(name="backward"))
    splice = Splice(b, trace.symbol)
    for symbol in measured:
        b.input(TensorType(BOOL, (symbol.dim,)))
    for symbol in signed:
        b.emit("bind", b.input(TensorType(INT64)), defines=symbol)
    splice.values.update((x, b.input(x.type)) for x in kept)
    for node in filter(repeated.__contains__, trace.graph.nodes):
        splice.node(node)
    b.graph.outputs = splice.inline(draft, [b.input(x.type) for x in draft.inputs])
    examples = {symbol: trace.examples[symbol] for symbol in measured if symbol in trace.examples}
    return Backward(b.graph, examples, len(measured)), [*(trace.size(s.dim) for s in measured + signed), *kept]


def set_aside(results: Sequence[Value], pull: Callable[[list[tuple[Value, Value]]], list[Value]]) -> tuple[Any, ...]:
    """Traces `pull` into a backward graph of its own.

    The traced call returns what this gives. Its caller then gets the `Backward`, the arrays that were kept for it, and
    the host functions that it calls.
    """
    trace = recording()
    with trace.inside(region := trace.new_region()):
        region.graph.outputs = pull([(y, trace.input(y.type)) for y in results])
    backward, kept = _standing_alone(sweep(region.graph))
    hosts = Code(trace.effects.table() if "callback" in region.graph.op_counts() else "()")
    trace.inputs.unseen.update(kept)
    return Code(trace.guards.code(backward)), [*map(new_array, kept)], hosts


def for_later(watched: steps.Watch, results: list[Any]) -> Any:
    """The backward graph of `results`, as `set_aside` gives it.

    Only a trace can make one. Plain Python gets here only after a trace has failed, whose error is then raised.
    """


@implements(for_later, always=True)
def _for_later(watched: steps.Watch, results: list[Any]) -> Any:
    return set_aside([tensor(y).value for y in results], watched.pulled_back)
