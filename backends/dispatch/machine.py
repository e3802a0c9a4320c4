"""A native machine for straight-line code on Python objects: guards, and then a body.

A program is a row of words: the number of its registers, and then each instruction with its operands. An operand is the
address of a constant, or `2 * n + 1` for register `n`. The arguments are in the first registers, and each instruction
that gives an object puts it in the next one. So `if not (type(x[0]) is float): return MISS`, for an argument `x`, is

    TUPLE_ITEM 1 <0> 0      TYPE_IS 3 <float>
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from tracer.backends.dispatch import cpython
from tracer.backends.dispatch.cpython import ArrayField, drop, field, kept, null
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Module, Reg, Variable

_REGISTERS_ON_THE_STACK = 128
MOST_ARGUMENTS = 64


class Op(enum.IntEnum):
    """The instructions. A comment gives the operands, of which those in capitals are plain numbers."""

    # Tests. One that fails ends the program with its answer for a miss.
    IS = enum.auto()  # a, b
    IS_NOT = enum.auto()  # a, b
    TYPE_IS = enum.auto()  # object, type
    IS_TRUE = enum.auto()  # object
    EQUALS = enum.auto()  # a, b, of which one is equal to itself
    LACKS = enum.auto()  # container, key
    KEY_IS = enum.auto()  # dict, key, value
    CODE_IS = enum.auto()  # function, code
    HAS_DTYPE = enum.auto()  # array, dtype
    HAS_FLAG = enum.auto()  # array, MASK, EXPECTED
    HAS_SHAPE = enum.auto()  # array, RANK, SIZES...
    # These give an object.
    ATTRIBUTE = enum.auto()  # object, name
    GLOBALS = enum.auto()  # function
    ITEM = enum.auto()  # container, key
    TUPLE_ITEM = enum.auto()  # container, key, KEY, which is not negative
    CALL = enum.auto()  # function, COUNT, arguments...
    TUPLE = enum.auto()  # COUNT, items...
    # Up to here an exception is a miss, and from here on it is raised.
    BODY = enum.auto()
    RETURN = enum.auto()  # object


class _Machine:
    """`run(state, arguments, count)`. The state has the program and the answer for a miss."""

    def __init__(self, module: Module) -> None:
        self._fn = fn = module.define("run", PTR, [PTR, PTR, I64], exported=True)
        state, arguments, count = fn.args
        program = cpython.words_of(cpython.item_of(state, 0))
        self._registers = registers = self._room_for(program.load(I64))
        with fn.loop(0, count) as n:
            registers.at(n, "ptr").store(arguments.at(n, "ptr").load(PTR))
        self._next, self._filled = Variable(program.at(8)), Variable(count)
        self._result, self._is_guarding = Variable(null(fn)), Variable(fn.constant(1))
        self._head, self._missed, self._raised, self._end = (fn.new_label() for _ in range(4))
        fn.jump(self._head)
        fn.do(f"{self._head}:")
        self._here = self._next.get()
        cases = " ".join(f"i64 {op.value}, label %{op.name}" for op in Op)
        fn.do(f"switch {self._number(-1)}, label %{self._missed} [{cases}]")
        self._tests()
        self._values()
        fn.do(f"{self._raised}:")
        with fn.when(self._is_guarding.get().eq(0) | ~cpython.has_raised_an_error(fn)):
            fn.jump(self._end)
        fn.call("PyErr_Clear", VOID)
        fn.jump(self._missed)
        fn.do(f"{self._missed}:")
        self._finish(cpython.item_of(state, 1))
        fn.do(f"{self._end}:")
        with fn.loop(count, self._filled.get()) as n:
            drop(registers.at(n, "ptr").load(PTR))
        with fn.when(program.load(I64) > _REGISTERS_ON_THE_STACK, rarely=True):
            fn.call("PyMem_Free", VOID, registers)
        fn.returns(self._result.get())

    def _room_for(self, count: Reg) -> Reg:
        fn = self._fn
        room = Variable(fn.stack(PTR, _REGISTERS_ON_THE_STACK))
        with fn.when(count > _REGISTERS_ON_THE_STACK, rarely=True):
            room.set(fn.call("PyMem_Malloc", PTR, count * 8))
            with fn.when(room.get().eq(0)):
                fn.returns(fn.call("PyErr_NoMemory", PTR))
        return room.get()

    def _number(self, position: Reg | int) -> Reg:
        return self._here.at(position + 1, "i64").load(I64)

    def _object(self, position: Reg | int) -> Reg:
        word, own = self._number(position), self._here.at(position + 1, "i64")
        return (word & 1).eq(0).select(own, self._registers.at(word >> 1, "ptr")).load(PTR)

    @contextmanager
    def _case(self, op: Op, operands: int, count_at: int | None = None) -> Iterator[None]:
        """The code of one instruction. It has more operands if one of the fixed ones is a count."""
        self._fn.do(f"{op.name}:")
        yield
        self._next.set(self._here.at((0 if count_at is None else self._number(count_at)) + operands + 1, "i64"))
        self._fn.jump(self._head)

    def _leave_if(self, condition: Reg, label: str) -> None:
        with self._fn.when(condition, rarely=True):
            self._fn.jump(label)

    def _require(self, condition: Reg) -> None:
        self._leave_if(~condition, self._missed)

    def _require_answer(self, answer: Reg, expected: int = 1) -> None:
        """For one of CPython's tests, which give -1 if they raise."""
        self._leave_if(answer < 0, self._raised)
        self._require(answer.eq(expected))

    def _give(self, made: Reg) -> None:
        self._leave_if(made.eq(0), self._raised)
        self._registers.at(self._filled.get(), "ptr").store(made)
        self._filled.set(self._filled.get() + 1)

    def _finish(self, result: Reg) -> None:
        self._result.set(kept(result))
        self._fn.jump(self._end)

    def _tests(self) -> None:
        fn, get = self._fn, self._object
        with self._case(Op.IS, 2):
            self._require(get(0).eq(get(1)))
        with self._case(Op.IS_NOT, 2):
            self._require(get(0).ne(get(1)))
        with self._case(Op.TYPE_IS, 2):
            self._require(cpython.type_of(get(0)).eq(get(1)))
        with self._case(Op.IS_TRUE, 1):
            self._require_answer(fn.call("PyObject_IsTrue", I32, get(0)))
        with self._case(Op.EQUALS, 2):
            self._require_answer(cpython.equal(get(0), get(1)))
        with self._case(Op.LACKS, 2):
            self._require_answer(fn.call("PySequence_Contains", I32, get(0), get(1)), 0)
        with self._case(Op.KEY_IS, 3):
            self._require(fn.call("PyDict_GetItem", PTR, get(0), get(1)).eq(get(2)))
        with self._case(Op.CODE_IS, 2):
            self._require(fn.call("PyFunction_GetCode", PTR, get(0)).eq(get(1)))
        with self._case(Op.HAS_DTYPE, 2), fn.when((dtype := field(get(0), ArrayField.DTYPE)).ne(get(1))):
            self._require_answer(cpython.equal(dtype, get(1)))
        with self._case(Op.HAS_FLAG, 3):
            self._require((field(get(0), ArrayField.FLAGS) & self._number(1)).eq(self._number(2)))
        with self._case(Op.HAS_SHAPE, 2, count_at=1):
            self._require(field(array := get(0), ArrayField.RANK).eq(rank := self._number(1)))
            with fn.loop(0, rank) as axis:
                self._require(field(array, ArrayField.SHAPE).at(axis, "i64").load(I64).eq(self._number(axis + 2)))

    def _values(self) -> None:
        fn, get = self._fn, self._object
        with self._case(Op.ATTRIBUTE, 2):
            self._give(fn.call("PyObject_GetAttr", PTR, get(0), get(1)))
        with self._case(Op.GLOBALS, 1):
            self._give(kept(fn.call("PyFunction_GetGlobals", PTR, get(0))))
        with self._case(Op.ITEM, 2):
            self._give(fn.call("PyObject_GetItem", PTR, get(0), get(1)))
        with self._case(Op.TUPLE_ITEM, 3):
            found, items, position = Variable(null(fn)), get(0), self._number(2)
            with fn.when(cpython.is_exactly(items, "PyTuple_Type")), fn.when(position < cpython.length(items)):
                found.set(kept(cpython.item_of(items, position)))
            with fn.when(found.get().eq(0), rarely=True):
                found.set(fn.call("PyObject_GetItem", PTR, items, get(1)))
            self._give(found.get())
        with self._case(Op.CALL, 2, count_at=1):
            table = fn.stack(PTR, MOST_ARGUMENTS)
            with fn.loop(0, count := self._number(1)) as n:
                table.at(n, "ptr").store(get(n + 2))
            self._give(cpython.call_with(get(0), table, count))
        with self._case(Op.TUPLE, 1, count_at=0):
            self._give(made := fn.call("PyTuple_New", PTR, count := self._number(0)))
            with fn.loop(0, count) as n:
                cpython.slot_of(made, n).store(kept(get(n + 1)))
        with self._case(Op.BODY, 0):
            self._is_guarding.set(fn.constant(0))
        fn.do(f"{Op.RETURN.name}:")
        self._finish(get(0))


def define_machine(module: Module) -> None:
    _Machine(module)
