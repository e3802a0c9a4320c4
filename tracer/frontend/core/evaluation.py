"""Computes values of a graph while it is being traced: constants exactly, and anything else as a sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Array, Node, Value
from tracer.ir.interpreter import Interpreter
from tracer.ir.passes.analysis import free_variables
from tracer.ir.primitives import LOOPS

Sample = Array | Value | Callable[[], Array]


class Evaluator(Interpreter):
    """Runs only what a value depends on, once. `definers` has the node behind each computed size."""

    def __init__(self, definers: Mapping[Symbol, Node]) -> None:
        super().__init__()
        self._definers = definers

    def needed_for(self, value: Value) -> list[Node]:
        """Each node comes after those that it reads."""
        needed: list[Node] = []
        entered: set[Node] = set()
        pending: list[Value | Node] = [value]
        while pending:
            if isinstance(item := pending.pop(), Node):
                needed.append(item)
            elif item in self.arrays or item.node in entered:
                continue
            elif item.node is None:
                self.arrays[item] = self.given(item)
            else:
                entered.add(item.node)
                values, symbols = free_variables([item.node])
                pending += [item.node, *values, *(self._definers[s].output for s in symbols if s in self._definers)]
                # What remains is the index of a loop that is being traced, or a size that is free.
                self.sizes.update({s: 0 for s in symbols if s not in self._definers and s not in self.sizes})
        return needed

    def value_of(self, value: Value, through_regions: bool = True) -> Array | None:
        needed = self.needed_for(value)
        if not through_regions and any(node.regions for node in needed):
            return None
        for node in needed:
            self.step(node)
        return self.arrays[value]

    def given(self, value: Value) -> Array:
        raise AssertionError("a constant depends on no input")


class Sampler(Evaluator):
    """Gives plausible values, from which to learn the type of what a Python function returns. It skips loops."""

    def __init__(self, definers: Mapping[Symbol, Node], samples: Mapping[Value, Sample]) -> None:
        super().__init__(definers)
        self._samples = samples

    def given(self, value: Value) -> Array:
        sample = self._samples[value]
        return np.asarray(
            self.value_of(sample) if isinstance(sample, Value) else sample() if callable(sample) else sample
        )

    def step(self, node: Node) -> None:
        if node.op == "callback":
            self.arrays.update((output, self.given(output)) for output in node.outputs)
        elif node.op in LOOPS:
            self.arrays.update(zip(reversed(node.outputs), (self.arrays[value] for value in reversed(node.inputs))))
        elif node.op == "read_stack":
            shape = [dims.evaluate(size, self.sizes) for size in node.output.shape]
            self.arrays[node.output] = np.resize(self.arrays[node.inputs[0]], math.prod(shape)).reshape(shape)
        elif node.op != "assert":
            super().step(node)
