"""Finds the large arrays of zeros that stay mostly untouched.

Those are not filled. They get memory that the system has promised to be zero, and pays for only page by page.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.schedule.program import Action, Allocate, Kernel, Program, Statement, buffers_of, flattened
from tracer.backends.kernels.schedule.terms import Buffer, Nest, Term
from tracer.backends.kernels.target import Target
from tracer.ir import dims

_FEWEST_BYTES, _ELEMENTS_PER_TOUCH, _GUESSED_STEPS = 1 << 20, 32, 32


def drop_fills(program: Program, sizes: Sizes, target: Target) -> None:
    """Removes the stores that clear such arrays, and marks their buffers as `is_zeroed`."""
    kernels = [step for step in program.steps if isinstance(step, Kernel)]
    # Of what leaves a kernel, only the last one's results of known size are allocated by us and not by onnxruntime.
    foreign = {
        buffer
        for kernel in kernels
        for buffer in kernel.outputs
        if not target.has_python
        or kernel is not program.steps[-1]
        or not dims.symbols(*buffer.shape) <= {*program.parameters}
    }
    for kernel in kernels:
        _drop_fills(kernel.block, foreign, sizes)


def _drop_fills(block: list[Statement], foreign: set[Buffer], sizes: Sizes) -> None:
    fresh = set[Buffer]()
    for position, statement in enumerate(statements := block[:]):
        if isinstance(statement, Allocate):
            buffer = statement.buffer
            if buffer not in foreign and sizes(buffer.size) * buffer.dtype.itemsize >= _FEWEST_BYTES:
                fresh.add(buffer)
            continue
        if isinstance(statement, Nest) and (cleared := fresh.intersection(_cleared(statement))):
            touches = Counter[Buffer]()
            for buffer, count in _touches(statements[position + 1 :], sizes):
                touches[buffer] += count
            sparse = {buffer for buffer in cleared if _ELEMENTS_PER_TOUCH * touches[buffer] <= sizes(buffer.size)}
            for buffer in sparse:
                buffer.is_zeroed = True
            kept = [root for root in statement.roots if _target(root) not in sparse]
            place = block.index(statement)
            block[place : place + 1] = [Nest(statement.variables, kept, statement.origin)] if kept else []
        for inner in statement.blocks if isinstance(statement, Action) else ():
            _drop_fills(inner, foreign, sizes)
        if fresh:
            fresh.difference_update(buffer for inner in flattened([statement]) for buffer in buffers_of(inner))


def _target(root: Term) -> Buffer | None:
    return root.address.buffer if root.address else None


def _stores_zero(root: Term) -> bool:
    is_constant = root.op == "store" and not root.detail and root.args[0].op == "constant"
    return is_constant and not any(root.args[0].detail.tobytes())


def _cleared(nest: Nest) -> set[Buffer | None]:
    """The buffers in which a nest stores nothing but zero bits."""
    return {*map(_target, nest.roots)} - {_target(root) for root in nest.roots if not _stores_zero(root)}


def _touches(block: list[Statement], sizes: Sizes, times: int = 1) -> Iterator[tuple[Buffer, int]]:
    """Each access to a buffer, with the number of elements that it is expected to touch."""
    for statement in block:
        if isinstance(statement, Nest):
            for term in statement.terms:
                if term.address and term.address.buffer:
                    count = sizes(dims.product(map(indexing.extent, {*term.free, *filter(None, [term.variable])})))
                    yield term.address.buffer, times * count
        elif isinstance(statement, Action) and statement.node.op == "on_interrupt":
            yield from _touches(statement.blocks[0], sizes, times)
        elif isinstance(statement, Action) and statement.blocks:
            node = statement.node
            steps = 1 if node.op == "cond" else sizes(node.attrs.get("count", _GUESSED_STEPS))
            for inner in statement.blocks:
                yield from _touches(inner, sizes, times * steps)
        else:
            yield from ((buffer, times * sizes(buffer.size)) for buffer in buffers_of(statement))
