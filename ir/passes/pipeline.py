"""Passes, their registry, and the order in which the default ones run."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tracer.ir.graph import Graph, IRError
from tracer.ir.passes import arithmetic, branches, folding, identities, loops, masks, shapes, transposes
from tracer.ir.passes.common_subexpressions import share_common_subexpressions
from tracer.ir.passes.dead_code import remove_dead_code
from tracer.ir.passes.engine import Rewrite, Rules, recording, rewrite
from tracer.ir.passes.invariants import hoist_invariants
from tracer.ir.verifier import verify


class Pass:
    """A transformation of graphs. `run` gets a copy, which it may change, and returns a graph."""

    def run(self, graph: Graph) -> Graph:
        raise NotImplementedError(f"{type(self).__name__} must define run(self, graph)")


class Step(NamedTuple):
    """What one pass did, and the graph that it left."""

    name: str
    rewrites: list[Rewrite]
    graph: Graph


_PassClass = TypeVar("_PassClass", bound=type[Pass])
_registered: dict[str, type[Pass]] = {}


def register(name: str) -> Callable[[_PassClass], _PassClass]:
    """Names a pass, for `passes=[name]`. Defining the same class again, as a notebook does, replaces it."""

    def add(cls: _PassClass) -> _PassClass:
        first = _registered.get(name, cls)
        if (first.__module__, first.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ValueError(f"the pass {name!r} is already registered, by {first.__module__}.{first.__qualname__}")
        _registered[name] = cls
        return cls

    return add


def get_registered_passes() -> dict[str, type[Pass]]:
    return dict(_registered)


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


def optimize(graph: Graph, options: Mapping[str, bool], extra: Sequence[Pass | str] = ()) -> tuple[Graph, list[Step]]:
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
            graph = _verified(name, graph, result)
            steps.append(Step(name, rewrites, graph))
        elif idle == len(defaults):
            break
    for item in extra:
        steps.append(_run_extra(item, graph))
        graph = steps[-1].graph
    return graph, steps


def _run_extra(item: Pass | str, graph: Graph) -> Step:
    if isinstance(item, str) and item not in _registered:
        hint = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(item, _registered, 1))
        raise ValueError(f"no pass is registered as {item!r}{hint}")
    name, instance = (item, _registered[item]()) if isinstance(item, str) else (type(item).__name__, item)
    with recording() as rewrites:
        try:
            result = instance.run(rewrite(graph, Rules()))
        except Exception as error:
            error.add_note(f"raised by the pass {name!r}")
            raise
    return Step(name, rewrites, _verified(name, graph, result))


def _verified(name: str, before: Graph, after: Graph) -> Graph:
    try:
        if not isinstance(after, Graph):
            raise IRError(f"it returned {type(after).__name__}, not a graph")
        verify(after)
        for old, new in ((before.inputs, after.inputs), (before.outputs, after.outputs)):
            if [value.type for value in old] != [value.type for value in new]:
                raise IRError("it changed the types of the inputs or outputs")
    except IRError as error:
        raise IRError(f"the pass {name!r} broke the graph: {error}") from None
    return after
