"""A compiled call as one entry of the tape: a forward graph that also returns what a backward graph needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.autograd.arrays import RecordingArray, is_traced_float, plain, recorded, source_of
from tracer.autograd.modes import traced_mode
from tracer.autograd.pullbacks import with_leaves
from tracer.autograd.watching import Watching
from tracer.backends.executable import load, wants_remapping
from tracer.backends.onnx_pass import split_passes
from tracer.backends.stores import Donation
from tracer.capture.objects import MadeObject
from tracer.capture.proxies import recording
from tracer.capture.recording import Recording
from tracer.capture.rendering import RuntimeObject
from tracer.control.forms import Alternatives
from tracer.control.runs import has_runs
from tracer.entry import Settings
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, INT64, Graph, TensorType, Value
from tracer.ir.passes import optimize
from tracer.ir.passes.analysis import defined_in, free_variables
from tracer.ir.passes.dead_code import sweep
from tracer.ir.passes.registry import resolve
from tracer.ir.splicing import Splice
from tracer.ir.transforms.residuals import FREE_TO_REPEAT
from tracer.settings import get_options
from tracer.tracing.dispatch import implements, leaves, mapped
from tracer.tracing.trace import Unsupported
from tracer.tracing.values import new_array


class _Backward:
    """Its inputs are a ruler for each size in `measured`, then what the forward graph kept, then the cotangents."""

    def __init__(self, graph: Graph, examples: dict[Symbol, int], measured: int, chosen: list[int]) -> None:
        self._graph, self._examples, self._measured, self.chosen = graph, examples, measured, chosen
        self._run: Callable[..., Sequence[Any]] | None = None

    def _load(self, settings: Settings) -> Callable[..., Sequence[Any]]:
        options, (on_graph, on_model) = get_options() | dict(settings.options), split_passes(resolve(settings.passes))
        graph, remaps = optimize(self._graph, options, on_graph)[0], wants_remapping(options)
        return load(graph, options["kernels"], settings.providers, self._examples, {}, Donation(), remaps, on_model).run

    def __call__(self, settings: Settings, kept: list[Any], hosts: tuple[Any, ...], seeds: list[Any]) -> Sequence[Any]:
        self._run = self._run or self._load(settings)
        rulers = [np.empty(int(size), bool) for size in kept[: self._measured]]
        arrays = [np.asarray(x, order="C") for x in (*kept[self._measured :], *seeds)]
        return self._run(*rulers, *arrays, *([hosts] if hosts else []))


class _Code(RuntimeObject):
    def __init__(self, code: str) -> None:
        self.code = code


def _standing_alone(trace: Recording, draft: Graph, chosen: list[int]) -> tuple[_Backward, list[Value]]:
    """`draft` reads the forward graph's values and sizes as if it could. Gives those that have to be kept for it."""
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
        raise Unsupported("its gradient needs a list that a loop appends to")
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
    return _Backward(b.graph, examples, len(measured), chosen), [*(trace.size(s.dim) for s in measured + signed), *kept]


def split(function: Callable[..., Any], operands: Any, wanted: tuple[int, ...], uncompiled: Uncompiled) -> Any:
    """Traced, it gives the result, its `_Backward`, the arrays and hosts for that, and the parameters that it used."""
    return uncompiled()


@implements(split, always=True)
def _split(function: Callable[..., Any], operands: Any, wanted: tuple[int, ...], uncompiled: Any) -> Any:
    trace, watching, flat = recording(), Watching(), list(leaves(operands))
    copies = {int(n): watching.watched(flat[int(n)]) for n in wanted}
    with traced_mode().changed(watching=watching, anchor=watching.anchor):
        output = mapped(trace.plain, function(*with_leaves(operands, copies)))
    results = list(leaves(output))
    if has_runs(output) or any(isinstance(y, MadeObject | Alternatives) for y in results):
        raise Unsupported("under autograd.record() it returns something other than arrays in tuples, lists and dicts")
    if any(map(is_traced_float, leaves([*trace.journals, trace.effects.appended]))):
        raise Unsupported("under autograd.record() it stores an array outside itself, whose gradient would be lost")
    chosen = [n for n, y in enumerate(results) if is_traced_float(y)]
    ys, used = [results[n].value for n in chosen], list(watching.parameters.values())
    sources = [x.value for x in (*copies.values(), *(copy for _, copy in used))]
    with trace.inside(region := trace.new_region()):
        region.graph.outputs = watching.pulled_back([(y, trace.input(y.type)) for y in ys], sources)
    backward, kept = _standing_alone(trace, sweep(region.graph), chosen)
    hosts = _Code(f"({''.join(f'host{slot}, ' for slot in range(len(trace.effects.hosts)))})")
    # The tape takes the results for its own, so none may be the caller's memory.
    output = with_leaves(output, {n: new_array(y) for n, y in zip(chosen, ys) if y.shape})
    return output, _Code(trace.guards.constant(backward)), [*map(new_array, kept)], hosts, [p for p, _ in used]


class Uncompiled:
    """Makes the call on recording arrays, where it cannot be traced. To a trace it is an object that is passed on."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call, self.has_run = call, False

    def __call__(self) -> Any:
        self.has_run = True
        return self._call()


def call_recorded(run: Callable[..., Any], settings: Settings, operands: Any, uncompiled: Uncompiled) -> Any:
    """`run(operands, wanted, uncompiled)` is compiled, and gives what `split` gives."""
    given = list(leaves(operands))
    wanted = tuple(n for n, x in enumerate(given) if source_of(x) is not None)
    returned = run(mapped(plain, operands), wanted, uncompiled)
    if uncompiled.has_run:
        return returned
    output, backward, kept, hosts, parameters = returned
    results, origins = (
        list(leaves(output)),
        [*(given[n] for n in wanted), *(RecordingArray(None, p) for p in parameters)],
    )
    made = recorded([results[n] for n in backward.chosen], origins, functools.partial(backward, settings, kept, hosts))
    return with_leaves(output, dict(zip(backward.chosen, made)))
