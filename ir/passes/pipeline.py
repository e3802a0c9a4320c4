"""The default passes, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tracer.ir.graph import Graph
from tracer.ir.passes.builtin import (
    arithmetic,
    branches,
    fast_math,
    folding,
    identities,
    loops,
    marks,
    masks,
    precision,
    shapes,
    transposes,
)
from tracer.ir.passes.builtin.common_subexpressions import share_common_subexpressions
from tracer.ir.passes.builtin.dead_code import remove_dead_code
from tracer.ir.passes.builtin.invariants import hoist_invariants
from tracer.ir.passes.custom import NamedPass, Pass, Step, run_pass, verified
from tracer.ir.passes.engine import Rules, recording, rewrite
from tracer.ir.passes.registry import resolve

_Run = Callable[[Graph], Graph]


def _applying(rules: Rules) -> _Run:
    def run(graph: Graph) -> Graph:
        # Looking is much cheaper than copying.
        return rewrite(graph, rules) if any(map(rules.matching, graph.op_counts())) else graph

    return run


# Each default pass: its name, the option that switches it, and what it does.
_DEFAULTS: list[tuple[str, str, _Run]] = [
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
# These change results, so their options are off unless asked for. The defaults run again after each.
_LOSSY: list[tuple[str, str, _Run]] = [
    ("reassociation", "fast_math", fast_math.reassociate),
    ("multiply_add", "fast_math", fast_math.fuse_multiplications),
    ("mixed_precision", "auto_mixed_precision", _applying(precision.RULES)),
]
_MOST_ROUNDS = 8


def optimize(
    graph: Graph, options: Mapping[str, bool], extra: Sequence[Pass | str | NamedPass] = ()
) -> tuple[Graph, list[Step]]:
    """Runs the default passes that `options` leaves on, until they change nothing, and then the extra ones."""
    steps: list[Step] = []

    def changes(name: str, run: _Run) -> bool:
        nonlocal graph
        with recording() as rewrites:
            result = run(graph)
        if rewrites:
            graph = verified(repr(name), graph, result)
            steps.append(Step(name, rewrites, graph))
        return bool(rewrites)

    changes("gradient_marks", _applying(marks.GRADIENTS))
    if not options.get("disable_meta_optimizer"):
        if options.get("debug_stripper"):
            changes("debug_stripper", _applying(marks.DEBUGGING))
        defaults = [(name, run) for name, option, run in _DEFAULTS if _is_on(name, option, options)]
        _until_settled(defaults, changes)
        for name, option, run in _LOSSY:
            if options.get(option) and changes(name, run):
                _until_settled(defaults, changes)
    for item in resolve(extra):
        steps.append(run_pass(item, graph))
        graph = steps[-1].graph
    return graph, steps


def _is_on(name: str, option: str, options: Mapping[str, bool]) -> bool:
    return options.get(option, True) and not (name == "identities" and options.get("disable_model_pruning"))


def _until_settled(passes: list[tuple[str, _Run]], changes: Callable[[str, _Run], bool]) -> None:
    idle = 0
    for name, run in passes * _MOST_ROUNDS:
        idle = 0 if changes(name, run) else idle + 1
        if idle == len(passes):
            return
