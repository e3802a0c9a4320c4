"""Gives a smooth function its own gradient, where that of the steps which compute it is another.

`abs`, `copysign`, `maximum` and `select` have corners, and a composition inherits them even where they cancel. The
marks made here change no value. The passes drop them, and with them all that only a gradient would need.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.numpy_api.operands import elementwise, like, spread, tensor
from tracer.tracing.trace import current
from tracer.tracing.values import Tensor, result


def _marked(values: Sequence[Tensor], operands: Sequence[Tensor], backward: Callable[..., Sequence[Any]]) -> list[Any]:
    """`backward` maps the cotangents of `values` to those of `operands`, which broadcast to their shape."""
    trace = current()
    if all(trace.is_constant(x.value) for x in (*values, *operands)):
        return list(values)
    sources, region = [spread(x.value, values[0].dims) for x in operands], trace.new_region()
    with trace.inside(region):
        found = backward(*(result(trace.input(y.value.type)) for y in values))
        region.graph.outputs = [tensor(g, x.dtype).value for g, x in zip(found, operands, strict=True)]
    given = [y.value for y in values]
    node = trace.node("custom_gradient", *given, *sources, regions=[region.graph], results=len(values))
    return [result(marked, like(y)) for marked, y in zip(node.outputs, values)]


def with_gradient_of(value: Tensor, model: Tensor) -> Any:
    """`value`, with all the derivatives of `model`."""
    return _marked([value], [model], lambda g: [g])[0]


def with_jacobian(
    values: Sequence[Tensor], operands: Sequence[Tensor], slopes: Callable[[], Sequence[Sequence[Any]]]
) -> list[Any]:
    """Real elementwise results. `slopes` gives for each operand the derivative of each result by it."""

    def times(g: Tensor, slope: Any) -> Any:
        # An element that was not picked has the cotangent zero, and may have any slope.
        return result(elementwise("scale", g, tensor(slope, g.dtype)))

    return _marked(
        values, operands, lambda *gs: [functools.reduce(operator.add, map(times, gs, row)) for row in slopes()]
    )


def with_slope(value: Tensor, x: Tensor, slope: Callable[[], Any]) -> Any:
    return with_jacobian([value], [x], lambda: [[slope()]])[0]


def _with_sign(value: Tensor, x: Tensor, is_negative: Callable[[], Any]) -> Any:
    return _marked([value], [x], lambda g: [result(elementwise("where", is_negative(), -g, g))])[0]


def folded(x: Tensor) -> Any:
    """`abs(x)`, with the slope 1 at both zeros. For a function that goes on to choose by `x < 0`."""
    return _with_sign(abs(x), x, lambda: x < 0)


def unsigned(x: Tensor) -> Any:
    """`abs(x)`, with the slope of its own side at each zero. For a function that ends in `signed`."""
    return _with_sign(abs(x), x, lambda: np.signbit(x))


def signed(size: Tensor, x: Tensor) -> Any:
    """`copysign(size, x)` for a size that is not negative, which keeps its slope where it is zero."""
    return _with_sign(tensor(np.copysign(size, x)), size, lambda: np.signbit(x))
