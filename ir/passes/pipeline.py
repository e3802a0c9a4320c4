"""The default passes, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tracer.ir.graph import Graph
from tracer.ir.passes import arithmetic, branches, folding, identities, loops, masks, shapes, transposes
from tracer.ir.passes.common_subexpressions import share_common_subexpressions
from tracer.ir.passes.custom import NamedPass, Pass, Step, run_pass, verified
from tracer.ir.passes.dead_code import remove_dead_code
from tracer.ir.passes.engine import Rules, recording, rewrite
from tracer.ir.passes.invariants import hoist_invariants
from tracer.ir.passes.registry import resolve


def _applying(rules: Rules) -> Callable[[Graph], Graph]:
    def run(graph: Graph) -> Graph:
        # Looking is much cheaper than copying.
        return rewrite(graph, rules) if any(map(rules.matching, graph.op_counts())) else graph

    return run


# Each default pass: its name, the option that switches it, and what it does.
_DEFAULTS: list[tuple[str, str, Callable[[Graph], Graph]]] = [
    ("identities", "dependency_optimization", _applying(identities.RULES)),
    ("shapes", "shape_optimization", _applying(shapes.RULES)),
    ("constant_folding", "constant_folding", _applying(folding.RULES)),
    ("arithmetic", "arithmetic_optimization", _applying(arithmetic.RULES)),
    ("transposes", "layout_optimizer", _applying(transposes.RULES)),
    ("common_subexpressions", "common_subgraph_elimination", share_common_subexpressions),
    ("branches", "dependency_optimization", _applying(branches.RULES)),
    ("loops", "loop_optimization", _applying(loops.RULES)),
    ("masks", "dependency_optimization", _applying(masks.RULES)),
    ("dead_code", "dependency_optimization", remove_dead_code),
    ("loop_invariants", "loop_optimization", hoist_invariants),
]
_MOST_ROUNDS = 8


def optimize(
    graph: Graph, options: Mapping[str, bool], extra: Sequence[Pass | str | NamedPass] = ()
) -> tuple[Graph, list[Step]]:
    """Runs the default passes that `options` leaves on, until they change nothing, and then the extra ones."""
    steps: list[Step] = []
    defaults = [
        (name, run)
        for name, option, run in _DEFAULTS
        if options.get(option, True) and not (name == "identities" and options.get("disable_model_pruning"))
    ]
    idle = 0
    for name, run in [] if options.get("disable_meta_optimizer") else defaults * _MOST_ROUNDS:
        with recording() as rewrites:
            result = run(graph)
        idle = 0 if rewrites else idle + 1
        if rewrites:
            graph = verified(repr(name), graph, result)
            steps.append(Step(name, rewrites, graph))
        elif idle == len(defaults):
            break
    for item in resolve(extra):
        steps.append(run_pass(item, graph))
        graph = steps[-1].graph
    return graph, steps
