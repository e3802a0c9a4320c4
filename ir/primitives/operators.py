"""Compositions for which ONNX has one operator, and which runtimes and accelerators look for.

Only the graph of a file has them, so they need no kernels and no gradients.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.ir.graph import INT64, Array, TensorType
from tracer.ir.primitives.base import primitive, require


def _keeps_type(name: str, evaluate: Callable[..., Any], family: str = "operator") -> None:
    @primitive(name, family, evaluate)
    def _(x: TensorType, *settings: TensorType, **attrs: Any) -> TensorType:
        require(x.dtype.kind == "f" and all(y.dtype == x.dtype for y in settings), "it takes floats of one dtype")
        return x


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


def _gelu(x: Array, approximate: str) -> Any:
    steep = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate == "tanh" else _erf(x / math.sqrt(2))
    return 0.5 * x * (1 + steep)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _softmax(x: Array, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def _rms_norm(x: Array, epsilon: Array, gain: Array, axis: int) -> Any:
    return x / np.sqrt((x * x).mean(tuple(range(axis, x.ndim)), keepdims=True) + epsilon) * gain


def _layer_norm(x: Array, epsilon: Array, gain: Array, *bias: Array, axis: int) -> Any:
    return sum(bias, _rms_norm(x - x.mean(tuple(range(axis, x.ndim)), keepdims=True), epsilon, gain, axis))


_keeps_type("erf", _erf, "elementwise")
_keeps_type("relu", lambda x: np.maximum(x, 0))
_keeps_type("clip", np.clip)
_keeps_type("gelu", _gelu)
_keeps_type("softmax", _softmax)
_keeps_type("log_softmax", _log_softmax)
_keeps_type("rms_norm", _rms_norm)
_keeps_type("layer_norm", _layer_norm)

# The reductions, by ONNX's names for them.
_REDUCTIONS: dict[str, Callable[[Array, tuple[int, ...]], Any]] = {
    "Mean": np.mean,
    "L1": lambda x, axes: abs(x).sum(axes),
    "L2": lambda x, axes: np.sqrt((x * x).sum(axes)),
    "SumSquare": lambda x, axes: (x * x).sum(axes),
}


@primitive("reduce", "operator", lambda x, kind, axes: _REDUCTIONS[kind](x, axes))
def _(x: TensorType, *, kind: str, axes: tuple[int, ...]) -> TensorType:
    require(kind in _REDUCTIONS and x.dtype.kind == "f", f"it takes floats, and one of {list(_REDUCTIONS)}")
    return TensorType(x.dtype, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def _attention(scale: Array, queries: Array, keys: Array, values: Array, *bias: Array) -> Any:
    return _softmax(sum(bias, queries @ keys.mT * scale), -1) @ values


@primitive("attention", "operator", _attention)
def _(scale: TensorType, queries: TensorType, keys: TensorType, values: TensorType, *bias: TensorType) -> TensorType:
    """The axes are the batch, the heads, the positions and the features."""
    require(len(queries.shape) == len(keys.shape) == len(values.shape) == 4, "it takes arrays of four axes")
    return TensorType(queries.dtype, (*queries.shape[:3], values.shape[3]))


def _pad(x: Array, *fill: Array, mode: Any, before: tuple[int, ...], after: tuple[int, ...]) -> Any:
    return np.pad(x, list(zip(before, after)), mode, **{"constant_values": fill[0]} if fill else {})


@primitive("pad", "operator", _pad)
def _(x: TensorType, *fill: TensorType, mode: str, before: tuple[int, ...], after: tuple[int, ...]) -> TensorType:
    require(len(fill) == (mode == "constant"), "only constant padding takes a value")
    return TensorType(x.dtype, tuple(a + size + b for a, size, b in zip(before, x.shape, after, strict=True)))


def _resize(x: Array, scales: tuple[int, ...]) -> Array:
    for axis, scale in enumerate(scales):
        x = x.repeat(scale, axis)
    return x


@primitive("resize", "operator", _resize)
def _(x: TensorType, *, scales: tuple[int, ...]) -> TensorType:
    """Repeats each element along each axis."""
    return TensorType(x.dtype, tuple(size * scale for size, scale in zip(x.shape, scales, strict=True)))


def _top_k(x: Array, axis: int, count: int, largest: int) -> list[Array]:
    last = x.shape[axis] - 1
    order = last - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis) if largest else x.argsort(axis, "stable")
    positions = order.take(np.arange(count), axis)
    return [np.take_along_axis(x, positions, axis), positions]


@primitive("top_k", "operator", _top_k)
def _(x: TensorType, *, axis: int, count: int, largest: int) -> list[TensorType]:
    """The values and their positions, the most extreme first. A NaN is the largest, and ties keep their order."""
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return [TensorType(x.dtype, shape), TensorType(INT64, shape)]


@primitive("gather_elements", "operator", np.take_along_axis)
def _(x: TensorType, indices: TensorType, *, axis: int) -> TensorType:
    require(indices.dtype == INT64 and len(indices.shape) == len(x.shape), "the indices do not fit the operand")
    return TensorType(x.dtype, indices.shape)


def _sigmoid(x: Array) -> Any:
    return 0.5 * np.tanh(0.5 * x) + 0.5


def _lstm_step(from_input: Array, from_state: Array, hidden: Array, cell: Array) -> list[Array]:
    entering, shown, kept, new = np.split(from_input + from_state, 4, 1)
    cell = _sigmoid(kept) * cell + _sigmoid(entering) * np.tanh(new)
    return [_sigmoid(shown) * np.tanh(cell), cell]


def _gru_step(from_input: Array, from_state: Array, hidden: Array) -> list[Array]:
    (update, reset, _), size = np.split(_sigmoid(from_input + from_state), 3, 1), hidden.shape[1]
    new = np.tanh(from_input[:, 2 * size :] + reset * from_state[:, 2 * size :])
    return [new + update * (hidden - new)]


def _recurrence(name: str, step: Callable[..., list[Array]]) -> None:
    def evaluate(x: Array, to_input: Array, to_state: Array, biases: Array, *first: Array, is_reverse: int) -> Any:
        (input_bias, bias), states = np.split(biases, 2), list(first)
        outputs = np.empty((len(x), *first[0].shape), x.dtype)
        for t in range(len(x))[:: -1 if is_reverse else 1]:
            states = step(x[t] @ to_input.T + input_bias, states[0] @ to_state.T + bias, *states)
            outputs[t] = states[0]
        return [outputs, *states]

    @primitive(name, "operator", evaluate)
    def _(x: TensorType, *others: TensorType, is_reverse: int) -> list[TensorType]:
        """One direction of one layer, with the gates in ONNX's order. It gives the outputs and the last states."""
        require(len(x.shape) == 3 and all(y.dtype == x.dtype for y in others), "it takes a sequence, in one dtype")
        return [TensorType(x.dtype, (x.shape[0], *others[3].shape)), *others[3:]]


_recurrence("lstm", _lstm_step)
_recurrence("gru", _gru_step)
