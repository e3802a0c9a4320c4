"""The passes for a file, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tracer.backends.standard.collecting import collected
from tracer.backends.standard.rewrite import checks, fourier, margins, networks, reductions, sizes, sorts, views
from tracer.backends.standard.rewrite.context import Context, Rules
from tracer.ir.graph import Graph
from tracer.ir.passes import Step
from tracer.ir.passes.builtin.complex_parts import is_complex, split_complex
from tracer.ir.passes.builtin.composites import expand_composites
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.engine import Rewrite, record
from tracer.ir.passes.pipeline import GraphDriver
from tracer.ir.verifier import verify

# A slice may sink through a long graph by one node in each turn, which soon stops paying.
_MOST_TURNS = 6
# A pass: its name, the option that switches it, and what it does.
_Row = tuple[str, str, Callable[[Graph], Graph]]


def _applying(rules: Rules, opset: int) -> Callable[[Graph], Graph]:
    def run(graph: Graph) -> Graph:
        is_relevant = any(map(rules.matching, graph.op_counts()))
        return sweep(Context(rules, graph, opset).copy(graph)) if is_relevant else graph

    return run


def _without_complex(graph: Graph) -> Graph:
    for node in graph.walk():
        if any(map(is_complex, (*node.inputs, *node.outputs))):
            record(Rewrite("split_complex", node))
    return split_complex(graph)


def for_file(graph: Graph, options: Mapping[str, bool], opset: int, kernels: bool = False) -> tuple[Graph, list[Step]]:
    """The graph to write, and the steps that lead to it. With `kernels`, it is only what those cannot do better."""
    driver = GraphDriver(graph, options, is_file=True)

    def row(name: str, option: str, rules: Rules) -> _Row:
        return name, option, _applying(rules, opset)

    shapes, operators = "shape_optimization", "remapping"
    idle_checks, top_k = row("checks", "dependency_optimization", checks.RULES), row("top_k", operators, sorts.RULES)
    compose_views = row("views", shapes, views.RULES)
    # Each round ends before the next begins, whose rules would hide what this one's look for.
    rounds: list[list[_Row]] = [
        [("sizes", shapes, sizes.share_symbols), idle_checks],
        [("composites", shapes, expand_composites)],
        [("collecting", "loop_optimization", collected)],
        [row("power", operators, fourier.POWER)],
        [top_k, row("fourier", operators, fourier.RULES), row("padding", operators, margins.RULES), compose_views],
        [("sizes", shapes, sizes.use_checked_sizes), idle_checks, compose_views],
        [row("means", operators, reductions.MEANS)],
        [row("operators", operators, networks.RULES), row("extremes", operators, sorts.EXTREMES)],
        [row("attention", operators, networks.ATTENTION), row("reductions", operators, reductions.RULES)],
        [row("gathers", shapes, views.GATHERS)],
    ]
    if options.get("disable_meta_optimizer"):
        return graph, []
    if driver.step("complex_parts", _without_complex):
        driver.settle(driver.defaults)
    for passes in [[top_k, row("fourier", operators, fourier.BESIDE_KERNELS)]] if kernels else rounds:
        for _ in range(_MOST_TURNS):
            if not [name for name, option, run in passes if driver.is_on(name, option) and driver.step(name, run)]:
                break
            driver.settle(driver.defaults)
    verify(driver.graph)
    return driver.graph, driver.steps
