"""Lowerings of the primitives that are NumPy's routines on the CPU, and of others that have several results.

Sorts are `TopK`, so ties keep their order whatever the `kind`. `LSTM` and `GRU` are one operator for each layer and
direction. A NaN in their input is passed on. An infinity there, or a state that is not finite, fails the run, since
onnxruntime would hide it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.backends.standard.lowering.elementwise import widened
from tracer.backends.standard.lowering.elimination import ELIMINATIONS
from tracer.backends.standard.lowering.emitter import INT32, Tensor
from tracer.backends.standard.lowering.fourier import TRANSFORMS
from tracer.ir.graph import INT64, Node


def _sort_keys(x: Tensor) -> Tensor:
    """In the same order, and of a dtype that TopK takes."""
    if x.dtype == np.uint64:
        return (x ^ 2**63).cast(INT64)
    if x.dtype == np.uint32:
        return x.cast(INT64)
    return x.cast(INT32) if x.dtype.kind != "f" and x.dtype.itemsize < 4 else widened(x)


def _argsort(node: Node, x: Tensor, *kth: Tensor) -> list[Tensor]:
    """TopK is stable, and onnxruntime's puts NaNs last. What is sorted is also partitioned at every position."""
    axis, keys = node.attrs["axis"], _sort_keys(x)
    if 0 in node.output.shape:
        return [x.emitter.full(node.output.shape, 0, INT64)]
    count = x.emitter.sizes([node.output.shape[axis]])
    return [x.emitter.add("TopK", [keys, count], [keys.dtype, INT64], axis=axis, largest=0).outputs[1]]


def _top_k(node: Node, x: Tensor) -> list[Tensor]:
    keys, count, axis = _sort_keys(x), x.emitter.sizes([node.attrs["count"]]), node.attrs["axis"]
    made = x.emitter.add("TopK", [keys, count], [keys.dtype, INT64], axis=axis, largest=node.attrs["largest"])
    values, positions = made.outputs
    return [values if keys is x else x.op("GatherElements", positions, axis=axis), positions]


def _sort(node: Node, x: Tensor, *kth: Tensor) -> list[Tensor]:
    return [x.op("GatherElements", *_argsort(node, x), axis=node.attrs["axis"])]


def _recurrence(node: Node, x: Tensor, *others: Tensor) -> list[Tensor]:
    """The operator has an axis for the directions, and takes the lengths of the sequences before the states."""
    given: list[Tensor | None] = [y.unsqueeze(0) for y in others]
    attrs: dict[str, Any] = {"linear_before_reset": 1} if node.op == "gru" else {}
    attrs |= {
        "hidden_size": node.outputs[0].shape[2],
        "direction": "reverse" if node.attrs["is_reverse"] else "forward",
    }
    made = x.emitter.add(node.op.upper(), [x, *given[:3], None, *given[3:]], [x.dtype] * len(node.outputs), **attrs)
    return [y.op("Squeeze", x.emitter.sizes([int(not n)])) for n, y in enumerate(made.outputs)]


ROUTINES: dict[str, Callable[..., Sequence[Tensor]]] = {
    **ELIMINATIONS,
    **TRANSFORMS,
    "top_k": _top_k,
    "lstm": _recurrence,
    "gru": _recurrence,
    "sort": _sort,
    "argsort": _argsort,
    "partition": _sort,
    "argpartition": _argsort,
}
