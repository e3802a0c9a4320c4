"""Gives a function its own gradient, in place of that of the steps which compute it.

`abs`, `copysign`, `maximum` and `select` have corners, and a composition inherits them even if it is smooth itself. The
`custom_gradient` nodes made here change no value. The passes drop them, along with all that only a gradient needs.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core.trace import current, emit
from tracer.frontend.core.types import ArrayLike, Operand
from tracer.frontend.core.values import Tensor, result
from tracer.frontend.numpy.basics.broadcasting import elementwise, spread
from tracer.frontend.numpy.basics.operands import tensor

# The name of the region that hands a cotangent on to a model.
_TO_MODEL = "to_model"
# The name of the region that `flat_at_zero` makes.
_FLAT_AT_ZERO = "flat_at_zero"


def with_pullback(
    values: Sequence[Tensor], operands: Sequence[Tensor], backward: Callable[..., Sequence[Any]], name: str = "region"
) -> list[Tensor]:
    """Returns `values` with a custom gradient: `backward` maps their cotangents to those of `operands`."""
    trace = current()
    if all(trace.is_constant(x.value) for x in (*values, *operands)):
        return list(values)
    region = trace.new_region()
    region.graph.name = name
    with trace.inside(region):
        found = backward(*(result(trace.input(y.value.type)) for y in values))
        region.graph.outputs = [tensor(g, x.dtype).value for g, x in zip(found, operands, strict=True)]
    given = [x.value for x in (*values, *operands)]
    node = trace.node("custom_gradient", *given, regions=[region.graph], results=len(values))
    return [result(marked, y.strides_hint) for marked, y in zip(node.outputs, values)]


def without_gradient(values: Sequence[Tensor], operands: Sequence[Tensor], reason: str) -> list[Tensor]:
    """Returns `values`. A gradient that has to pass from them to `operands` is refused with `reason`."""
    trace, given = current(), [x.value for x in operands]
    with trace.inside(region := trace.new_region()):
        for y in values:
            trace.input(y.value.type)
        region.graph.outputs = given
    attrs: dict[str, Any] = {"regions": [region.graph], "results": len(values), "lacking": reason}
    return [*map(result, trace.node("custom_gradient", *(y.value for y in values), *given, **attrs).outputs)]


def held(x: Tensor) -> Any:
    """Returns `x`, which gradients take to be constant."""
    return result(emit("stop_gradient", x.value))


def _spread_like(x: Tensor, value: Tensor) -> Tensor:
    return result(spread(x.value, value.dims))


def with_gradient_of(value: Tensor, model: Tensor) -> Tensor:
    """Returns `value`, but differentiates as if it were `model`."""
    return with_pullback([value], [_spread_like(model, value)], lambda g: [g], _TO_MODEL)[0]


def with_jacobian(
    values: Sequence[Tensor], operands: Sequence[Tensor], slopes: Callable[[], Sequence[Sequence[Any]]]
) -> list[Any]:
    """As `with_pullback`, for real elementwise results.

    `slopes()[i][j]` is the derivative of `values[j]` with respect to `operands[i]`.
    """

    def times(g: Tensor, slope: ArrayLike) -> Tensor:
        # An element that was not picked has the cotangent zero, and may have any slope.
        return result(elementwise("scale", g, tensor(slope, g.dtype)))

    return with_pullback(
        values,
        [_spread_like(x, values[0]) for x in operands],
        lambda *gs: [functools.reduce(operator.add, map(times, gs, row)) for row in slopes()],
    )


def with_slope(value: Tensor, x: Tensor, slope: Callable[[], Any]) -> Any:
    """Returns `value`, whose elementwise derivative with respect to `x` is `slope()`."""
    return with_jacobian([value], [x], lambda: [[slope()]])[0]


def _with_sign(value: Tensor, x: Tensor, is_negative: Callable[[], Any]) -> Tensor:
    source = _spread_like(x, value)
    return with_pullback([value], [source], lambda g: [result(elementwise("where", is_negative(), -g, g))])[0]


def folded(x: Tensor) -> Tensor:
    """`abs(x)`, with the derivative 1 at both 0.0 and -0.0. It suits a function that goes on to choose by `x < 0`."""
    return _with_sign(abs(x), x, lambda: x < 0)


def unsigned(x: Tensor) -> Tensor:
    """`abs(x)`, with the derivative 1 at 0.0 and -1 at -0.0. It suits a function that ends in `signed`."""
    return _with_sign(abs(x), x, lambda: np.signbit(x))


def signed(size: Tensor, x: Tensor) -> Tensor:
    """`copysign(size, x)` for `size >= 0`, with a derivative of 1 or -1 in `size` even where that is zero."""
    return _with_sign(tensor(np.copysign(size, x)), size, lambda: np.signbit(x))


def flat_at_zero(root: ArrayLike, total: Tensor, order: Operand = 2) -> Tensor:
    """Returns `root`, which is `total ** (1 / order)` of a sum of powers, with the derivative 0 at zero.

    A norm has a corner there, and this treats it as `abs` is treated.
    """
    root, total = tensor(root), tensor(total, tensor(root).dtype)

    def backward(g: Tensor) -> list[Any]:
        slope = np.where(total == 0, 0, root / total / order if order != 2 else 0.5 / root)
        return [result(elementwise("scale", g, tensor(slope, g.dtype)))]

    return with_pullback([root], [total], backward, _FLAT_AT_ZERO)[0]


def root_of_squares(total: Tensor) -> Any:
    """The square root of a sum of squares, as in a norm or a standard deviation, with `flat_at_zero`."""
    root = np.sqrt(total)
    return flat_at_zero(root, total) if root.dtype.kind == "f" else root


def as_square_of(value: Tensor, root: Tensor) -> Tensor:
    """Returns `value`, which is `root ** 2`, with a smooth gradient if `root` is an `abs`, `hypot` or `sqrt`.

    `norm(x) ** 2` is smooth at zero, although `norm(x)` has a corner there.
    """
    source = root.value
    while node := source.made_by("reshape"):
        source = node.inputs[0]
    if (mark := source.made_by("custom_gradient")) and mark.regions[0].name == _TO_MODEL:
        source = mark.inputs[1] if mark.inputs[1].made_by("hypot") else source
    elif mark and mark.regions[0].name == _FLAT_AT_ZERO:
        source = mark.inputs[0]
    if value.dtype.kind != "f" or not (node := source.made_by("absolute", "hypot", "sqrt")):
        return value
    terms = node.inputs if node.op == "sqrt" else [emit("multiply", x, x) for x in node.inputs]
    total = emit("add", *terms) if node.op == "hypot" else terms[0]
    return with_gradient_of(value, result(current().reshape(total, root.dims)))
