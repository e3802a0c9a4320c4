"""Looks at the program that a decorated function was last compiled to."""

from tracer.backends.kernels.schedule.program import Action, Allocate, Kernel, flattened
from tracer.ir import dims


def program_of(compiled):
    return compiled._last.compiled.executable.program


def statements_of(compiled):
    return [s for step in program_of(compiled).steps if isinstance(step, Kernel) for s in flattened(step.block)]


def actions_of(compiled):
    return [statement.node.op for statement in statements_of(compiled) if isinstance(statement, Action)]


def largest_buffer(compiled):
    """The most elements that any buffer which the kernels allocate can have, results included."""
    statements = statements_of(compiled)
    rescues = [s.blocks[1] for s in statements if isinstance(s, Action) and s.node.op == "on_interrupt"]
    only_for_ctrl_c = {s for block in rescues for s in flattened(block)}
    allocated = (s.buffer.size for s in statements if isinstance(s, Allocate) and s not in only_for_ctrl_c)
    return max(map(dims.upper_bound, allocated), default=0)
