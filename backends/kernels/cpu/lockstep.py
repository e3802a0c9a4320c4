"""Runs several independent steps of a loop of scalar code at once, one in each vector lane.

Where the steps take different ways, through a branch or an inner loop, a mask tells which lanes count. Each lane does
just what its step would, in the same order, so the results are the same to the bit.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from tracer.backends.kernels import costs, indexing
from tracer.backends.kernels.cpu.accesses import place_in
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.llvm import arithmetic
from tracer.backends.kernels.llvm.builder import Reg, Type, Variable
from tracer.backends.kernels.llvm.conversions import register_type
from tracer.backends.kernels.llvm.memory import Place, integer
from tracer.backends.kernels.schedule.independence import dependence, inner_symbols, private_buffers
from tracer.backends.kernels.schedule.program import Action, Allocate, GeneratedRoutine, Statement, flattened
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest, Term
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import INT64, Node
from tracer.ir.primitives import LOOPS

_MOST_UNROLLED, _MOST_TERMS, _FEW_TERMS = 16, 1500, 150
_DIVISIONS = ("floor_divide", "remainder", "fmod")


class Surroundings(Protocol):
    def fail(self, check: Node) -> None: ...
    def mark(self, statement: Nest | Action) -> None: ...
    def poll_signals(self, loop: Action) -> None: ...


def _is_tiny(size: dims.Dim) -> bool:
    return isinstance(size, int) and size <= _MOST_UNROLLED


def _is_scalar_code(statement: Statement, private: set[Buffer]) -> bool:
    if isinstance(statement, Allocate):
        return _is_tiny(statement.buffer.size) and not statement.buffer.is_stack
    if isinstance(statement, Action):
        node = statement.node
        is_a_call = node.op == "special" or isinstance(statement, GeneratedRoutine)
        return dims.never_divides_by_zero(node.attrs["count"]) if node.op == "for" else not is_a_call
    if not isinstance(statement, Nest) or not _is_tiny(dims.product(map(indexing.extent, statement.variables))):
        return False
    for term in statement.terms:
        if term.variable or (term.address and not dims.never_divides_by_zero(term.address.offset)):
            return False
        if (
            term.address
            and term.address.buffer in private
            and dims.symbols(term.address.offset) - {*statement.variables}
        ):
            return False
    return True


def _diverges(action: Action, varying: set[Symbol]) -> bool:
    return action.node.op == "while" or not varying.isdisjoint(dims.symbols(action.node.attrs.get("count", 0)))


def _is_by_power_of_two(division: Term) -> bool:
    divisor = division.args[1]
    return divisor.op == "constant" and divisor.dtype.kind != "f" and int(divisor.detail).bit_count() == 1


def _goes_lane_by_lane(term: Term, step: Symbol, private: set[Buffer], bound: set[Symbol]) -> bool:
    """`bound` has the symbols that each step computes from data."""
    if term.address and term.address.buffer:
        jumps = term.stride(step) not in (0, 1, -1) or not bound.isdisjoint(dims.symbols(term.address.offset))
        return term.address.buffer not in private and jumps
    is_wide = any(each.dtype == INT64 for each in (term, *term.args))
    return (term.op in _DIVISIONS and not _is_by_power_of_two(term)) or (is_wide and term.op in ("astype", "multiply"))


def lane_count(loop: Action, sizes: costs.Sizes, vector_bytes: int) -> int:
    """How many steps of a `for` to run at once. 1 where it cannot be done, would not pay, or is an inner loop's job."""
    statements, private, step = list(flattened(loop.blocks[0])), private_buffers(loop), loop.node.attrs["defines"]
    if not all(_is_scalar_code(statement, private) for statement in statements) or dependence(loop):
        return 1
    inner = [s for s in statements if isinstance(s, Action) and s.node.op in LOOPS]
    if any(s.node.op == "for" and lane_count(s, sizes, vector_bytes) > 1 for s in inner):
        return 1
    terms = [term for s in statements if isinstance(s, Nest) for term in s.terms if term.op != "constant"]
    bound = {s.node.attrs["defines"] for s in statements if isinstance(s, Action) and s.node.op == "bind"}
    apart = [term for term in terms if _goes_lane_by_lane(term, step, private, bound)]
    gain = sum(1 if term.op in _DIVISIONS else costs.operation(term.op) for term in terms if term not in apart)
    # A lane that has ended waits for the others, while the cost of those terms stays.
    waste = 8 if any(_diverges(s, {step, *bound}) for s in inner) else 1
    if not terms or len(terms) > _MOST_TERMS or gain <= waste * sum(costs.operation(term.op) ** 0.5 for term in apart):
        return 1
    floats = [term.dtype.itemsize for term in terms if term.dtype.kind == "f"]
    lanes = vector_bytes // max(4, *floats or [8]) * (2 if len(terms) <= _FEW_TERMS else 1)
    while lanes > sizes(loop.node.attrs["count"]):
        lanes //= 2
    return lanes


class Lockstep:
    def __init__(self, frame: Frame, around: Surroundings, loop: Action, lanes: int) -> None:
        self._frame, self._fn, self._around, self._loop, self._lanes = frame, frame.fn, around, loop, lanes
        self._step: Symbol = loop.node.attrs["defines"]
        self._private: dict[Buffer, list[Variable]] = {}
        self._symbols = {s: value for s, value in frame.symbols.items() if s not in inner_symbols(loop)}
        # Symbols that may lie outside their ranges in a lane that is masked off.
        self._unbounded: set[Symbol] = set()
        self._mask: Reg | None = None

    def emit(self, first: Reg) -> None:
        """Emits one step for each lane, starting with step number `first`."""
        self._first = first
        self._symbols[self._step] = first + self._fn.vector(range(self._lanes), "i64")
        self._block(self._loop.blocks[0])

    def _block(self, block: Sequence[Statement]) -> None:
        for statement in block:
            if isinstance(statement, Allocate):
                zero = self._fn.constant(0, Type(register_type(statement.buffer.dtype), self._lanes))
                self._private[statement.buffer] = [
                    Variable(zero) for _ in range(dims.evaluate(statement.buffer.size, {}))
                ]
                continue
            assert isinstance(statement, Nest | Action)
            self._around.mark(statement)
            if isinstance(statement, Nest):
                counts = (range(dims.evaluate(indexing.extent(variable), {})) for variable in statement.variables)
                for position in itertools.product(*counts):
                    self._nest(statement, dict(zip(statement.variables, position)))
            else:
                self._action(statement)

    def _scalar(self, buffer: Buffer) -> Reg:
        return self._private[buffer][0].get() if buffer in self._private else self._frame.scalar(buffer)

    def _within_mask(self, condition: Reg) -> Reg:
        return condition.spread(self._lanes) if self._mask is None else self._mask & condition

    @contextmanager
    def _only(self, mask: Reg) -> Iterator[None]:
        around, self._mask = self._mask, mask
        yield
        self._mask = around

    def _action(self, action: Action) -> None:
        fn, node = self._fn, action.node
        if node.op == "assert":
            with fn.when(self._within_mask(~self._scalar(action.operands[0])).any(), rarely=True):
                self._around.fail(node)
        elif node.op == "bind":
            self._symbols[node.attrs["defines"]] = self._scalar(action.operands[0])
            self._unbounded.add(node.attrs["defines"])
        elif node.op == "cond":
            condition = self._scalar(action.operands[0])
            for mask, block in zip(map(self._within_mask, (condition, ~condition)), action.blocks):
                with fn.when(mask.any()), self._only(mask):
                    self._block(block)
        elif node.op == "while":
            self._repeat(action, lambda index: self._scalar(action.operands[0]))
        elif (count := integer(fn, node.attrs["count"], self._symbols)).type.lanes > 1:
            self._unbounded.add(node.attrs["defines"])
            self._repeat(action, lambda index: count > index)
        else:
            with fn.loop(0, count) as self._symbols[node.attrs["defines"]]:
                self._block(action.blocks[0])
                self._around.poll_signals(action)

    def _repeat(self, loop: Action, going: Callable[[Reg], Reg]) -> None:
        """Repeats a loop's body until `going`, a function of the number of steps so far, is false in every lane."""
        steps = Variable(self._fn.constant(0))
        mask = Variable(self._within_mask(going(steps.get())))
        with self._fn.repeat_while(lambda: mask.get().any()), self._only(mask.get()):
            if index := loop.node.defines:
                self._symbols[index] = steps.get()
            self._block(loop.blocks[0])
            steps.set(steps.get() + 1)
            mask.set(self._within_mask(going(steps.get())))
            self._around.poll_signals(loop)

    def _nest(self, nest: Nest, position: Mapping[Symbol, int]) -> None:
        values: dict[Term, Reg] = {}
        for term in sorted(nest.terms, key=lambda term: term.op == "store"):
            args = [values[arg] for arg in term.args]
            if term.op == "constant":
                values[term] = arithmetic.literal(self._fn, term.detail, term.dtype)
            elif term.address is None:
                values[term] = arithmetic.compute(term, args)
            else:
                address = term.address._replace(offset=dims.substitute(term.address.offset, position))
                symbols = self._symbols | dict(zip(address.computed, args[len(args) - len(address.computed) :]))
                if term.op == "position":
                    values[term] = integer(self._fn, address.offset, symbols)
                elif term.op == "load":
                    values[term] = self._load(address, symbols)
                elif term.detail:
                    combined = arithmetic.apply(term.detail, term.dtype, [self._load(address, symbols), args[0]])
                    self._store(address, symbols, combined)
                else:
                    self._store(address, symbols, args[0])

    def _is_safe(self, address: Address) -> bool:
        """Whether even the lanes that are masked off stay inside the buffer, and in the part that is their step's."""
        if self._mask is None:
            return True
        if (
            not address.buffer
            or address.element is None
            or not self._unbounded.isdisjoint(dims.symbols(*address.element))
        ):
            return False
        return all(dims.proves(i, 0) and dims.proves(n - 1, i) for i, n in zip(address.element, address.buffer.shape))

    def _place(self, address: Address, symbols: Mapping[Symbol, Reg]) -> Place:
        assert address.buffer
        fn, buffer = self._fn, address.buffer
        place = functools.partial(place_in, buffer, self._frame.pointer(buffer))
        varying = {symbol for symbol in dims.symbols(address.offset) if symbols[symbol].type.lanes > 1}
        if not varying:
            return place(integer(fn, address.offset, symbols))
        stride, _ = dims.linear(address.offset, self._step) or (None, None)
        if varying == {self._step} and stride is not None and self._is_safe(address):
            start = integer(fn, address.offset, {**symbols, self._step: self._first})
            return place(start, self._lanes, stride if isinstance(stride, int) else integer(fn, stride, symbols))
        offsets = integer(fn, address.offset, symbols)
        return place(offsets if self._mask is None else self._mask.select(offsets, 0), self._lanes)

    def _load(self, address: Address, symbols: Mapping[Symbol, Reg]) -> Reg:
        if address.buffer in self._private:
            return self._private[address.buffer][dims.evaluate(address.offset, {})].get()
        return self._place(address, symbols).load()

    def _store(self, address: Address, symbols: Mapping[Symbol, Reg], value: Reg) -> None:
        value, mask = value.spread(self._lanes), self._mask
        if address.buffer in self._private:
            variable = self._private[address.buffer][dims.evaluate(address.offset, {})]
            variable.set(value if mask is None else mask.select(value, variable.get()))
            return
        place = self._place(address, symbols)
        if mask is None:
            place.store(value)
        else:
            place.store_where(mask, value)
