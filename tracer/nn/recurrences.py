"""The steps of an LSTM and of a GRU, and their runs over a sequence, which in a file are ONNX's operators.

The gates are in the order of Gluon and PyTorch: input, forget, cell and output, or reset, update and new.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.trace import current, may_be_differentiated
from tracer.frontend.core.values import new_array
from tracer.frontend.numpy.basics.operands import array

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

GATES = {"lstm": 4, "gru": 3}
# Where each of ONNX's gates is among ours.
_ONNX_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}


def _gate(x: Any) -> Any:
    """The logistic function, in a form that cannot overflow and whose slope needs only its value."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


def step(kind: str, from_input: Any, weight: Any, bias: Any, states: Sequence[Any]) -> list[Any]:
    """The next states. `from_input` is the input's part of the gates, and `weight` and `bias` give the state's."""
    from_state, size = states[0] @ weight.T + bias, weight.shape[1]
    if kind == "gru":
        both = _gate(from_input[:, : 2 * size] + from_state[:, : 2 * size])
        new = np.tanh(from_input[:, 2 * size :] + both[:, :size] * from_state[:, 2 * size :])
        return [new + both[:, size:] * (states[0] - new)]
    gates = from_input + from_state
    entering, kept, new, shown = [gates[:, n * size : (n + 1) * size] for n in range(4)]
    cell = _gate(kept) * states[1] + _gate(entering) * np.tanh(new)
    return [_gate(shown) * np.tanh(cell), cell]


def run(kind: str, is_reverse: bool, x: Any, *arrays: Any) -> list[Any]:
    """The outputs for `x`, whose first axis is time, and the last states.

    `arrays` has the weights for the input and for the state, their biases, and then the first states.
    """
    if (results := _as_operator(kind, is_reverse, x, arrays)) is not None:
        return list(results)
    input_weight, weight, input_bias, bias = arrays[:4]
    from_inputs, states = x @ input_weight.T + input_bias, list(arrays[4:])
    outputs = np.zeros((x.shape[0], x.shape[1], weight.shape[1]), weight.dtype)
    for count in range(len(x)):
        t = len(x) - 1 - count if is_reverse else count
        states = step(kind, from_inputs[t], weight, bias, states)
        outputs[t] = states[0]
    return [outputs, *states]


def _as_operator(kind: str, is_reverse: bool, x: Any, arrays: Sequence[Any]) -> Sequence[Any] | None:
    return None


@implements(_as_operator, always=True)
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
