"""Lets a program write to the caller's arrays before a check, by saving each element before it is replaced.

A call that fails is run again in Python, on its arguments as they were. So a failed kernel puts those elements back.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator

from tracer.backends.kernels import indexing
from tracer.backends.kernels.schedule.program import Action, Allocate, Kernel, Product, Program, Statement, buffers_of
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest, Term, Terms, store_conditions
from tracer.ir import dims
from tracer.ir.graph import BOOL, INT64, Node

# The operation of an action whose operands are an array, and the offsets of the elements to save.
# Those count from the array's lowest address, and -1 is no element.
SAVE = "save"


def save_before_writes(program: Program) -> set[Buffer]:
    """Adds the statements that save elements of the donated inputs. Returns those for which that cannot be done."""
    arrays = {program.inputs[position] for position in program.donation.outputs}
    kernels = [step for step in program.steps if isinstance(step, Kernel)]
    # What one kernel has saved is gone by the time that a later step fails.
    return arrays if len(program.steps) > 1 else {b for kernel in kernels for b in _add_saves(kernel.block, arrays)}


def _add_saves(block: list[Statement], arrays: Collection[Buffer]) -> Iterator[Buffer]:
    statements, block[:] = block[:], []
    for statement in statements:
        if isinstance(statement, Nest):
            for array in (b for b in statement.buffers() if b in arrays):
                stores = [root for root in statement.roots if root.address and root.address.buffer is array]
                if stores and (saving := _saving(statement, array, stores)):
                    block += saving
                elif stores:
                    yield array
        else:
            read = len(statement.node.inputs) if isinstance(statement, Action | Product) else 0
            yield from (buffer for buffer in buffers_of(statement)[read:] if buffer in arrays)
            for inner in statement.blocks if isinstance(statement, Action) else ():
                yield from _add_saves(inner, arrays)
        block.append(statement)


def _saving(nest: Nest, array: Buffer, stores: list[Term]) -> list[Statement]:
    """The statements that save what `stores` are about to replace, or none if that cannot be told beforehand."""
    make, extents = Terms(), (dims.maximum(indexing.extent(variable), 0) for variable in nest.variables)
    offsets, roots = Buffer(INT64, (len(stores), *extents)), []
    for number, store in enumerate(stores):
        place = dims.dot((number, *(variable.dim for variable in nest.variables)), offsets.strides)
        roots.append(make("store", INT64, _offset(store, make), address=Address(offsets, place)))
    finding = Nest(nest.variables, roots)
    # A sum of floats may be rounded differently in another nest, and so lead to another element.
    if any(store.op != "store" for store in stores) or any(t.variable and t.dtype.kind == "f" for t in finding.terms):
        return []
    node = Node(SAVE, (), {"what": "saving the elements that a failed check would put back"})
    return [Allocate(offsets), finding, Action(node, [array, offsets])]


def _offset(store: Term, make: Terms) -> Term:
    assert store.address and store.address.buffer
    place = Address(None, store.address.offset - store.address.buffer.lowest, store.address.computed)
    offset = make("position", INT64, *store.positions, address=place)
    if not (conditions := store_conditions(store)):
        return offset
    is_stored = functools.reduce(functools.partial(make, "bitwise_or", BOOL), conditions)
    return make("where", INT64, is_stored, offset, make("constant", INT64, detail=INT64.type(-1)))
