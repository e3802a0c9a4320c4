"""Gives a nest the temporary arrays that let it use whole vectors."""

from __future__ import annotations

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.tuning import Tuning
from tracer.backends.kernels.schedule.program import Allocate, Statement
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest, Term, Terms, reachable
from tracer.backends.kernels.target import Target
from tracer.ir import dims


def staged(nest: Nest, sizes: Sizes, target: Target) -> list[Statement]:
    """The statements that run a nest: those that store reductions or pack operands for it, and then the rest."""
    if not (reductions := Tuning(nest, sizes, target).reductions_to_store()):
        return _with_packed_operands(nest, sizes, target)
    make, new, stores = Terms(), dict[Term, Term](), list[Term]()
    loops = nest.variables[: len(reductions[0].free)]
    index, shape = tuple(variable.dim for variable in loops), tuple(map(indexing.extent, loops))
    buffers = {term: Buffer(term.dtype, shape) for term in reductions}
    for term, buffer in buffers.items():
        address = Address(buffer, dims.dot(index, buffer.strides), element=index)
        stores.append(make("store", term.dtype, term, address=address))
        new[term] = make("load", term.dtype, address=address)
    for term in reachable(nest.roots, lambda term: term not in buffers):
        if term not in buffers:
            args = (new[arg] for arg in term.args)
            new[term] = make(
                term.op, term.dtype, *args, detail=term.detail, address=term.address, variable=term.variable
            )
    parts = Nest(loops, stores, nest.origin), Nest(nest.variables, [new[root] for root in nest.roots], nest.origin)
    return [
        *map(Allocate, buffers.values()),
        *(x for part in parts for x in _with_packed_operands(part, sizes, target)),
    ]


def _with_packed_operands(nest: Nest, sizes: Sizes, target: Target) -> list[Statement]:
    """The nest, after nests that copy its strided, much repeated operands into the order of the vector lanes."""
    if not nest.variables or not nest.is_repeatable:
        return [nest]
    packings: list[Statement] = []
    for load, variable in Tuning(nest, sizes, target).loads_to_pack().items():
        term, loops = Terms(), [*sorted(load.free - {variable}, key=str), variable]
        buffer = Buffer(load.dtype, tuple(map(indexing.extent, loops)))
        address = Address(buffer, dims.dot((loop.dim for loop in loops), buffer.strides))
        store = term("store", load.dtype, term("load", load.dtype, address=load.address), address=address)
        packings += [Allocate(buffer), Nest(loops, [store])]
        load.address = address
    return [*packings, nest]
