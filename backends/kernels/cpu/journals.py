"""Keeps the old elements of an array that a kernel writes in place, and puts them back if the kernel fails.

A *journal* is three slots of a frame. At first each write adds an entry to a log. If that fills up, each further
element is kept just once: in a shadow of the array, with a bit that marks it. So a few writes cost what they write, and
any number of them need little more memory than one copy.
"""

from __future__ import annotations

import functools

from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.cpu.frames import Frame, reserve
from tracer.backends.kernels.cpu.python_calls import has_raised
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg, Type
from tracer.backends.kernels.schedule.terms import Buffer

# The first word of each slot of a journal. The second is the size of its block, or zero before it has one.
_LOG, _SHADOW, _MARKS = 0, 2, 4
# The head of the log. Its entries follow, each an offset and the old bits.
_ARRAY, _COUNT, _HEAD = range(3)
_OFFSETS_PER_ENTRY, _BYTE = 32, Type("i8")


class Journals:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._journals = frame, dict[Buffer, int]()

    def save(self, array: Buffer, offsets: Buffer) -> None:
        """Emits the code that keeps the elements of `array` at `offsets`."""
        frame, fn = self._frame, self._frame.fn
        if array not in self._journals:
            self._journals[array] = first = frame.new_slots(3)
            frame.on_failure.append(functools.partial(_restore_unless_raised, array, first))
        journal, span = frame.slot_at(self._journals[array]), frame.integer(array.span)
        with fn.loop(0, frame.integer(offsets.size)) as number:
            offset = word(frame.pointer(offsets), number, I64)
            with fn.when(offset >= 0):
                has_marks = word(journal, _MARKS + 1, I64) > 0
                # Without marks, the byte that is read instead is one of the size, which is zero.
                marks = has_marks.select(word(journal, _MARKS).at(offset >> 3), journal.at(_MARKS + 1, "i64"))
                with fn.when((marks.within("slots").load(_BYTE) & _bit(offset)).eq(0)):
                    lowest = frame.pointer(array).at(frame.integer(array.lowest) * _layout(array)[1])
                    arguments = frame.services, journal, lowest, offset, span
                    frame.stop_on(fn.call(_keep(fn.module, array), PTR, *arguments))


def _bit(offset: Reg) -> Reg:
    return offset.fn.constant(1, _BYTE) << (offset & 7).convert("trunc", "i8")


def _layout(array: Buffer) -> tuple[Type, int]:
    """The type of an element's bits, and how many bytes one unit of an offset is."""
    return Type(f"i{8 * array.dtype.itemsize}"), 1 if array.is_bytewise else array.dtype.itemsize


def _keep(module: Module, array: Buffer) -> Function:
    """`keep(services, journal, array, offset, span)` saves one element, and gives a status."""
    bits, unit = _layout(array)
    if (name := f"keep.{bits}.{unit}") in module.functions:
        return module.functions[name]
    fn = module.define(name, PTR, [PTR, PTR, PTR, I64, I64])
    fn.attributes += " noinline"
    services, journal, data, offset, span = fn.args
    old, room = data.at(offset * unit).load(bits), span / _OFFSETS_PER_ENTRY + 1

    def allocate(slot: int, size: Reg) -> Reg:
        status = fn.call(reserve(module), PTR, services, journal.at(slot, "i64"), size)
        with fn.when(status.ne(0)):
            fn.returns(status)
        return word(journal, slot)

    with fn.when(word(journal, _LOG + 1, I64).eq(0), rarely=True):
        log = allocate(_LOG, (room * 2 + _HEAD) * 8)
        log.at(_ARRAY, "i64").store(data)
        log.at(_COUNT, "i64").store(fn.constant(0))
    log = word(journal, _LOG)
    with fn.when((count := word(log, _COUNT, I64)) < room):
        entry = log.at(count * 2 + _HEAD, "i64")
        entry.store(offset)
        entry.at(8).store(old)
        log.at(_COUNT, "i64").store(count + 1)
        fn.returns(fn.constant(0, PTR))
    with fn.when(word(journal, _MARKS + 1, I64).eq(0), rarely=True):
        allocate(_SHADOW, span * unit + array.dtype.itemsize)
        fn.call("memset", PTR, allocate(_MARKS, size := (span >> 3) + 1), fn.constant(0, I32), size)
    word(journal, _SHADOW).at(offset * unit).store(old)
    mark = word(journal, _MARKS).at(offset >> 3)
    mark.store(mark.load(_BYTE) | _bit(offset))
    fn.returns(fn.constant(0, PTR))
    return fn


def _restore(module: Module, array: Buffer) -> Function:
    """`restore(journal)` puts back what was kept, the latest first."""
    bits, unit = _layout(array)
    if (name := f"restore.{bits}.{unit}") in module.functions:
        return module.functions[name]
    fn = module.define(name, VOID, [PTR])
    fn.attributes += " optnone noinline"
    (journal,) = fn.args
    with fn.when(word(journal, _LOG + 1, I64) > 0):
        log = word(journal, _LOG)
        data, count = word(log, _ARRAY), word(log, _COUNT, I64)
        with fn.loop(0, word(journal, _MARKS + 1, I64) * 8) as offset:
            is_kept = (word(journal, _MARKS).at(offset >> 3).load(_BYTE) & _bit(offset)).ne(0)
            with fn.when(is_kept):
                data.at(offset * unit).store(word(journal, _SHADOW).at(offset * unit).load(bits))
        with fn.loop(0, count) as number:
            entry = log.at((count - 1 - number) * 2 + _HEAD, "i64")
            data.at(entry.load(I64) * unit).store(entry.at(8).load(bits))
    fn.returns()
    return fn


def _restore_unless_raised(array: Buffer, first: int, slots: Reg, runs_again: Reg) -> None:
    """An exception that reaches the caller, such as Ctrl-C, leaves the writes so far in place."""
    fn = slots.fn
    with fn.when(runs_again | ~has_raised(fn)):
        fn.call(_restore(fn.module, array), VOID, slots.at(2 * first, "i64"))
