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
    """An interpreter that runs only the nodes that a value depends on, each once.

    `definers` maps the symbol of each computed size to the node that binds it.
    """

    def __init__(self, definers: Mapping[Symbol, Node]) -> None:
        super().__init__()
        self._definers = definers

    def needed_for(self, value: Value) -> list[Node]:
        """The nodes that have yet to run to compute `value`, each after those whose results it reads."""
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
                # Any other symbol is a free size, or the index of a loop that is still being traced.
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
        """The array for a value that no node computes: an input of the graph or of a region."""
        raise AssertionError("a constant depends on no input")


class Sampler(Evaluator):
    """Computes plausible values, on which a Python function can be called to learn the type of its result.

    It does not run loops, callbacks or checks. A loop's results are taken to be its initial values.
    """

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
