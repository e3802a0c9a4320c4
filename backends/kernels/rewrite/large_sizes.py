"""Compiles a graph for sizes that are not tiny, and for the others only when one comes.

Where a size may be 0 or 1, so may the parts of a rolled or padded array, and code that allows for that is slower.

A size that is at least 32 in the traced call is taken to be at least 8.
"""

from __future__ import annotations

from collections.abc import Mapping

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import Graph, IRError
from tracer.ir.splicing import Splice, substituted, symbol_maker

_LEAST, _CLEARLY_MORE = 8, 32


def with_large_sizes(
    graph: Graph, examples: Mapping[Symbol, int], strides: Mapping[int, Shape]
) -> tuple[Graph, Mapping[Symbol, int], Mapping[int, Shape]] | None:
    """Copies of the arguments, in which each size that is large in `examples` is known to be at least 8.

    Returns None if there is no such size, or if the graph makes no sense with that bound.
    """
    large = {s: Symbol(s.name, _LEAST) for s in _large(graph, examples)}
    if not large:
        return None
    b = Builder(Graph(name=graph.name))
    splice = Splice(b, symbol_maker(graph), {old: new.dim for old, new in large.items()})
    try:
        b.graph.outputs = splice.inline(graph, [b.input(splice.type(value), value.name) for value in graph.inputs])
    except (IRError, ZeroDivisionError):
        # A branch that only tiny sizes take need not make sense for others.
        return None
    if any(dims.proves(-1, size) for node in b.graph.walk() for value in node.outputs for size in value.shape):
        # Nor need its shapes, as where short arrays are padded with `4 - n` zeros.
        return None
    for copy, node in zip(b.graph.walk(), graph.walk()):
        copy.id = node.id
    examples = {dims.as_symbol(splice.sizes.get(symbol, 0)) or symbol: size for symbol, size in examples.items()}
    return b.graph, examples, {n: type(steps)(substituted(steps, splice.sizes)) for n, steps in strides.items()}


def _large(graph: Graph, examples: Mapping[Symbol, int]) -> dict[Symbol, tuple[int, int]]:
    return {s: place for s, place in graph.input_symbols().items() if examples.get(s, 0) >= _CLEARLY_MORE}
