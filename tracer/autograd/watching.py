"""Follows a part of a trace, to take gradients with respect to the parameters that it turns out to use."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import FUNCTIONS
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.user_code import user_line
from tracer.frontend.core.values import Tensor, TracedArray, new_array, result
from tracer.ir.graph import Source, Value
from tracer.ir.transforms.activity import Activity
from tracer.ir.transforms.derivatives import FLAT
from tracer.transforms import steps


def is_traced_float(x: object) -> bool:
    return isinstance(x, Tensor) and x.dtype.kind in "fc"


class Watching:
    """Follows the part of a trace from here on. With `only`, other parameters count as constants."""

    def __init__(self, only: Collection[Any] | None = None) -> None:
        trace = self._trace = current()
        trace.is_taped = True
        self._depth, self._graph = len(trace.regions) - 1, trace.graph
        self._only = None if only is None else set(map(id, only))
        self.anchor = result(trace.vary(trace.emit("copy", trace.constant(0, np.dtype(np.float32)))))
        # By the id of a parameter's stand-in: that stand-in, and the watched copy of its data.
        self.parameters: dict[int, tuple[Any, Tensor]] = {}
        # For each Python number that was asked of an array: the array, the constant that it became, and where.
        self.conversions: list[tuple[Value, Value, Source | None]] = []

    def watched(self, x: Tensor) -> Tensor:
        """A copy of `x` to differentiate by. It is read-only, since a write to it would not reach `x`."""
        with self._trace.at_top(self._depth):
            value = self._trace.vary(self._trace.emit("copy", x.value))
        copy = new_array(value) if isinstance(x, TracedArray) else result(value)
        vars(copy)["writeable"] = False
        return copy

    def follows(self, parameter: object) -> bool:
        return self._only is None or id(parameter) in self._only

    def data_of(self, parameter: object, data: Tensor) -> Any:
        if id(parameter) not in self.parameters and self.follows(parameter):
            self.parameters[id(parameter)] = parameter, self.watched(data)
        return self.parameters.get(id(parameter), (None, data))[1]

    def as_constant(self, x: object) -> object:
        """`x` without a gradient, for `float(x)` and the like, whose results are constants on the tape too."""
        if not isinstance(x, Tensor) or not is_traced_float(x):
            return x
        constant = FUNCTIONS[steps.without_gradient](x)
        self.conversions.append((x.value, constant.value, user_line()))
        return constant

    def depending_on(self, sources: Iterable[Value], flat: Collection[str] = FLAT) -> set[Value]:
        activity = Activity(sources, flat)
        activity.spread(self._graph.nodes)
        return activity.values

    def pulled_back(self, seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]) -> list[Value]:
        active = self.depending_on(sources) if self.conversions else set()
        for array, constant, line in self.conversions:
            if array in active and not self.depending_on([constant]).isdisjoint(y for y, _ in seeds):
                reason = "it computes with float(), item() or tolist() of an array, which lose its gradient"
                refuse(f"{reason}; use the array, or tracer.stop_gradient of it", line)
        return steps.cotangents(self._graph, seeds, [self.anchor.value, *sources])[1:]
