"""Plans each stretch of a partition as one kernel, and writes that into the model as a custom operator."""

from __future__ import annotations

import functools

from tracer.backends.kernels.schedule.descriptions import routines_in_python
from tracer.backends.kernels.schedule.planner import Tactics, plan
from tracer.backends.kernels.schedule.program import HOSTS, Action, Kernel, Program, flattened
from tracer.backends.native.operators import Operator
from tracer.backends.native.partition import holds, partition
from tracer.backends.standard.collecting import collected
from tracer.backends.standard.lowering.emitter import Emitter, Tensor
from tracer.backends.stores import Donation
from tracer.ir.graph import INT64, Graph, Node
from tracer.ir.primitives import ROUTINES, family


def planned(graph: Graph, tactics: Tactics, standard: set[int]) -> tuple[Graph, dict[int, Program]]:
    """The graph with a callback for each stretch, and their plans by slot. The nodes with ids in `standard` stay."""
    standard = standard | {node.id for node in graph.walk() if node.op in {"callback", *family("operator")}}
    # Only a plan shows which routines have generated code.
    while True:
        outer, kernels = partition(collected(graph, functools.partial(holds, ids=standard)), standard)
        programs = {slot: plan(kernel, tactics, {}, Donation()) for slot, kernel in kernels.items()}
        count = len(standard)
        for slot, program in programs.items():
            if in_python := routines_in_python(program):
                own = {node.id for node in kernels[slot].walk() if node.op in ROUTINES}
                standard |= own & in_python or own
        if len(standard) == count:
            return outer, programs


def lowered(
    program: Program, op_type: str, domain: str, emitter: Emitter, node: Node, *operands: Tensor
) -> list[Tensor]:
    (kernel,), held = program.steps, dict(zip(program.inputs, operands))
    assert isinstance(kernel, Kernel)
    held |= {buffer: emitter.constant(array) for buffer, array in program.constants.items()}
    sizes = emitter.sizes([0 if symbol is HOSTS else symbol.dim for symbol in program.parameters])
    # A kernel trusts its sizes, so it must not start before they are checked.
    first = sizes * emitter.passed if emitter.passed else sizes
    made = emitter.add(op_type, [first, *map(held.__getitem__, kernel.inputs)], operator_of(kernel).outputs)
    made.domain = domain
    held |= zip(kernel.outputs, made.outputs)
    if any(isinstance(x, Action) and x.node.op == "assert" for x in flattened(kernel.block)):
        # Whatever it gives exists only if its own checks have passed.
        emitter.passed = made.outputs[0].op("Size", dtype=INT64).op("Min", 1).op("Max", emitter.sizes([1]))
        emitter.proofs[emitter.passed] = made
    return [*map(held.__getitem__, program.outputs)]


def operator_of(kernel: Kernel) -> Operator:
    gives = [x.dtype for x in kernel.outputs] + [INT64] * kernel.passes_token
    return Operator([INT64, *(x.dtype for x in kernel.inputs)], gives)
