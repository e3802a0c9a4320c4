"""Gives a nest the temporary arrays that let it use whole vectors."""

from __future__ import annotations

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.tuning import Tuning
from tracer.backends.kernels.schedule.program import Allocate, Statement
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest, Terms
from tracer.backends.kernels.target import Target
from tracer.ir import dims


def staged(nest: Nest, sizes: Sizes, target: Target) -> list[Statement]:
    """The statements that run a nest: those that store reductions or pack operands for it, and then the rest."""
    if not nest.variables or not nest.is_repeatable:
        return [nest]
    tuning = Tuning(nest, sizes, target)
    if not (reductions := tuning.reductions_to_store()):
        return _with_packed_operands(nest, tuning)
    buffers, *parts = nest.with_stored(reductions)
    statements = (x for part in parts for x in _with_packed_operands(part, Tuning(part, sizes, target)))
    return [*map(Allocate, buffers), *statements]


def _with_packed_operands(nest: Nest, tuning: Tuning) -> list[Statement]:
    """The nest, after nests that copy its strided, much repeated operands into the order of the vector lanes."""
    packings: list[Statement] = []
    for load, variable in tuning.loads_to_pack().items():
        term, loops = Terms(), [*sorted(load.free - {variable}, key=str), variable]
        buffer = Buffer(load.dtype, tuple(map(indexing.extent, loops)))
        address = Address(buffer, dims.dot((loop.dim for loop in loops), buffer.strides))
        store = term("store", load.dtype, term("load", load.dtype, address=load.address), address=address)
        packings += [Allocate(buffer), Nest(loops, [store])]
        load.address = address
    return [*packings, nest]
