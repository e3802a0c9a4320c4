"""Lowerings of stacks. A stack is a vector whose length is never declared, since it differs from step to step."""

from __future__ import annotations

from collections.abc import Callable

from tracer.backends.standard.lowering.emitter import Emitter, Tensor
from tracer.ir.dims import Dim
from tracer.ir.graph import INT64, DType, Node


def _stack_of(*parts: Tensor) -> Tensor:
    """A tensor of its own: one shared with an array would carry that array's shape into a loop."""
    (stack,) = parts[0].emitter.add("Concat", parts, [parts[0].dtype], axis=0).outputs
    return stack


def _head(stack: Tensor, length: Dim) -> Tensor:
    return stack.op("Slice", stack.emitter.sizes([0]), stack.emitter.sizes([length]))


def new_stack(emitter: Emitter, dtype: DType) -> Tensor:
    return emitter.empty((0,), dtype)


def with_stacked(stack: Tensor, start: Tensor, pieces: Tensor) -> Tensor:
    """After pushes of all the pieces in turn from `start` on, or as it was if there are none."""
    sizes = stack.emitter.sizes
    flat = pieces.op("Reshape", sizes([-1]))
    end = start + flat.op("Shape", dtype=INT64)
    return _stack_of(stack.op("Slice", sizes([0]), start), flat, stack.op("Slice", end, sizes([2**62])))


def _push(node: Node, stack: Tensor, x: Tensor) -> Tensor:
    start, flat = node.attrs["start"], x.reshape((node.inputs[1].size,))
    parts = [flat] if start == 0 else [_head(stack, start), flat]
    if node.attrs.get("keeps_rest"):
        parts.append(
            stack.op("Slice", stack.emitter.sizes([start + node.inputs[1].size]), stack.emitter.sizes([2**62]))
        )
    return _stack_of(*parts)


def _read(node: Node, stack: Tensor) -> Tensor:
    head = _head(stack, node.output.size)
    return head if node.output.ndim == 1 else head.reshape(node.output.shape)


STACKS: dict[str, Callable[..., Tensor]] = {
    "push": _push,
    "read_stack": _read,
}
