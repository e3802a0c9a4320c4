"""The layouts of CPython's and NumPy's objects, as generated code reads them, and builtins made of such code."""

from __future__ import annotations

import array
import ctypes
import enum
from collections.abc import Callable, Iterable
from typing import Any

from tracer.backends.exiting import keep_forever
from tracer.backends.kernels.llvm.builder import BOOL, I32, I64, PTR, VOID, Function, Reg, Variable
from tracer.backends.kernels.llvm.jit import MachineCode

# Every object starts with a header that ends in its type. A float or a NumPy scalar has its value right after that.
HEADER = object.__basicsize__
# A free-threaded build has a longer one, with a lock and two counts of references.
HAS_GIL = HEADER == 16
# `Py_EQ`, `METH_FASTCALL`, `METH_VARARGS | METH_KEYWORDS` and `Py_TPFLAGS_METHOD_DESCRIPTOR`.
_EQUAL, POSITIONAL, WITH_KEYWORDS, _METHOD_DESCRIPTOR = 2, 0x80, 0x3, 1 << 17
# Where `PyTypeObject` has its flags: after the header, the size and eighteen slots.
_TYPE_FLAGS = HEADER + 19 * 8


class ArrayField(enum.IntEnum):
    """The words of `PyArrayObject_fields` after the header. `RANK` and `FLAGS` have 32 bits."""

    DATA, RANK, SHAPE, STRIDES, BASE, DTYPE, FLAGS = range(7)


def field(of: Reg, which: ArrayField) -> Reg:
    place = of.at(HEADER + 8 * which)
    return place.load(I32).convert("sext", "i64") if which in (ArrayField.RANK, ArrayField.FLAGS) else place.load(PTR)


def type_of(item: Reg) -> Reg:
    return item.at(HEADER - 8).load(PTR)


def is_exactly(item: Reg, kind: str) -> Reg:
    """Whether the object's type is the one that CPython exports under this name, such as `PyTuple_Type`."""
    return type_of(item).eq(item.fn.module.external(item.fn, kind))


def length(sequence: Reg) -> Reg:
    """The number of items of a tuple or a list."""
    return sequence.at(HEADER).load(I64)


def slot_of(items: Reg, position: Reg | int) -> Reg:
    """Where a tuple keeps an item."""
    return items.at(tuple.__basicsize__).at(position, "ptr")


def item_of(items: Reg, position: Reg | int) -> Reg:
    """A borrowed reference to an item of a tuple."""
    return slot_of(items, position).load(PTR)


def list_items(items: Reg) -> Reg:
    return items.at(HEADER + 8).load(PTR)


def list_item(items: Reg, position: Reg | int) -> Reg:
    """A borrowed reference, which only the GIL keeps valid."""
    return list_items(items).at(position, "ptr").load(PTR)


def packed(words: Iterable[int]) -> bytes:
    return array.array("q", words).tobytes()


def words_of(data: Reg) -> Reg:
    """The address of the words in a `bytes` that `packed` has made."""
    return data.at(bytes.__basicsize__ - 1)


def _count_reference(item: Reg, change: int, slowly: str) -> None:
    """Changes a reference count in place. CPython does it if the object is null, immortal or about to be freed."""
    fn = item.fn
    is_done = Variable(fn.constant(0, BOOL))
    with (
        fn.when(item.ne(0) & fn.constant(HAS_GIL, BOOL)),
        fn.when((count := item.at(HEADER - 16).load(I32)) > 0),
        fn.when(count + change > 0),
    ):
        item.at(HEADER - 16).store(count + change)
        is_done.set(fn.constant(1, BOOL))
    with fn.when(~is_done.get(), rarely=True):
        fn.call(slowly, VOID, item)


def kept(item: Reg) -> Reg:
    """A new reference to the object, which may be null."""
    _count_reference(item, 1, "Py_IncRef")
    return item


def drop(item: Reg) -> None:
    _count_reference(item, -1, "Py_DecRef")


def equal(a: Reg, b: Reg) -> Reg:
    """1 if they are one object or equal ones, 0 if not, and -1 if comparing them raised."""
    return a.fn.call("PyObject_RichCompareBool", I32, a, b, a.fn.constant(_EQUAL, I32))


def call(function: Reg, *arguments: Reg) -> Reg:
    fn = function.fn
    table = fn.stack(PTR, max(1, len(arguments)))
    for position, argument in enumerate(arguments):
        table.at(position, "ptr").store(argument)
    return call_with(function, table, fn.constant(len(arguments)))


def call_with(function: Reg, table: Reg, count: Reg) -> Reg:
    """Calls a Python object. A builtin that takes its arguments as a table, as ours do, is called in one step."""
    fn = function.fn
    result, is_direct = Variable(null(fn)), Variable(is_exactly(function, "PyCFunction_Type"))
    with fn.when(is_direct.get()):
        definition, state = (function.at(HEADER + offset).load(PTR) for offset in (0, 8))
        is_direct.set(definition.at(_MethodDefinition.flags.offset).load(I32).eq(POSITIONAL))
        with fn.when(is_direct.get()):
            result.set(fn.call(definition.at(_MethodDefinition.code.offset).load(PTR), PTR, state, table, count))
    with fn.when(~is_direct.get()):
        result.set(fn.call("PyObject_Vectorcall", PTR, function, table, count, null(fn)))
    return result.get()


def has_raised(kind: Reg) -> Reg:
    """Whether the pending exception is of this class."""
    return kind.fn.call("PyErr_ExceptionMatches", I32, kind).ne(0)


def has_raised_an_error(fn: Function) -> Reg:
    """Whether `except Exception` would catch the pending exception, which it would not for Ctrl-C."""
    return has_raised(fn.module.external(fn, "PyExc_Exception").load(PTR))


def null(fn: Function) -> Reg:
    return fn.constant(0, PTR)


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


opened = python_api("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
_new_builtin = python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)


class _MethodDefinition(ctypes.Structure):
    _fields_ = ("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)


class Builtins:
    """Makes builtins of one generated function. Each has a tuple of its own, which the code gets as `self`."""

    def __init__(self, code: MachineCode, name: str, convention: int) -> None:
        # This is how a builtin tells `inspect` its signature.
        doc = f"{name}($self, /, *args, **kwargs)\n--\n\n".encode()
        self._code, self._definition = code, _MethodDefinition(name.encode(), code.address(name), convention, doc)
        # A builtin reads its definition even as it is freed, which may be the last thing that the interpreter does.
        keep_forever(self)

    def __call__(self, *state: object) -> Callable[..., Any]:
        made: Callable[..., Any] = _new_builtin(ctypes.addressof(self._definition), state, None)
        return made


def call_methods_unbound(kind: type) -> None:
    """Tells Python that `x.f(a)` is `f(x, a)` if `f` is of this class, so that it makes no bound method for a call."""
    flags = ctypes.c_ulong.from_address(id(kind) + _TYPE_FLAGS)
    if flags.value == kind.__flags__:
        flags.value |= _METHOD_DESCRIPTOR
