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
from tracer.ir.passes.custom import NamedPass, Pass, PassError, Step, run_pass, verified
from tracer.ir.passes.driver import Driver
from tracer.ir.passes.engine import Rules, applies, recording, rewrite
from tracer.ir.passes.registry import resolve

_Run = Callable[[Graph], Graph]


def _applying(rules: Rules) -> _Run:
    def run(graph: Graph) -> Graph:
        return rewrite(graph, rules) if applies(graph, rules) else graph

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


def optimize(
    graph: Graph, options: Mapping[str, bool], extra: Sequence[Pass | str | NamedPass] = (), is_file: bool = False
) -> tuple[Graph, list[Step]]:
    """Runs the default passes until they change nothing, and then any extra ones.

    docs/ir.md lists the default passes, and the option that switches each.

    Args:
        graph: The graph to optimize, which is left as it is.
        options: Options by name. A default pass runs unless its option is False, so `{}` runs them all.
        extra: Your own passes, or the names under which they are registered.
        is_file: Whether the graph is for an exported file, in which large constants are not folded to a wider dtype.

    Returns:
        The new graph, and a list with a `Step` for each default pass that changed something and each extra one.

    Raises:
        PassError: A pass failed, or gave a graph that is malformed or has other types of inputs or outputs.

    Example:
        >>> from tracer.ir.passes import optimize
        >>> graph = tracer.function(lambda x: np.exp(x) + np.exp(x)).get_concrete_function(np.ones(3)).traced
        >>> optimized, steps = optimize(graph, {})
        >>> [node.op for node in optimized.nodes], [step.name for step in steps]
        (['exp', 'add'], ['common_subexpressions'])
    """
    driver = GraphDriver(graph, options, is_file)
    driver.step("gradient_marks", _applying(marks.GRADIENTS))
    driver.run(resolve(extra))
    driver.verify()
    return driver.graph, driver.steps


class GraphDriver(Driver[_Run]):
    most_rounds = 8

    def __init__(self, graph: Graph, options: Mapping[str, bool], is_file: bool) -> None:
        super().__init__(options)
        own = {"constant_folding": _applying(folding.FOR_FILES)} if is_file else {}
        self.defaults = [(name, option, own.get(name, run)) for name, option, run in _DEFAULTS]
        self.graph, self.steps = graph, list[Step]()
        # The last graph that is known to be well formed, and how many steps led to it.
        self._sound = graph, 0

    def step(self, name: str, run: _Run) -> bool:
        with recording() as rewrites:
            result = run(self.graph)
        if rewrites:
            self.graph = result
            self.steps.append(Step(name, rewrites, self.graph))
        return bool(rewrites)

    def simplify(self) -> None:
        if self.options.get("debug_stripper"):
            self.step("debug_stripper", _applying(marks.DEBUGGING))
        self.settle(self.defaults)
        for name, option, run in _LOSSY:
            if self.options.get(option) and self.step(name, run):
                self.settle(self.defaults)

    def run_custom(self, item: NamedPass) -> None:
        self.verify()
        self.steps.append(run_pass(item, self.graph))
        self.graph = self.steps[-1].graph
        self._sound = self.graph, len(self.steps)

    def verify(self) -> None:
        """Checks the latest graph. Only if that is broken are those before it checked, to find the pass to blame."""
        before, count = self._sound
        if steps := self.steps[count:]:
            try:
                verified(repr(steps[-1].name), before, self.graph)
            except PassError:
                for step in steps:
                    verified(repr(step.name), before, step.graph)
                raise
        self._sound = self.graph, len(self.steps)
