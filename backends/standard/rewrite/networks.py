"""Recognises the layers of networks for which ONNX has an operator.

Each rule holds only for the dtypes in which onnxruntime's operator is accurate and has NumPy's NaNs and infinities.
There is none for `Sigmoid`, which loses its negative tail: it is 0 at -20.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tracer.backends.standard.rewrite.algebra import (
    Polynomial,
    as_reciprocal,
    as_root,
    as_square,
    bare,
    is_about,
    number,
    orders,
    polynomial,
    spread_over,
    terms,
)
from tracer.backends.standard.rewrite.context import Context, Rules, unbroadcast
from tracer.ir import dims
from tracer.ir.graph import FLOAT64, Node, Value

RULES, ATTENTION = Rules(), Rules()
_GELU_FROM, _RMS_NORM_FROM, _ATTENTION_FROM = 20, 23, 23
# What the argument of `tanh` or of `erf` is in each kind of Gelu, by the power of x.
_GELUS: dict[str, tuple[str, Polynomial]] = {
    "tanh": ("tanh", {(1,): math.sqrt(2 / math.pi), (3,): 0.044715 * math.sqrt(2 / math.pi)}),
    "erf": ("none", {(1,): math.sqrt(0.5)}),
}
# People write such constants with six digits or more.
_DIGITS = 1e-6
# onnxruntime's float32 softmax keeps running totals, which lose a digit and more on longer rows.
_LONGEST_SOFTMAX = 1 << 18
_ARITHMETIC = ("add", "multiply", "divide", "power")


def _upstream(value: Value, depth: int) -> Iterator[Value]:
    yield value
    node = value.made_by(*_ARITHMETIC) if depth else None
    for x in node.inputs if node else ():
        yield from _upstream(x, depth - 1)


def _relu(b: Context, node: Node, x: Value) -> Value | None:
    """onnxruntime cannot load a float64 `Relu` that a `Clip` follows."""
    return b.emit("relu", x) if x.dtype == np.float32 and not b.shows_zero_sign(node) else None


@RULES.on("maximum")
def use_relu(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Relu`."""
    found = [x for x, bound in orders(node) if number(bound) == 0 and x.type == node.output.type]
    return _relu(b, node, found[0]) if found else None


@RULES.on("where")
def use_relu_for_where(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Relu`."""
    condition, zero, x = node.inputs
    test = condition.made_by("less", "less_equal")
    return _relu(b, node, x) if test and test.inputs[0] is x and number(test.inputs[1]) == number(zero) == 0 else None


@RULES.on("minimum", "maximum", "relu")
def use_clip(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Clip`."""

    def bounded(each: Node) -> Iterator[tuple[Value, bool, float]]:
        if each.op == "relu":
            yield each.inputs[0], True, 0
        for x, limit in orders(each) if each.op != "relu" else ():
            if (bound := number(limit)) is not None and x.type == each.output.type:
                yield x, each.op == "maximum", bound

    for inner, is_floor, bound in bounded(node):
        earlier = b.sole(inner, "minimum", "maximum", "relu")
        for x, was_floor, other in bounded(earlier) if earlier else ():
            low, high = (bound, other) if is_floor else (other, bound)
            is_exact = x.dtype != np.float16 and (0 not in (low, high) or not b.shows_zero_sign(node))
            if is_floor != was_floor and low <= high and is_exact:
                return b.emit("clip", x, b.constant(low, x.dtype), b.constant(high, x.dtype))
    return None


@RULES.on("multiply", "divide", "add")
def use_gelu(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Gelu`."""
    if node.output.dtype != np.float32 or b.opset < _GELU_FROM:
        return None
    for step in (x for x in _upstream(node.output, 4) if x.node and x.op in _GELUS):
        assert step.node
        (argument,), (kind, wanted) = step.node.inputs, _GELUS[step.node.op]
        for x in dict.fromkeys(_upstream(argument, 4)):
            is_gelu = x.type == node.output.type and is_about(polynomial(argument, [x]), wanted, _DIGITS)
            if is_gelu and is_about(polynomial(node.output, [x, step]), {(1, 0): 0.5, (1, 1): 0.5}, _DIGITS):
                return b.emit("gelu", x, approximate=kind)
    return None


def _reduced(spread: Value, op: str, x: Value) -> tuple[int, ...] | None:
    """The axes, if `spread` is that reduction of `x` with `keepdims`. "Mean" is one too."""
    node = bare(unbroadcast(spread)).made_by(op, "reduce")
    if not node or node.attrs.get("kind", op) != op or node.inputs[0] is not x:
        return None
    axes: tuple[int, ...] = node.attrs["axes"]
    return axes if spread_over(spread, x, axes) else None


def _less_its(op: str, value: Value) -> tuple[Value, tuple[int, ...]] | None:
    """`x` and the axes, for `x` less its maximum or its mean."""
    node = value.made_by("subtract")
    axes = _reduced(node.inputs[1], op, node.inputs[0]) if node else None
    return (node.inputs[0], axes) if node and axes else None


def _shifted_powers(total: Value) -> tuple[Value, Value, int] | None:
    """For `exp(x - x.max(axis)).sum(axis)`: `x`, its powers, and the axis."""
    node = bare(total).made_by("sum")
    powers = node.inputs[0].made_by("exp") if node else None
    found = _less_its("max", powers.inputs[0]) if powers else None
    if not node or not powers or not found or found[1] != node.attrs["axes"] or len(found[1]) != 1:
        return None
    return found[0], powers.output, found[1][0]


def _has_short_rows(b: Context, x: Value, axis: int) -> bool:
    """A free size that occurs twice, as in the scores of self-attention, is short: longer rows would take 256 GB."""
    size = x.shape[axis]
    return b.ranges.is_at_most(size, _LONGEST_SOFTMAX) or (not isinstance(size, int) and x.shape.count(size) > 1)


@RULES.on("divide", "multiply")
def use_softmax(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Softmax`."""
    for powers, other in orders(node):
        small = bare(unbroadcast(other))
        total = small if node.op == "divide" else as_reciprocal(small)
        found = _shifted_powers(total) if total and powers.dtype != np.float16 else None
        if found and found[1] is powers and spread_over(other, powers, [found[2]]):
            x, _, axis = found
            wide = x if _has_short_rows(b, x, axis) else b.astype(x, FLOAT64)
            return b.astype(b.emit("softmax", wide, axis=axis), x.dtype)
    return None


@RULES.on("subtract")
def use_log_softmax(b: Context, node: Node) -> Value | None:
    """This is ONNX's `LogSoftmax`."""
    left, right = node.inputs
    # `(x - top) - log(total)`, or `x - (top + log(total))`.
    parts = terms(bare(unbroadcast(right)), 1)
    for sign, part in parts if node.output.dtype == np.float32 else ():
        log = bare(part).made_by("log")
        found = _shifted_powers(log.inputs[0]) if log and sign > 0 else None
        if not found or not found[1].node or not spread_over(right, found[0], [found[2]]):
            continue
        x, (shifted,), axis = found[0], found[1].node.inputs, found[2]
        assert shifted.node
        others = [(sign, bare(y)) for sign, y in parts if y is not part]
        is_match = (left, others) in ((shifted, []), (x, [(1, bare(unbroadcast(shifted.node.inputs[1])))]))
        if is_match and _has_short_rows(b, x, axis):
            return b.emit("log_softmax", x, axis=axis)
    return None


@RULES.on("exp")
def use_softmax_for_its_logarithm(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Softmax`."""
    inner = b.sole(node.inputs[0], "log_softmax")
    return b.emit("softmax", *inner.inputs, **inner.attrs) if inner else None


def _mean_square(value: Value) -> tuple[Value, tuple[int, ...], float] | None:
    """For `(x * x).mean(axes) + epsilon`: those three."""
    shifted = value.made_by("add")
    ways = [(mean, number(other)) for mean, other in orders(shifted)] if shifted else [(value, 0.0)]
    for mean, epsilon in ways:
        node = bare(mean).made_by("reduce")
        x = as_square(node.inputs[0]) if node and node.attrs["kind"] == "Mean" else None
        if node and x and epsilon is not None and 0 <= epsilon < math.inf:
            return x, node.attrs["axes"], epsilon
    return None


@RULES.on("divide", "multiply")
def use_normalization(b: Context, node: Node) -> Value | None:
    """This is ONNX's `LayerNormalization` or `RMSNormalization`."""
    for scaled, other in orders(node) if node.output.dtype == np.float32 else ():
        variance = as_root(unbroadcast(other), 0.5 if node.op == "divide" else -0.5)
        if not variance or not (found := _mean_square(variance)):
            continue
        x, axes, epsilon = found
        features, first = x.shape[axes[0] :], axes[0]
        if len(features) != len(axes) or not all(isinstance(size, int) for size in features):
            continue
        # The gain may have been applied first.
        product, centred = scaled.made_by("multiply"), _less_its("Mean", x)
        gains = [[]] if scaled is x else [[gain] for y, gain in (orders(product) if product else ()) if y is x]
        is_layer = centred is not None and centred[1] == axes
        if not gains or not spread_over(other, x, axes) or not (is_layer or b.opset >= _RMS_NORM_FROM):
            continue
        settings = b.constant(epsilon, x.dtype), b.constant(np.ones([dims.evaluate(n, {}) for n in features], x.dtype))
        op, source = ("layer_norm", centred[0]) if centred and is_layer else ("rms_norm", x)
        normal = b.emit(op, source, *settings, axis=first)
        return b.emit("multiply", normal, *gains[0]) if gains[0] else normal
    return None


@RULES.on("multiply", "add")
def fold_into_normalization(b: Context, node: Node) -> Value | None:
    """The normalization takes the gain or the bias itself."""
    for normal, other in orders(node):
        inner = b.sole(normal, "layer_norm", *["rms_norm"] * (node.op == "multiply"))
        if not inner or len(inner.inputs) > 3:
            continue
        (x, epsilon, gain), given = inner.inputs, unbroadcast(other)
        if given.size != gain.size or given.shape[-gain.ndim :] != gain.shape:
            continue
        if node.op == "add":
            return b.emit(inner.op, x, epsilon, gain, b.reshape(given, gain.shape), **inner.attrs)
        if gain.constant is not None and (gain.constant == 1).all():
            return b.emit(inner.op, x, epsilon, b.reshape(given, gain.shape), **inner.attrs)
    return None


@ATTENTION.on("matmul")
def use_attention(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Attention`."""
    weights, values = node.inputs
    softmax = b.sole(weights, "softmax")
    if b.opset < _ATTENTION_FROM or not softmax or weights.dtype != np.float32:
        return None
    if softmax.attrs["axis"] != weights.ndim - 1 or weights.ndim > 4:
        return None
    (scores,), shifted = softmax.inputs, softmax.inputs[0].made_by("add")
    # onnxruntime's gives zeros for a row that is all masked, and lets a NaN through a mask. So a bias has to be finite.
    ways = [(x, [bias]) for x, bias in orders(shifted) if _is_finite(b, bias)] if shifted else [(scores, [])]
    for scaled, biases in ways:
        product = next((x for x in _upstream(scaled, 2) if x.op == "matmul"), None)
        scales = polynomial(scaled, [product]) if product else None
        if not product or not product.node or not scales or list(scales) != [(1,)] or not 0 < scales[1,] < math.inf:
            continue
        queries, turned = product.node.inputs
        keys = b.transpose(turned, [*range(turned.ndim - 2), turned.ndim - 1, turned.ndim - 2])
        given = [queries, keys, values, *(b.broadcast_to(bias, weights.shape) for bias in biases)]
        operands = [b.reshape(x, (1,) * (4 - x.ndim) + x.shape) for x in given]
        return b.reshape(b.emit("attention", b.constant(scales[1,], values.dtype), *operands), node.output.shape)
    return None


def _is_finite(b: Context, value: Value) -> bool:
    """To onnxruntime, the least float masks as minus infinity does."""
    found = b.original_of(value)
    known = b.ranges[found] if found else None
    return bool(known and dims.proves(known.low, int(np.finfo(np.float32).min) // 2))
