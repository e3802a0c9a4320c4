"""Finds the values that depend on what a gradient is taken with respect to."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tracer.ir.graph import Node, Value
from tracer.ir.passes.analysis import carried_values
from tracer.ir.primitives import LOOPS
from tracer.ir.transforms.derivatives import FLAT


class Activity:
    """`values` are the active ones. A stack is known by its `root`, the empty stack that it grew from."""

    def __init__(self, sources: Iterable[Value], flat: Collection[str] = FLAT) -> None:
        self.values, self._flat = set(sources), flat
        self._roots: dict[Value, Value] = {}
        # Stacks whose places are written twice: started anew on some way through a region, cut short, or changed.
        self.restarted: set[Value] = set()

    def root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def _flow(self, target: Value, *sources: Value) -> None:
        if target.dtype.kind in "fc" and not self.values.isdisjoint(sources):
            self.values.add(target)
        if target.type.is_stack and sources:
            roots = {self.root(source) for source in sources if source.type.is_stack}
            self._roots[target] = self.root(sources[0])
            self.restarted |= roots if len(roots) > 1 else set()

    def spread(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.op == "cond":
                for region in node.regions:
                    self.spread(region.nodes)
                for result, *sides in zip(node.outputs, *(region.outputs for region in node.regions)):
                    self._flow(result, *sides)
            elif node.op in LOOPS:
                self._spread_through_loop(node)
            elif node.op not in self._flat:
                # A determinant's sign is a float, but does not vary.
                for result in node.outputs[node.op == "slogdet" :]:
                    self._flow(result, *node.inputs)
                if node.op == "push" and (node.attrs.get("keeps_rest") or node.inputs[1].size == 0):
                    self.restarted.add(self.root(node.output))

    def _spread_through_loop(self, loop: Node) -> None:
        carried, settled = carried_values(loop), None
        for each in carried:
            self._flow(each.current, each.initial)
        while (state := [each.current in self.values for each in carried]) != settled:
            settled = state
            self.spread(loop.regions[0].nodes)
            for each in carried:
                self._flow(each.current, each.initial, each.next)
        for each in carried:
            self._flow(each.final, each.current)
