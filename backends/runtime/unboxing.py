"""Native loops over the items of a Python list, which copy their contents to arrays at a few nanoseconds an item.

They hold the GIL. Only those that look into dicts or objects may run Python code, so they need a private list. Without
llvmlite, or where objects are laid out in an unknown way, each function does the same with Python's own iteration.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from tracer.backends.forking import NATIVE
from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.jit import MachineCode, host_target, obstacle
from tracer.ir.graph import Array, DType

# An object's type is the last word of its header. The words of a list and of an array that follow it are these.
_HEADER = object.__basicsize__
_SIZE, _ITEMS = 0, 1
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = 0, 1, 2, 5, 6
_C_CONTIGUOUS, _WRITEABLE, _EQUAL = 0x1, 0x400, 2
_WIDTHS = 1, 2, 4, 8

Getter = Literal["tuple item", "dict item", "attribute", "own dict"]


def _fields(item: Reg) -> Reg:
    return item.at(_HEADER)


def _type_of(item: Reg) -> Reg:
    return word(_fields(item), -1)


def _data(array: Reg) -> Reg:
    return word(_fields(array), _DATA)


@contextlib.contextmanager
def _routine(module: Module, name: str) -> Iterator[tuple[Function, Reg, Reg, Variable]]:
    """Defines `name(items, count, object, object, number, number)`, and yields inside its loop over the items.

    It yields the function, the position, the item, and a variable that starts at 0 and is returned. The function
    returns -1 if the list no longer has `count` items.
    """
    fn = module.define(name, I64, [PTR, I64, PTR, PTR, I64, I64], exported=True)
    items, count, result = _fields(fn.args[0]), fn.args[1], Variable(fn.constant(0))
    with fn.when(word(items, _SIZE, I64).ne(count)):
        fn.returns(fn.constant(-1))
    first = word(items, _ITEMS)
    with fn.loop(0, count) as position:
        yield fn, position, word(first, position), result
    fn.returns(result.get())


def _define_numbers(module: Module) -> None:
    with _routine(module, "peek") as (fn, position, item, matched):
        kind, out, offset, width = fn.args[2:]
        with fn.when(_type_of(item).eq(kind)):
            source, target = item.at(offset), _data(out).at(position * width)
            with fn.when(width.eq(8)):
                target.store(source.load(I64))
            with fn.when(width.ne(8) & width.ne(0)):
                fn.call("memcpy", PTR, target, source, width)
            matched.set(matched.get() + 1)
    with _routine(module, "integers") as (fn, position, item, matched):
        kind, out, overflow = fn.args[2], fn.args[3], fn.stack(I32)
        with fn.when(_type_of(item).eq(kind)):
            _data(out).at(position, "i64").store(fn.call("PyLong_AsLongLongAndOverflow", I64, item, overflow))
            matched.set(matched.get() + overflow.load(I32).eq(0).convert("zext", "i64"))
    with _routine(module, "identities") as (fn, position, item, _):
        _data(fn.args[3]).at(position, "i64").store(item)


def _define_parts(module: Module, getter: Getter, kind: type) -> None:
    with _routine(module, f"{getter.split()[0]}_{kind.__name__}") as (fn, position, item, matched):
        key, out, wanted, index = fn.args[2:]
        function, overflow = _GETTERS[getter][0], fn.stack(I32)
        found = fn.call(function, PTR, item, index if getter == "tuple item" else key)
        with fn.when(found.eq(0), rarely=True):
            fn.returns(fn.constant(-1))
        with fn.when(_type_of(found).convert("ptrtoint", "i64").ne(wanted), rarely=True):
            fn.returns(fn.constant(-1))
        overflow.store(fn.constant(0, I32))
        is_int = kind is int
        value = fn.call("PyLong_AsLongLongAndOverflow", I64, found, overflow) if is_int else _fields(found).load(I64)
        _data(out).at(position, "i64").store(value)
        matched.set(matched.get() + overflow.load(I32).eq(0).convert("zext", "i64"))


def _define_each(module: Module) -> None:
    for kind in (int, float):
        _define_parts(module, "tuple item", kind)
        _define_parts(module, "dict item", kind)
    with _routine(module, "each") as (fn, position, item, missing):
        key, out, address, is_borrowed = fn.args[2:]
        # For a tuple, the key is a position.
        index = fn.stack(PTR)
        index.store(key)
        with fn.when(is_borrowed.eq(2)):
            index.store(fn.call("PyLong_AsLongLong", I64, key))
        found = fn.call(address.convert("inttoptr", "ptr"), PTR, item, index.load(PTR))
        with fn.when(found.eq(0), rarely=True):
            with fn.when(fn.call("PyErr_Occurred", PTR).ne(0)):
                fn.returns(fn.constant(-1))
            missing.set(missing.get() + 1)
        with fn.when(found.ne(0)):
            with fn.when(is_borrowed.ne(0)):
                fn.call("Py_IncRef", VOID, found)
            fn.call("PyList_SetItem", I32, out, position, found)


def _define_stores(module: Module) -> None:
    for name, number, box in (("int", I64, "PyLong_FromLongLong"), ("float", Type("double"), "PyFloat_FromDouble")):
        with _routine(module, f"store_{name}") as (fn, position, item, _):
            key, arrays = fn.args[2:4]
            old, new = (
                _data(fn.call("PyTuple_GetItem", PTR, arrays, fn.constant(n))).at(position, "i64") for n in (0, 1)
            )
            with fn.when(old.load(I64).ne(new.load(I64))):
                old.store(new.load(I64))
                with fn.when((boxed := fn.call(box, PTR, new.load(number))).eq(0), rarely=True):
                    fn.returns(fn.constant(-1))
                status = fn.call("PyDict_SetItem", I32, item, key, boxed)
                fn.call("Py_DecRef", VOID, boxed)
                with fn.when(status.ne(0), rarely=True):
                    fn.returns(fn.constant(-1))


def _define_arrays(module: Module) -> None:
    with _routine(module, "shapes") as (fn, position, item, matched):
        (model, out, ndim, flags), array = fn.args[2:], _fields(item)
        with fn.when(_type_of(item).eq(_type_of(model))):
            has_flags = (word(array, _FLAGS, I32).convert("zext", "i64") & flags).eq(flags)
            dtype, wanted = word(array, _DTYPE), word(_fields(model), _DTYPE)
            fits = Variable(has_flags & word(array, _NDIM, I32).convert("zext", "i64").eq(ndim))
            with fn.when(dtype.ne(wanted), rarely=True):
                fits.set(fits.get() & _type_of(dtype).eq(_type_of(wanted)))
                with fn.when(fits.get()):
                    fits.set(fn.call("PyObject_RichCompareBool", I32, dtype, wanted, fn.constant(_EQUAL, I32)).eq(1))
            with fn.when(fits.get()):
                with fn.loop(0, ndim) as axis:
                    _data(out).at(position * ndim + axis, "i64").store(word(word(array, _SHAPE), axis, I64))
                matched.set(matched.get() + 1)
    with _routine(module, "gather") as (fn, position, item, done):
        lengths, out, row_bytes, _ = fn.args[2:]
        size = word(_data(lengths), position, I64) * row_bytes
        fn.call("memcpy", PTR, _data(out).at(done.get()), _data(item), size)
        done.set(done.get() + size)


def _define_scatters(module: Module) -> None:
    for width in _WIDTHS:
        with _routine(module, f"scatter{width}") as (fn, _, item, done):
            (old, new), element, array = map(_data, fn.args[2:4]), Type(f"i{8 * width}"), _fields(item)
            size, target = Variable(fn.args[4]), _data(item)
            with fn.loop(0, word(array, _NDIM, I32).convert("zext", "i64")) as axis:
                size.set(size.get() * word(word(array, _SHAPE), axis, I64))
            start, end = done.get(), done.get() + size.get()
            with fn.when(end > fn.args[5], rarely=True):
                fn.returns(fn.constant(-1))
            with fn.loop(start, end) as place:
                value = new.at(place, element.scalar).load(element)
                with fn.when(value.ne(old.at(place, element.scalar).load(element))):
                    target.at(place - start, element.scalar).store(value)
                    old.at(place, element.scalar).store(value)
            done.set(end)


ROUTINES = _define_numbers, _define_each, _define_stores, _define_arrays, _define_scatters


def _has_known_layout() -> bool:
    def field(item: object, position: int, kind: Any = ctypes.c_ssize_t) -> Any:
        return kind.from_address(id(item) + _HEADER + 8 * position).value

    array, items = np.zeros((2, 3)), [None] * 5
    return bool(
        (field(items, -1), field(items, _SIZE), field((1, 2), _SIZE)) == (id(list), 5, 2)
        and (field(0.75, 0, ctypes.c_double), field(np.int16(7), 0, ctypes.c_int16)) == (0.75, 7)
        and (field(array, _DATA), field(array, _DTYPE)) == (array.ctypes.data, id(array.dtype))
        and (field(array, _NDIM, ctypes.c_int), field(array, _FLAGS, ctypes.c_int)) == (2, array.flags.num)
    )


class _Routines(NamedTuple):
    by_name: dict[str, Callable[..., int]]
    code: MachineCode


@functools.cache
def _routines() -> _Routines | None:
    # If two threads each built the code, that of one would be freed while it runs.
    with NATIVE.lock:
        return _built()


@functools.cache
def _built() -> _Routines | None:
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    if not has_gil or obstacle() or not _has_known_layout():
        return None
    module = Module(host_target())
    for define in ROUTINES:
        define(module)
    code, held, number = MachineCode(module), ctypes.py_object, ctypes.c_int64
    signature = ctypes.PYFUNCTYPE(number, held, number, held, held, number, number)
    return _Routines({name: signature(code.address(name)) for name in module.functions}, code)


def _native(name: str) -> Callable[..., int] | None:
    return routines.by_name[name] if (routines := _routines()) else None


_NOTHING = np.empty(0)
# The routine that reads each type of number. Most have their 64 bits right after the header.
_STORED_AS: dict[type, str] = {int: "int", float: "float", np.float64: "float", np.int64: "float"}


def are_all(items: list[Any], kind: type) -> bool:
    """Whether all the items are of exactly this type."""
    if peek := _native("peek"):
        return peek(items, count := len(items), kind, _NOTHING, 0, 0) == count
    return set(map(type, items)) <= {kind}


def identities(items: list[Any]) -> Array:
    """The `id` of each item."""
    if native := _native("identities"):
        native(items, len(out := np.zeros(len(items), np.int64)), None, out, 0, 0)
        return out
    return np.fromiter(map(id, items), np.int64)


def unbox(items: list[Any], kind: type, out: Array) -> int:
    """Stores each number of exactly this type at its position in `out`, and counts those that fit the dtype."""
    if kind is bool:
        count = _unbox(items, kind, wide := out.astype(np.int64))
        out[:] = wide
        return count
    return _unbox(items, kind, out)


def _unbox(items: list[Any], kind: type, out: Array) -> int:
    if native := _native("integers" if kind in (int, bool) else "peek"):
        return native(items, len(out), kind, out, _HEADER, out.itemsize)
    chosen = list(map(operator.is_, map(type, items), itertools.repeat(kind)))
    try:
        out[chosen] = list(itertools.compress(items, chosen))
    except OverflowError:
        return -1
    return sum(chosen)


def lengths(items: list[Any], kind: type) -> Array | None:
    """The lengths of lists or tuples. None unless all are of exactly this type."""
    if peek := _native("peek"):
        out = np.empty(len(items), np.int64)
        return out if peek(items, len(out), kind, out, _HEADER, 8) == len(out) else None
    return np.fromiter(map(len, items), np.int64) if are_all(items, kind) else None


def _own_dict(item: object, key: object) -> Any:
    return object.__getattribute__(item, "__dict__")


# For each: the function of Python's C interface, whether its result is borrowed (2 if it also takes a position), and
# one that does the same in Python.
_GETTERS: dict[Getter, tuple[str, int, Callable[[Any, Any], Any]]] = {
    "tuple item": ("PyTuple_GetItem", 2, tuple.__getitem__),
    "dict item": ("PyDict_GetItemWithError", 1, dict.get),
    "attribute": ("PyObject_GenericGetAttr", 0, object.__getattribute__),
    "own dict": ("PyObject_GenericGetDict", 0, _own_dict),
}


@functools.cache
def _address(name: str) -> int | None:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


def each(items: list[Any], getter: Getter, key: object) -> tuple[list[Any], int]:
    """What each item holds under `key`, and the number of dicts that lack it, which give None.

    No code of the items' classes runs.
    """
    name, is_borrowed, get = _GETTERS[getter]
    if native := _native("each"):
        out = [None] * len(items)
        return out, native(items, len(out), key, out, _address(name), is_borrowed)
    present = sum(map(dict.__contains__, items, itertools.repeat(key))) if getter == "dict item" else len(items)
    return list(map(get, items, itertools.repeat(key))), len(items) - present


def unbox_parts(items: list[Any], getter: Getter, key: Any, kind: type, out: Array) -> int | None:
    """Like `unbox` on what `each` gives for tuples or dicts. None if there is no loop that does both at once."""
    if kind not in _STORED_AS or not (native := _native(f"{getter.split()[0]}_{_STORED_AS[kind]}")):
        return None
    return native(items, len(out), key, out, id(kind), key if getter == "tuple item" else 0)


def store_changes(dicts: list[Any], key: object, kind: type, old: Array, new: Array) -> bool:
    """Stores under `key` each number that differs from `old`, and updates that. False if there is no loop for this."""
    if native := kind in (int, float) and _native(f"store_{kind.__name__}"):
        native(dicts, len(new), key, (old, new), 0, 0)
    return bool(native)


def shapes(items: list[Any], dtype: DType, ndim: int, are_writeable: bool = False) -> Array | None:
    """The shapes of arrays, as rows. None unless all are plain, contiguous, and of this dtype and rank."""
    if native := _native("shapes"):
        out, flags = np.empty((len(items), ndim), np.int64), _C_CONTIGUOUS | _WRITEABLE * are_writeable
        return out if native(items, len(out), np.empty(0, dtype), out, ndim, flags) == len(out) else None
    about = operator.attrgetter("dtype", "ndim", "flags.c_contiguous")
    if not are_all(items, np.ndarray) or not set(map(about, items)) <= {(dtype, ndim, True)}:
        return None
    if are_writeable and not all(map(operator.attrgetter("flags.writeable"), items)):
        return None
    return np.array(list(map(operator.attrgetter("shape"), items)), np.int64).reshape(-1, ndim)


def gather(arrays: list[Array], rows: Array, out: Array) -> None:
    """Concatenates arrays that `shapes` has accepted, and that have these numbers of rows, into all of `out`."""
    if native := _native("gather"):
        native(arrays, len(rows), rows, out, out.nbytes // max(int(rows.sum()), 1), 0)
    else:
        np.concatenate(arrays, None, out.reshape(-1))


def scatter(arrays: list[Array], old: Array, new: Array) -> None:
    """The reverse of `gather`. It stores only the elements whose bits differ from `old`, and updates that too."""
    width = min(new.itemsize, _WIDTHS[-1])
    # An effect may have changed an array since it was gathered.
    if (native := _native(f"scatter{width}")) and shapes(arrays, new.dtype, arrays[0].ndim, True) is not None:
        native(arrays, len(arrays), old, new, new.itemsize // width, new.nbytes // width)
        return
    flat, is_changed, start = new.reshape(-1), differs(old, new), 0
    for array in arrays:
        part, start = slice(start, start + array.size), start + array.size
        np.copyto(array, flat[part].reshape(array.shape), where=is_changed[part].reshape(array.shape))
    old[...] = new


def differs(old: Array, new: Array) -> Array:
    """Whether the bits of each element differ, as a flat mask."""
    kind = f"u{min(new.itemsize, _WIDTHS[-1])}"
    mask: Array = old.reshape(-1).view(kind) != new.reshape(-1).view(kind)
    return mask if len(mask) == new.size else mask[::2] | mask[1::2]
