"""Runs a block's repeated statements from a table, so that the code of equal layers is written and compiled once.

Statements of one *kind* differ only in their buffers, and in where in those they start. Each kind is one function, a
*handler*, which finds its buffers and sizes in the caller's slots. A *script* is a constant table with a row for each
statement: the handler's address, the row's length, and the numbers of the slots. LLVM spends next to no time on a row,
against milliseconds on the code of a call.

Whatever a nest's code depends on must be in `kind_of`. Tracing and planning still take time for each layer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.cpu.frames import _FIRST_SLOT, _LARGEST_ON_STACK, Frame
from tracer.backends.kernels.llvm.builder import I64, PTR, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.schedule.program import Matrices, Product, Statement, buffers_of
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import INT64

# A block gets a script if it has this many statements whose kind occurs this often.
_FEWEST_SCRIPTED, _FEWEST_OF_A_KIND = 16, 3
_HANDLER, _LENGTH, _OPERANDS = range(3)


def layout(buffer: Buffer) -> Hashable:
    """All that code can depend on in a buffer, but for where it lies."""
    return type(buffer.strides), *vars(buffer).values()


def _origins(statement: Statement) -> dict[Buffer | None, int]:
    """For each buffer of a nest or a product: the constant part of the first offset into it."""
    if isinstance(statement, Product):
        accesses: list[Address | Matrices] = [statement.left, statement.right, statement.result]
    else:
        accesses = [term.address for term in statement.terms if term.address] if isinstance(statement, Nest) else []
    return {x.buffer: _constant_part(x.offset) for x in reversed(accesses) if x.buffer}


def _constant_part(offset: Dim) -> int:
    return offset if isinstance(offset, int) else offset.terms.get((), 0)


def shifts(first: Statement, statement: Statement) -> list[int]:
    """How many bytes further into each of its buffers a statement works than the first of its kind."""
    theirs, ours = _origins(first), _origins(statement)
    pairs = zip(buffers_of(first), buffers_of(statement))
    return [(ours.get(b, 0) - theirs.get(a, 0)) * (1 if b.is_bytewise else b.dtype.itemsize) for a, b in pairs]


def kind_of(statement: Nest | Product) -> Hashable:
    """A key that is equal for statements that do the same to their buffers, but for `shifts`."""
    buffers, origins = buffers_of(statement), _origins(statement)
    places: dict[Buffer | None, int] = {buffer: position for position, buffer in enumerate(buffers)}

    def relative(x: Address | Matrices) -> Hashable:
        how = x.strides if isinstance(x, Matrices) else x.computed
        return places.get(x.buffer), x.offset - origins.get(x.buffer, 0), how

    if isinstance(statement, Product):
        parts = statement.left, statement.right, statement.result
        return statement.shape, *map(layout, buffers), *map(relative, parts)
    numbers = {term: position for position, term in enumerate(statement.terms)}
    terms = (
        (
            term.op,
            term.dtype,
            tuple(numbers[arg] for arg in term.args),
            term.detail.tobytes() if term.op == "constant" else term.detail,
            term.address and relative(term.address),
            term.variable,
        )
        for term in statement.terms
    )
    roots = tuple(numbers[root] for root in statement.roots)
    return tuple(statement.variables), roots, tuple(map(layout, buffers)), *terms


def repeated(statements: Sequence[Nest | Product]) -> dict[Statement, Statement]:
    """Those of a block's statements that a script should run, each with the first of its kind."""
    if len(statements) < _FEWEST_SCRIPTED:
        return {}
    first: dict[Hashable, Statement] = {}
    kinds = {statement: first.setdefault(kind_of(statement), statement) for statement in statements}
    counts = Counter(kinds.values())
    found: dict[Statement, Statement] = {s: kind for s, kind in kinds.items() if counts[kind] >= _FEWEST_OF_A_KIND}
    return found if len(found) >= _FEWEST_SCRIPTED else {}


def is_large(buffer: Buffer) -> bool:
    """Whether the buffer is too large for the machine's stack, so that it has a slot."""
    return dims.upper_bound(buffer.size) * buffer.dtype.itemsize > _LARGEST_ON_STACK


class Script(Frame):
    """A frame that collects rows, and runs them at `flush`. Code that is emitted meanwhile runs before all of them."""

    def __init__(self, module: Module, name: str, parameters: Sequence[Type]) -> None:
        super().__init__(module, name, parameters)
        self._rows: list[int | Function] = []
        self._handlers: dict[Hashable, Function] = {}
        # For what has no slot of its own: a key that reserves one in which it is passed, and whether it is there now.
        self._passing: dict[Buffer | Symbol, Buffer] = {}
        self._passed: set[Buffer | Symbol] = set()

    @property
    def has_rows(self) -> bool:
        return bool(self._rows)

    def has_slot(self, buffer: Buffer) -> bool:
        return buffer in self._heap

    def give_slot(self, buffer: Buffer) -> int:
        return self._heap.setdefault(buffer, len(self._heap) + _FIRST_SLOT)

    def _number(self, item: Buffer | Symbol) -> int:
        if isinstance(item, Buffer) and item in self._heap:
            return self._heap[item]
        number = self.give_slot(self._passing.setdefault(item, Buffer(INT64, ())))
        if item not in self._passed:
            self._passed.add(item)
            self._slot(number).store(self.pointers[item] if isinstance(item, Buffer) else self.symbols[item])
        return number

    def add(
        self,
        kind: Hashable,
        buffers: Sequence[Buffer],
        symbols: Iterable[Symbol],
        write: Callable[[Handler], None],
        *numbers: int,
    ) -> None:
        """Adds a row. If it is the first of its kind, `write` emits the handler for these buffers and symbols."""
        symbols = sorted(symbols, key=str)
        if kind not in self._handlers:
            write(handler := Handler(self.fn.module, buffers, symbols))
            handler.fn.returns(handler.fn.constant(0, PTR))
            self._handlers[kind] = handler.fn
        operands = [*map(self._number, buffers), *map(self._number, symbols), *numbers]
        self._rows += [self._handlers[kind], _OPERANDS + len(operands), *operands]

    def flush(self, state: Reg) -> None:
        """Runs the rows so far."""
        fn = self.fn
        table = fn.module.table(fn, fn.module.fresh_name("script"), "i64", [*self._rows, 0])
        self.stop_on(fn.call(_run(fn.module), PTR, self._slots, self.services, table, state))
        self._rows, self._passed = [], set()


class Handler(Script):
    """A function `handler(slots, services, row, state)`, which serves any buffers like those it is written for.

    `state` is memory that the script's caller shares with all its handlers.
    """

    def __init__(self, module: Module, buffers: Sequence[Buffer], symbols: Sequence[Symbol]) -> None:
        super().__init__(module, module.fresh_name("handler"), [PTR, PTR])
        (self._row, self.state), self._buffers = self.arguments, buffers
        self._heap = {buffer: number for number, buffer in enumerate(buffers, _FIRST_SLOT)}
        first = _FIRST_SLOT + len(buffers)
        self.symbols = {symbol: self._slot(number).load(I64) for number, symbol in enumerate(symbols, first)}
        self._shifts: dict[Buffer, Reg] = {}
        self._first_number = len(buffers) + len(symbols)

    def _operand(self, position: int) -> Reg:
        return word(self._row, _OPERANDS + position, I64)

    def _slot(self, number: int) -> Reg:
        if number < _FIRST_SLOT:
            return super()._slot(number)
        return self._slots.within("slots").at(self._operand(number - _FIRST_SLOT) * 2, "i64")

    def number(self, position: int) -> Reg:
        """One of the numbers that a row ends with."""
        return self._operand(self._first_number + position)

    def shift(self) -> None:
        """Takes those numbers as bytes by which to move the start of each buffer."""
        self._shifts = {buffer: self.number(position) for position, buffer in enumerate(self._buffers)}

    def pointer(self, buffer: Buffer) -> Reg:
        return super().pointer(buffer).at(self._shifts.get(buffer, 0))

    def borrow(self, buffer: Buffer, pointer: Reg) -> None:
        """Puts memory that is not the frame's in a buffer's slot. The slot's size stays 0, so it is never freed."""
        self._slot(self._heap[buffer]).store(pointer)


def _run(module: Module) -> Function:
    """`run(slots, services, table, state)` calls the handler of each row, until one gives a status."""
    if "run_script" not in module.functions:
        fn = module.define("run_script", PTR, [PTR] * 4)
        slots, services, table, state = fn.args
        row = Variable(table)
        with fn.repeat_while(lambda: word(row.get(), _HANDLER).ne(0)):
            status = fn.call(word(row.get(), _HANDLER), PTR, slots, services, row.get(), state)
            with fn.when(status.ne(0), rarely=True):
                fn.returns(status)
            row.set(row.get().at(word(row.get(), _LENGTH, I64), "i64"))
        fn.returns(fn.constant(0, PTR))
    return module.functions["run_script"]
