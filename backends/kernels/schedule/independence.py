"""Proves that no step of a loop touches an element that another step writes."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator

from tracer.backends.kernels import indexing
from tracer.backends.kernels.schedule.program import (
    Action,
    Product,
    Statement,
    allocated_in,
    buffers_of,
    flattened,
    may_call_python,
)
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest
from tracer.ir import dims
from tracer.ir.dims import Shape, Symbol
from tracer.ir.passes.footprints import Box, apart_in_other_steps, box
from tracer.ir.primitives.native import may_raise

_MOST_PAIRS = 400


def _position(address: Address) -> indexing.Index | None:
    """The index of an element, with its flat offset as one more axis.

    After a reshape, the offset may prove two places different where the indices cannot.
    """
    return (*address.element, address.offset - address.buffer.lowest) if address.element and address.buffer else None


def _accesses(statement: Statement) -> Iterator[tuple[Buffer, indexing.Index | None, bool]]:
    """For each access of a statement: the buffer, the element if that is known, and whether it is a write."""
    if isinstance(statement, Nest):
        for term in statement.terms:
            if term.address and term.address.buffer:
                yield term.address.buffer, _position(term.address), term.op != "load"
    else:
        read = len(statement.node.inputs) if isinstance(statement, Action | Product) else 0
        yield from ((buffer, None, n >= read) for n, buffer in enumerate(buffers_of(statement)))


@functools.lru_cache(maxsize=1024)
def _box(index: indexing.Index, shape: Shape, local: frozenset[Symbol]) -> Box:
    return box(index, index, shape, local)


def private_buffers(loop: Action) -> set[Buffer]:
    return allocated_in([loop])


def inner_symbols(loop: Action) -> set[Symbol]:
    return {s.node.defines for s in flattened(loop.blocks[0]) if isinstance(s, Action) and s.node.defines}


def dependence(loop: Action) -> str | None:
    """The reason why the steps of a `for` have to run in order, or None if they are independent."""
    statements = list(flattened(loop.blocks[0]))
    for action in (statement for statement in statements if isinstance(statement, Action)):
        node = action.node
        may_fail = node.op == "special" and may_raise(node.attrs["what"])
        if node.op in ("matmul", "lapack") or may_call_python(action) or may_fail:
            return (
                "its matrix product takes the threads"
                if node.op == "matmul"
                else f"it calls {node.attrs.get('what', node.op)}"
            )
    private, inner = private_buffers(loop), inner_symbols(loop)
    accesses = [access for s in statements for access in _accesses(s) if access[0] not in private]
    if any(buffer.is_stack for buffer, _, _ in accesses):
        return "it appends to a list, or an array in it changes size"
    written = {buffer for buffer, _, is_write in accesses if is_write}
    boxes: dict[Buffer, dict[Box, bool]] = defaultdict(dict)
    for buffer, index, is_write in dict.fromkeys(accesses):
        if buffer in written:
            if not index:
                return "each step takes a value from the one before"
            local = inner.union(symbol for symbol in dims.symbols(*index) if not indexing.is_size(symbol))
            found = _box(index, (*buffer.shape, buffer.span), frozenset(local))
            boxes[buffer][found] = is_write or boxes[buffer].get(found, False)
    pairs = [
        (a, b)
        for kinds in boxes.values()
        for a, b in itertools.combinations_with_replacement(kinds, 2)
        if kinds[a] or kinds[b]
    ]
    step = loop.node.attrs["defines"]
    is_proved = len(pairs) <= _MOST_PAIRS and all(apart_in_other_steps(a, b, step) for a, b in pairs)
    return None if is_proved else "a step may touch elements that another writes"
