"""The memory of large results.

The system clears each page that it hands out, which takes longer than most kernels. So a large result is made under an
allocator of ours (NumPy's NEP 49), which keeps its block for the next one when the caller drops it. It is still an
ordinary array that owns its data.

This starts with a function's second call. Blocks are kept until a result of another size finds no room or is over 16
MB, or a function is freed. An allocator that the user gave NumPy is left in place.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
from collections.abc import Callable, Iterator

import numpy as np

from tracer.backends.dispatch.cpython import opened, python_api
from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.llvm.builder import I64, PTR, VOID, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.jit import MachineCode
from tracer.ir.graph import Array, DType
from tracer.ir.primitives.native import numpy_api

SMALLEST_KEPT_BYTES = 1 << 20
_BUDGET_BYTES, _MOST_BLOCKS = 256 << 20, 16
# Up to this much, what is kept or what is asked for adds little to the peak.
_MODEST_BYTES = 16 << 20
# Positions in NumPy's table of C functions.
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306
_CAPSULE_NAME = b"mem_handler"
_WORD = ctypes.c_size_t


class _Word(enum.IntEnum):
    """NumPy's `PyDataMem_Handler`, which is a name and then these five words, followed by our own."""

    CONTEXT = 16
    MALLOC = 17
    CALLOC = 18
    REALLOC = 19
    FREE = 20
    NUMPYS = 21
    COUNT = 22
    BYTES = 23
    BUSY = 24
    # An address and a size for each.
    BLOCKS = 26
    SIZE = BLOCKS + 2 * _MOST_BLOCKS


def _numpys(own: Reg, function: _Word, *arguments: Reg) -> Reg:
    handler = word(own, _Word.NUMPYS)
    result = VOID if function == _Word.FREE else PTR
    return own.fn.call(word(handler, function), result, word(handler, _Word.CONTEXT), *arguments)


def _block(own: Reg, number: Reg) -> Reg:
    return own.at(number * 2 + _Word.BLOCKS, "i64")


def _count(own: Reg, blocks: int, size: Reg) -> None:
    for position, change in ((_Word.COUNT, blocks), (_Word.BYTES, size * blocks)):
        own.at(position, "i64").store(word(own, position, I64) + change)


@contextlib.contextmanager
def _unless_busy(own: Reg) -> Iterator[None]:
    """Runs the enclosed code only if no other thread is using the kept blocks.

    Without a GIL, threads allocate at the same time. One that finds the blocks in use does without them, so none waits.
    """
    fn, busy = own.fn, own.at(_Word.BUSY, "i64")
    with fn.when(busy.exchange_if(fn.constant(0), fn.constant(1))):
        yield
        busy.store_atomic(fn.constant(0))


def _forget(own: Reg) -> None:
    with own.fn.loop(0, word(own, _Word.COUNT, I64)) as number:
        _numpys(own, _Word.FREE, word(_block(own, number), 0), size := word(_block(own, number), 1, I64))
        _count(own, -1, size)


def define_results(module: Module) -> None:
    fn = module.define("results.forget", VOID, [PTR], exported=True)
    with _unless_busy(fn.args[0]):
        _forget(fn.args[0])
    fn.returns()

    fn = module.define("results.malloc", PTR, [PTR, I64], exported=True)
    own, size = fn.args
    found = Variable(fn.constant(0, PTR))
    with _unless_busy(own):
        with (
            fn.loop(0, count := word(own, _Word.COUNT, I64)) as number,
            fn.when(found.get().eq(0) & word(_block(own, number), 1, I64).eq(size)),
        ):
            found.set(word(_block(own, number), 0))
            _block(own, number).store(_block(own, count - 1).load(Type("i64", 2)))
            _count(own, -1, size)
        adds_to_peak = (size > _MODEST_BYTES) & (word(own, _Word.BYTES, I64) > _MODEST_BYTES)
        with fn.when(found.get().eq(0) & (adds_to_peak | count.eq(_MOST_BLOCKS))):
            _forget(own)
    with fn.when(found.get().eq(0)):
        found.set(_numpys(own, _Word.MALLOC, size))
    fn.returns(found.get())

    fn = module.define("results.free", VOID, [PTR, PTR, I64], exported=True)
    own, data, size = fn.args
    left = Variable(data)
    with fn.when(data.ne(0) & (size >= SMALLEST_KEPT_BYTES)), _unless_busy(own):
        count, total = word(own, _Word.COUNT, I64), word(own, _Word.BYTES, I64) + size
        with fn.when((count < _MOST_BLOCKS) & (total <= _BUDGET_BYTES)):
            _block(own, count).store(data)
            _block(own, count).at(8).store(size)
            _count(own, 1, size)
            left.set(fn.constant(0, PTR))
    with fn.when(left.get().ne(0)):
        _numpys(own, _Word.FREE, data, size)
    fn.returns()

    for function, parameters in ((_Word.CALLOC, [I64, I64]), (_Word.REALLOC, [PTR, I64])):
        fn = module.define(f"results.{function.name.lower()}", PTR, [PTR, *parameters], exported=True)
        fn.returns(_numpys(fn.args[0], function, *fn.args[1:]))


class Results:
    """The allocator that NumPy is given for large results. It is never freed, since any array may still need it."""

    def __init__(self, code: MachineCode) -> None:
        api, self._words = numpy_api(), (_WORD * _Word.SIZE)()
        self._default = ctypes.py_object.from_address(api[_DEFAULT_HANDLER]).value
        self._set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(api[_SET_HANDLER])
        self._address = self._words[_Word.CONTEXT] = ctypes.addressof(self._words)
        ctypes.memmove(self._address, b"tracer".ljust(127, b"\0") + b"\1", 128)
        for function in (_Word.MALLOC, _Word.CALLOC, _Word.REALLOC, _Word.FREE):
            self._words[function] = code.address(f"results.{function.name.lower()}")
        self._words[_Word.NUMPYS] = ctypes.addressof(opened(self._default, _CAPSULE_NAME).contents)
        # A capsule does not copy its name.
        self._name = ctypes.create_string_buffer(_CAPSULE_NAME)
        self._handler = python_api("PyCapsule_New", ctypes.py_object, _WORD, ctypes.c_char_p, _WORD)(
            self._address, self._name, 0
        )
        self._forget = ctypes.PYFUNCTYPE(None, _WORD)(code.address("results.forget"))

    def forget(self) -> None:
        self._forget(self._address)

    def maker(self) -> Callable[[tuple[int, ...], DType], Array]:
        """A replacement for `np.empty`. Its first array is a plain one, so a single call leaves no memory behind."""
        is_repeated = False

        def empty(shape: tuple[int, ...], dtype: DType) -> Array:
            nonlocal is_repeated
            if not is_repeated:
                is_repeated = True
                return np.empty(shape, dtype)
            previous = self._set_handler(self._handler)
            try:
                if previous is self._default:
                    return np.empty(shape, dtype)
            finally:
                self._set_handler(previous)
            return np.empty(shape, dtype)

        return empty
