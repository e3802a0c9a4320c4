"""The steps of an LSTM and of a GRU, and their runs over a sequence.

The gates are in the order of Gluon and PyTorch: input, forget, cell and output, or reset, update and new.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.nn.onnx_recurrences import as_operator

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

GATES = {"lstm": 4, "gru": 3}


def _gate(x: Any) -> Any:
    """The logistic function, in a form that cannot overflow and whose slope needs only its value."""
    return 0.5 * np.tanh(0.5 * x) + 0.5


def step(kind: str, from_input: Any, weight: Any, bias: Any, states: Sequence[Any]) -> tuple[Any, ...]:
    """The next states. `from_input` is the input's part of the gates, and `weight` and `bias` give the state's."""
    from_state, size = states[0] @ weight.T + bias, weight.shape[1]
    if kind == "gru":
        both = _gate(from_input[:, : 2 * size] + from_state[:, : 2 * size])
        new = np.tanh(from_input[:, 2 * size :] + both[:, :size] * from_state[:, 2 * size :])
        return (new + both[:, size:] * (states[0] - new),)
    gates = from_input + from_state
    entering, kept, new, shown = [gates[:, n * size : (n + 1) * size] for n in range(4)]
    cell = _gate(kept) * states[1] + _gate(entering) * np.tanh(new)
    return _gate(shown) * np.tanh(cell), cell


def run(kind: str, is_reverse: bool, x: Any, *arrays: Any) -> list[Any]:
    """The outputs for `x`, whose first axis is time, and the last states.

    `arrays` has the weights for the input and for the state, their biases, and then the first states.
    """
    if (results := as_operator(kind, is_reverse, x, arrays)) is not None:
        return list(results)
    input_weight, weight, input_bias, bias = arrays[:4]
    from_inputs, states = x @ input_weight.T + input_bias, arrays[4:]
    outputs = np.zeros((x.shape[0], x.shape[1], weight.shape[1]), weight.dtype)
    for count in range(len(x)):
        t = len(x) - 1 - count if is_reverse else count
        states = step(kind, from_inputs[t], weight, bias, states)
        outputs[t] = states[0]
    return [outputs, *states]
