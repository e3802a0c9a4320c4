"""In a file of standard operators, a recurrent layer is ONNX's `LSTM` or `GRU` and not a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.trace import current, may_be_differentiated
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.operands import array, require
from tracer.ir import dims
from tracer.ir.dims import Shape

# Where each of ONNX's gates is among ours.
_ONNX_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}


def as_operator(kind: str, is_reverse: bool, x: Any, arrays: Sequence[Any]) -> Sequence[Any] | None:
    """The results of `recurrences.run`, or None where the loop has to compute them."""
    return None


@implements(as_operator, always=True)
def _(kind: str, is_reverse: bool, x: Any, arrays: Sequence[Any]) -> Sequence[Any] | None:
    """onnxruntime has these operators only for float32, and they have no gradient."""
    trace, x, given = current(), array(x), [*map(array, arrays)]
    if not trace.wants_few_operators or may_be_differentiated() or x.dtype != np.float32:
        return None
    (steps, batch, _), size = x.dims, sizes.fixed(given[1].dims[1])
    order = np.concatenate([np.arange(size) + gate * size for gate in _ONNX_ORDER[kind]])
    input_weight, weight, input_bias, bias = (y[order] for y in given[:4])
    weights = [array(y).value for y in (input_weight, weight, np.concatenate([input_bias, bias]))]
    first = [new_array(sizes.conform(y.value, (batch, size))) for y in given[4:]]
    # Its gates turn what is not finite into finite numbers. A NaN in `x` is put back below.
    for holds in (~np.isinf(x), *map(np.isfinite, given)):
        require(holds, ValueError(f"{kind.upper()} takes no infinities, and NaN only in its input"))
    # It aborts the process on an empty array, so that gets one step or one example of zeros.
    shape = dims.maximum(steps, 1), dims.maximum(batch, 1)
    states = (_resized(y, shape[1:]).value for y in first)
    node = trace.node(kind, _resized(x, shape).value, *weights, *states, is_reverse=int(is_reverse))
    found: list[Any] = [*map(new_array, node.outputs)]
    way, has_nan = -1 if is_reverse else 1, np.isnan(x).any(-1, keepdims=True)
    outputs = np.where(has_nan[::way].cumsum(0)[::way] > 0, np.nan, _resized(found[0], (steps, batch)))
    last = [np.where(has_nan.any(0), np.nan, _resized(y, (batch,))) for y in found[1:]]
    return [outputs, *(np.where(from_dim(steps) > 0, y, start) for y, start in zip(last, first))]


def _resized(x: TracedArray, leading: Shape) -> TracedArray:
    """`x` with other leading sizes: cut if they are smaller, and filled up with zeros if they are larger."""
    shape = (*leading, *x.dims[len(leading) :])
    if all(map(dims.proves, x.dims, shape)):
        return new_array(sizes.conform(x.value, shape))
    whole: Any = np.pad(x, [(0, from_dim(wanted - size)) for wanted, size in zip(shape, x.dims)])
    return new_array(sizes.conform(whole.value, shape))
