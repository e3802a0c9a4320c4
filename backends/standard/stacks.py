"""Lowerings of stacks. A stack is a vector whose length is never declared, since it differs from step to step."""

from __future__ import annotations

from collections.abc import Callable

from tracer.backends.standard.emitter import Emitter, Tensor
from tracer.ir.dims import Dim
from tracer.ir.graph import DType, Node


def _stack_of(*parts: Tensor) -> Tensor:
    """A tensor of its own: one shared with an array would carry that array's shape into a loop."""
    (stack,) = parts[0].emitter.add("Concat", parts, [parts[0].dtype], axis=0).outputs
    return stack


def _head(stack: Tensor, length: Dim) -> Tensor:
    return stack.op("Slice", stack.emitter.sizes([0]), stack.emitter.sizes([length]))


def new_stack(emitter: Emitter, dtype: DType) -> Tensor:
    return _stack_of(emitter.constant([], dtype))


def _push(node: Node, stack: Tensor, x: Tensor) -> Tensor:
    start, flat = node.attrs["start"], x.reshape((node.inputs[1].size,))
    return _stack_of(flat) if start == 0 else _stack_of(_head(stack, start), flat)


STACKS: dict[str, Callable[..., Tensor]] = {
    "push": _push,
    "read_stack": lambda node, stack: _head(stack, node.output.size).reshape(node.output.shape),
}
