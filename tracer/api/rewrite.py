"""`tracer.Rewrite`: a pass given as two NumPy functions."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.compiler.export import trace_standalone
from tracer.compiler.options import get_options
from tracer.compiler.parameters import Parameters
from tracer.errors import TraceError
from tracer.frontend.core.spec import Spec
from tracer.ir.dims import Dim, Expr, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes import Pass, optimize, patterns
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.splicing import Splice, symbol_maker

_Function = Callable[..., Any]
_PROBED_SHAPES = [(6,) * rank for rank in (2, 1, 3, 0, 4, 5)]
# To learn a pattern's outline it is traced on arrays of each of these kinds, where it takes them.
_PROBES = [Spec(shape, dtype) for dtype in (np.float32, np.int32, bool) for shape in _PROBED_SHAPES]


class Rewrite(Pass):
    """A pass that replaces one NumPy formula by another.

    Each argument of the pattern stands for any array. A place matches if tracing the pattern on the arrays there gives
    just its operations, either as traced or as the default passes leave them. The operands of `+`, `*` and the like may
    be swapped.

    Give the two functions to the constructor, or define them in a subclass, which can then be registered. There they
    need no `self`, but one that takes it can read the options of the pass. See docs/passes.md.

    Args:
        pattern: A function that computes what to look for. It has one result, uses all its arguments, and has no loop
            or branch that depends on the data.
        replacement: A function of the same arguments, whose result has the same dtype and shape.

    Raises:
        TypeError: A function is missing, or the two take different numbers of arguments.

    Example:
        >>> accurate = tracer.Rewrite(lambda x: np.log(1 + x), lambda x: np.log1p(x))
        >>> tracer.function(lambda x: np.log(x + 1), passes=[accurate])(np.array([1e-20]))
        array([1.e-20])
    """

    pattern: _Function
    replacement: _Function

    def __init__(self, pattern: _Function | None = None, replacement: _Function | None = None, /) -> None:
        self.__dict__.update((k, f) for k, f in (("pattern", pattern), ("replacement", replacement)) if f is not None)
        self._functions()

    def _functions(self) -> list[_Function]:
        found = []
        for name in ("pattern", "replacement"):
            if not callable(function := getattr(self, name, None)):
                raise TypeError(f"{type(self).__name__} needs a function as its {name}, not {function!r}")
            is_plain = inspect.ismethod(function) and Parameters(function.__func__).names[:1] not in (["self"], ["cls"])
            found.append(function.__func__ if is_plain else function)
        if len({len(_required(function)) for function in found}) > 1:
            raise TypeError("a pattern and its replacement take the same number of arguments")
        return found

    def run(self, graph: Graph) -> Graph:
        pattern, replacement = map(_Traces, self._functions())
        outlines, new_symbol, rules = pattern.outlines(), symbol_maker(graph), Rules()

        def replace(b: Rewriter, node: Node) -> Value | None:
            if len(node.outputs) != 1 or node.regions:
                return None
            old = node.output
            for arguments in itertools.chain(*(patterns.candidates(outline, old) for outline in outlines)):
                try:
                    variants, sizes = pattern.for_values(arguments)
                except TraceError:
                    continue
                if any(patterns.computes(variant, arguments, sizes(variant), old) for variant in variants):
                    (new, _), sizes = replacement.for_values(arguments)
                    (value,) = Splice(b, new_symbol, sizes(new)).inline(new, arguments)
                    if value.type != old.type:
                        raise TypeError(f"the replacement gives {value.type} where the pattern gives {old.type}")
                    return value
            return None

        replace.__name__, replace.__doc__ = type(self).__name__, "It matches the pattern of a rewrite."
        rules.on()(replace)
        result = rewrite(graph, rules)
        return sweep(result) if {n.id for n in result.walk()} != {n.id for n in graph.walk()} else result


def _required(function: _Function) -> list[str]:
    return [name for name, p in inspect.signature(function).parameters.items() if p.default is p.empty]


class _Traces:
    """A function's graphs, as traced and as the default passes leave them, for any types of arguments."""

    def __init__(self, function: _Function) -> None:
        self._function, self._parameters, self._required = function, Parameters(function), _required(function)
        self._graphs: dict[tuple[Spec, ...], list[Graph]] = {}

    def _for_specs(self, specs: tuple[Spec, ...]) -> list[Graph]:
        if specs not in self._graphs:
            values, options = self._parameters.bind(*specs), get_options() | {"disable_meta_optimizer": True}
            graph = trace_standalone(self._function, self._parameters, values, self._required, options, ()).traced
            if len(graph.outputs) != 1:
                raise TypeError(f"{graph.name} must return one array, and write to none")
            self._graphs[specs] = [graph, optimize(graph, {})[0]]
        return self._graphs[specs]

    def outlines(self) -> list[Graph]:
        """The distinct graphs that the function gives on the probes, by which candidate matches are found."""
        found: dict[tuple[str, ...], Graph] = {}
        errors = []
        for probe in _PROBES:
            try:
                for graph in self._for_specs((probe,) * len(self._required)):
                    found.setdefault(tuple(node.op for node in graph.nodes), graph)
            except TraceError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        first = sweep(rewrite(next(iter(found.values())), Rules()))
        if unused := [x.name for x in first.inputs if not any(x in node.inputs for node in first.walk())]:
            raise ValueError(f"the pattern computes nothing from its argument {unused[0]}")
        return [graph for graph in found.values() if graph.outputs[0].node]

    def for_values(self, arguments: Sequence[Value]) -> tuple[list[Graph], Callable[[Graph], dict[Symbol, Dim]]]:
        """The graphs for the types of `arguments`, and a function from such a graph to the sizes of its symbols."""
        names: dict[Expr, str] = {}
        shapes = (
            [d if isinstance(d, int) else names.setdefault(d, f"n{len(names)}") for d in x.shape] for x in arguments
        )

        def sizes(graph: Graph) -> dict[Symbol, Dim]:
            return {symbol: arguments[n].shape[axis] for symbol, (n, axis) in graph.input_symbols().items()}

        return self._for_specs(tuple(Spec(shape, x.dtype) for shape, x in zip(shapes, arguments))), sizes
