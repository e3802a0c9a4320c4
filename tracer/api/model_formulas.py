"""Traces a loaded ONNX model as NumPy code, so that a gradient can pass through it.

Sizes are fixed, and constants stay NumPy's own arrays. So the model's arithmetic on shapes is simply done.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tracer.backends.models.lifting import ELEMENTWISE
from tracer.backends.models.operators import array_of, op_of
from tracer.frontend.core.trace import emit
from tracer.frontend.core.values import Traced, new_array
from tracer.frontend.numpy.basics.operands import array, tensor
from tracer.frontend.numpy.basics.ufuncs import logistic
from tracer.frontend.numpy.elementwise.error_function import erf
from tracer.ir.graph import DTYPES

# Before this opset, `Softmax` flattens the axes from its own on.
_SOFTMAX_ALONG_ONE_AXIS = 13


class NoFormula(Exception):
    """Its text names what is missing."""


def _ints(given: Any) -> tuple[int, ...]:
    if isinstance(given, Traced):
        raise NoFormula("sizes that depend on its inputs' values")
    return tuple(int(n) for n in np.ravel(given))


def _require(holds: object, what: str) -> None:
    if not holds:
        raise NoFormula(what)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _gemm(a: Any, b: Any, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Any:
    product = (a.T if transA else a) @ (b.T if transB else b) * alpha
    return product if c is None else product + beta * c


def _clip(x: Any, low: Any = None, high: Any = None, min: float | None = None, max: float | None = None) -> Any:
    return np.clip(x, min if low is None else low, max if high is None else high)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(tensor(x * math.sqrt(0.5))))


def _log_softmax(x: Any, axis: Any = -1) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _reduce(function: Any, x: Any, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    chosen = () if axes is None else _ints(axes)
    return function(x, axis=chosen if chosen or noop_with_empty_axes else None, keepdims=bool(keepdims))


def _layer_norm(x: Any, gain: Any, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Any:
    axes = tuple(range(axis % x.ndim, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    scaled = centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon) * gain
    return scaled if bias is None else scaled + bias


def _by_channel(values: Any, x: Any) -> Any:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _batch_norm(
    x: Any, *arrays: Any, epsilon: float = 1e-5, momentum: float = 0, training_mode: int = 0, spatial: int = 1
) -> Any:
    _require(spatial and not training_mode, "training_mode")
    gain, bias, mean, variance = (_by_channel(y, x) for y in arrays)
    return (x - mean) * (gain / np.sqrt(variance + epsilon)) + bias


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    key, count = [slice(None)] * x.ndim, len(_ints(starts))
    axes, steps = range(count) if axes is None else _ints(axes), (1,) * count if steps is None else _ints(steps)
    for axis, start, end, step in zip(axes, _ints(starts), _ints(ends), steps):
        # Python would pick nothing going back from before the first element, and ONNX picks that one.
        _require(step > 0 or end < 2**31 - 1, "an end that runtimes read in different ways")
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


def _split(x: Any, split: Any = None, *, num_outputs: int, axis: int = 0) -> list[Any]:
    lengths = [-(-x.shape[axis] // num_outputs)] * num_outputs if split is None else _ints(split)
    return list(np.split(x, np.cumsum(lengths)[:-1], axis))


def _reshape(x: Any, shape: Any, allowzero: int = 0) -> Any:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(_ints(shape))])


def _pad(x: Any, pads: Any, fill: Any = None, axes: Any = None, mode: Any = "constant", value: float = 0) -> Any:
    widths, ends = [(0, 0)] * x.ndim, _ints(pads)
    _require(min(ends, default=0) >= 0, "negative padding")
    for axis, *pair in zip(range(x.ndim) if axes is None else _ints(axes), ends, ends[len(ends) // 2 :]):
        widths[axis] = pair[0], pair[1]
    return np.pad(x, widths, mode, **{"constant_values": value if fill is None else fill} if mode == "constant" else {})


def _geometry(
    x: Any,
    window: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Any = None,
    strides: Any = None,
    dilations: Any = None,
) -> list[tuple[int, ...]]:
    """The strides, the dilations, and the padding before and after."""
    rank = len(window)
    strides, gaps, ends = tuple(strides or [1] * rank), tuple(dilations or [1] * rank), tuple(pads or [0] * 2 * rank)
    if not auto_pad.startswith("SAME"):
        return [strides, gaps, ends[:rank], ends[rank:]]
    totals = [
        (width - 1) * gap - (size - 1) % step for size, width, step, gap in zip(x.shape[2:], window, strides, gaps)
    ]
    _require(min(totals) >= 0, "strides that are longer than its window")
    halves = [tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)]
    return [strides, gaps, *halves[:: 1 if auto_pad == "SAME_UPPER" else -1]]


def _convolve(x: Any, weight: Any, bias: Any = None, group: int = 1, kernel_shape: Any = None, **attrs: Any) -> Any:
    strides, dilation, before, after = _geometry(x, weight.shape[2:], **attrs)
    if before != after:
        x, before = np.pad(x, [(0, 0), (0, 0), *zip(before, after)]), (0,) * len(before)
    operands = tensor(x).value, tensor(weight).value
    y = new_array(emit("convolve", *operands, strides=strides, padding=before, dilation=dilation, groups=group))
    return y if bias is None else y + _by_channel(bias, y)


def _convolve_transposed(
    x: Any,
    weight: Any,
    bias: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    **attrs: Any,
) -> Any:
    _require(not attrs.get("auto_pad", "").startswith("SAME"), "auto_pad")
    strides, dilation, before, after = _geometry(x, weight.shape[2:], **attrs)
    axes = zip(x.shape[2:], weight.shape[2:], strides, dilation, output_padding or [0] * len(strides))
    space = tuple((size - 1) * step + (width - 1) * gap + 1 + more for size, width, step, gap, more in axes)
    steps = {"strides": strides, "padding": (0,) * len(space), "dilation": dilation, "groups": group}
    whole = new_array(emit("convolve_to_input", tensor(x).value, tensor(weight).value, space=space, **steps))
    y = whole[..., *(slice(start, size - end) for start, size, end in zip(before, space, after))]
    return y if bias is None else y + _by_channel(bias, y)


def _pool(
    op: str,
    x: Any,
    kernel_shape: Any,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **attrs: Any,
) -> Any:
    strides, dilation, before, after = _geometry(x, kernel_shape, **attrs)
    _require(set(dilation) == {1} and not (ceil_mode and count_include_pad), "these windows")
    if ceil_mode:
        after = tuple(min(end + step, width) - 1 for end, step, width in zip(after, strides, kernel_shape))
    more = {"counts_padding": count_include_pad} if op == "average_pool" else {}
    window = {"window": tuple(kernel_shape), "strides": strides, "before": before, "after": after}
    return new_array(emit(op, tensor(x).value, **window, **more))


def _instance_norm(x: Any, gain: Any, bias: Any, epsilon: float = 1e-5) -> Any:
    return _layer_norm(x, _by_channel(gain, x), _by_channel(bias, x), 2, epsilon)


def _attention(q: Any, k: Any, v: Any, mask: Any = None, *, scale: float | None = None, is_causal: int = 0) -> Any:
    _require(q.ndim == 4 and q.shape[1] == k.shape[1], "grouped or joined heads")
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        _require(mask.shape[-1] == k.shape[2], "a short mask")
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[2:]) > 0, scores, -np.inf)
    return np.exp(_log_softmax(scores)) @ v


def _cast(x: Any, to: int, saturate: int = 1) -> Any:
    _require((dtype := ir.DataType(to).numpy()) in DTYPES.values(), f"the dtype {dtype}")
    return x.astype(dtype)


def _dropout(x: Any, ratio: Any = None, training_mode: Any = None, seed: int = 0) -> Any:
    _require(training_mode is None or not any(_ints(training_mode)), "training_mode")
    return x


def _filled(shape: Any, value: Any = None) -> Any:
    return np.full(_ints(shape), np.float32(0) if value is None else value.numpy().flat[0])


_REDUCTIONS = {
    "Sum": np.sum,
    "Mean": np.mean,
    "Max": np.max,
    "Min": np.min,
    "Prod": np.prod,
    "L2": np.linalg.vector_norm,
}
_FOLDS = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}
# Each takes the operands by position and the attributes by name. One that it does not name is not known here.
FORMULAS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, name) for op, name in ELEMENTWISE.items()},
    **{op: functools.partial(lambda f, *xs: functools.reduce(f, xs), f) for op, f in _FOLDS.items()},
    **{f"Reduce{name}": functools.partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    "ReduceSumSquare": lambda x, *axes, **attrs: _reduce(np.sum, x * x, *axes, **attrs),
    "ReduceL1": lambda x, *axes, **attrs: _reduce(np.sum, abs(x), *axes, **attrs),
    "Div": _divide,
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else a % b,
    "Einsum": lambda *operands, equation: np.einsum(equation, *operands),
    "Attention": _attention,
    "InstanceNormalization": _instance_norm,
    "ConvTranspose": _convolve_transposed,
    "Pow": lambda a, b: (a**b).astype(a.dtype),
    "Reciprocal": lambda x: 1 / x,
    "Cast": _cast,
    "CastLike": lambda x, like: x.astype(like.dtype),
    "Relu": lambda x: np.where(x <= 0, 0, x),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x > 0, x, alpha * x),
    "PRelu": lambda x, slope: np.where(x > 0, x, slope * x),
    "Elu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x)),
    "Sigmoid": lambda x: logistic(tensor(x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Erf": lambda x: erf(tensor(x)),
    "Gelu": _gelu,
    "Clip": _clip,
    "Softmax": lambda x, axis=-1: np.exp(_log_softmax(x, axis)),
    "LogSoftmax": _log_softmax,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
    "Dropout": _dropout,
    "MatMul": np.matmul,
    "Gemm": _gemm,
    "Conv": _convolve,
    "MaxPool": functools.partial(_pool, "max_pool"),
    "AveragePool": functools.partial(_pool, "average_pool"),
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "ConstantOfShape": _filled,
    "Range": lambda start, end, step: np.arange(*(x[()] for x in (start, end, step)), dtype=start.dtype),
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else _ints(axes) or None),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _ints(axes)),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, _ints(shape))),
    "Tile": lambda x, repeats: np.tile(x, _ints(repeats)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": lambda x, indices, axis=0: np.take(array(x) if isinstance(indices, Traced) else x, indices, axis),
    "GatherElements": lambda x, indices, axis=0: _gather_elements(x, indices, axis % x.ndim),
    "Trilu": lambda x, k=None, upper=1: (np.triu if upper else np.tril)(x, 0 if k is None else _ints(k)[0]),
}


def _gather_elements(x: Any, indices: Any, axis: int) -> Any:
    """Along the other axes, the indices may be shorter than `x`."""
    part = x[tuple(slice(None if n == axis else size) for n, size in enumerate(indices.shape))]
    return np.take_along_axis(array(part) if isinstance(indices, Traced) else part, indices, axis)


def _results(node: ir.Node, operands: list[Any], opset: int) -> list[Any]:
    op, attrs = op_of(node), {name: found.value for name, found in node.attributes.items()}
    _require(op in FORMULAS, "")
    if op == "Split":
        attrs["num_outputs"] = len(node.outputs)
    if op == "BatchNormalization" and len(node.outputs) > 1:
        attrs["training_mode"] = 1
    if op.endswith("Softmax") and opset < _SOFTMAX_ALONG_ONE_AXIS:
        attrs["axis"] = tuple(range(attrs.get("axis", 1) % operands[0].ndim, operands[0].ndim))
    try:
        found = FORMULAS[op](*operands, **attrs)
    except (TypeError, ValueError):
        raise NoFormula("these operands" + "".join(f", {name}" for name in node.attributes)) from None
    results = found if isinstance(found, list) else [found]
    _require(not any(y.uses() or y.is_graph_output() for y in node.outputs[len(results) :]), "its further outputs")
    return results


def outputs_of(model: ir.Model, inputs: Mapping[str, Any]) -> list[Any]:
    """Raises `NoFormula` for an operator, or a form of one, that is not known here."""
    values: dict[ir.Value | None, Any] = {None: None}
    for x in model.graph.inputs:
        values[x] = (
            x.const_value.numpy() if x.const_value is not None and x.name not in inputs else inputs[x.name or ""]
        )

    def read(value: ir.Value | None) -> Any:
        if value not in values:
            _require((known := array_of(value)) is not None and known.dtype in DTYPES.values(), "this constant")
            values[value] = known
        return values[value]

    for node in (node for node in model.graph if op_of(node) != "Constant"):
        try:
            values.update(zip(node.outputs, _results(node, [*map(read, node.inputs)], model.opset_imports.get("", 0))))
        except NoFormula as missing:
            raise NoFormula(f"its operator {node.op_type}" + f", with {missing}" * bool(str(missing))) from None
    return [*map(read, model.graph.outputs)]
