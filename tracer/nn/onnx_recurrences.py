"""In a file of standard operators, a recurrent layer is ONNX's `LSTM` or `GRU` and not a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.trace import current, may_be_differentiated
from tracer.frontend.core.values import new_array
from tracer.frontend.numpy.basics.operands import array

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
    size = sizes.fixed(given[1].dims[1])
    order = np.concatenate([np.arange(size) + gate * size for gate in _ONNX_ORDER[kind]])
    input_weight, weight, input_bias, bias = (y[order] for y in given[:4])
    operands = [y.value for y in (x, input_weight, weight, array(np.concatenate([input_bias, bias])))]
    states = (sizes.conform(y.value, (x.dims[1], size)) for y in given[4:])
    return [*map(new_array, trace.node(kind, *operands, *states, is_reverse=int(is_reverse)).outputs)]
