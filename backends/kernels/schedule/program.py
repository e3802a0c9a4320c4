"""A graph as kernels of statements on buffers, and the matrix products between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tracer.backends.kernels.schedule.fusion import CALLS_PYTHON, Stage
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.backends.stores import Donation
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Array, Node

# The parameter that holds the address of the Python function that serves callbacks.
HOSTS = Symbol("hosts address")


@dataclass(eq=False)
class Allocate:
    buffer: Buffer


@dataclass(eq=False)
class Action:
    """A statement for a node that is not a loop over elements: a check, a call, a branch or a loop of the graph.

    `operands` has the buffers of its inputs and then of its results. The blocks of an `on_interrupt` are the loop that
    it watches, and what to run if Python raises inside that loop.
    """

    node: Node
    operands: list[Buffer]
    blocks: list[list[Statement]] = field(default_factory=list)


class GeneratedRoutine(Action):
    """A routine, such as an FFT, for which the target has code of its own in place of a call into Python."""

    # Whether it leaves unusual operands to Python.
    may_call_python = True


@dataclass(eq=False)
class OrtMatMul:
    """A product that onnxruntime computes, between two kernels."""

    node: Node
    operands: list[Buffer]
    transposed: list[bool]
    result: Buffer


class Matrices(NamedTuple):
    """Where a matrix, or a stack of them, lies in a buffer."""

    buffer: Buffer
    offset: Dim
    strides: Shape


@dataclass(eq=False)
class Product:
    """A matrix product as generated code. `shape` has the batch axes, then the rows, the inner size and the columns."""

    node: Node
    left: Matrices
    right: Matrices
    result: Matrices
    shape: Shape

    @property
    def operands(self) -> list[Buffer]:
        return [self.left.buffer, self.right.buffer, self.result.buffer]


@dataclass(eq=False)
class Grow:
    """Makes room in a stack for `size` elements, or with a `source`, for a copy of that stack."""

    buffer: Buffer
    size: Dim = 0
    source: Buffer | None = None


@dataclass(eq=False)
class Swap:
    operands: list[Buffer]


Statement: TypeAlias = Nest | Allocate | Action | Product | Grow | Swap


def flattened(block: Sequence[Statement]) -> Iterator[Statement]:
    pending = list(reversed(block))
    while pending:
        yield (statement := pending.pop())
        if isinstance(statement, Action):
            pending += [inner for body in reversed(statement.blocks) for inner in reversed(body)]


def may_call_python(statement: Statement) -> bool:
    if isinstance(statement, GeneratedRoutine):
        return statement.may_call_python
    return isinstance(statement, Action) and statement.node.op in CALLS_PYTHON


def allocated_in(block: Sequence[Statement]) -> set[Buffer]:
    return {statement.buffer for statement in flattened(block) if isinstance(statement, Allocate)}


def buffers_of(statement: Statement) -> list[Buffer]:
    if isinstance(statement, Nest):
        return statement.buffers()
    if isinstance(statement, Grow) and statement.source:
        return [statement.buffer, statement.source]
    return [statement.buffer] if isinstance(statement, Allocate | Grow) else statement.operands


def symbols_of(statement: Statement) -> frozenset[Symbol]:
    if isinstance(statement, Nest):
        return frozenset(statement.symbols())
    if isinstance(statement, Grow):
        return dims.symbols(statement.size)
    if isinstance(statement, Product):
        places = statement.left, statement.right, statement.result
        return dims.symbols(*statement.shape, *(dim for x in places for dim in (x.offset, *x.strides)))
    count = statement.node.attrs.get("count", 0) if isinstance(statement, Action) else 0
    return dims.symbols(count, *(size for buffer in buffers_of(statement) for size in buffer.shape))


@dataclass(eq=False)
class Kernel:
    """One custom operator. It reads `inputs`, and makes `outputs` for later steps or for the caller."""

    block: list[Statement]
    inputs: list[Buffer] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    # Symbols that an earlier kernel bound, and where it left them.
    inherited: dict[Symbol, Buffer] = field(default_factory=dict)
    passes_token: bool = True


@dataclass
class LoopNote:
    """How a `for` runs."""

    why_serial: str | None = "the loop around it has the vector lanes"
    lanes: int = 1


@dataclass
class Program:
    steps: list[Kernel | OrtMatMul]
    inputs: list[Buffer]
    constants: dict[Buffer, Array]
    outputs: list[Buffer]
    # The symbols whose values the caller supplies, in order.
    parameters: list[Symbol]
    summary: list[Stage | Node]
    donation: Donation
    # Known once the code is generated.
    notes: dict[Node, LoopNote] = field(default_factory=dict)

    @property
    def zeroed(self) -> set[Buffer]:
        """The outputs that whoever runs the program must allocate as zeros."""
        return {buffer for buffer in self.outputs if buffer.is_zeroed}

    @property
    def kernel_count(self) -> int:
        return sum(isinstance(step, Kernel) for step in self.steps)
