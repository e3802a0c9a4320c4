"""The memory of one generated function: where each buffer lies, and the blocks that it has to free however it ends."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence

from tracer.backends.kernels.cpu.abi import Api, Services, call_api, word
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.memory import Place, integer, stored_type
from tracer.backends.kernels.schedule.program import Grow, Swap
from tracer.backends.kernels.schedule.terms import Buffer
from tracer.backends.systems import system_of
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import INT64

_LARGEST_ON_STACK, _STACK_BUDGET = 512, 1 << 16
_SCRATCH_SLOT, _SPARE_SLOT, _FLAG_SLOT, _FIRST_SLOT = range(4)


def _release(module: Module) -> Function:
    """`release(services, slot)` frees the block in a slot, which is a pointer and a size.

    A negative size marks a block of the C library's.
    """
    if "release" not in module.functions:
        fn = module.define("release", VOID, [PTR, PTR])
        services, slot = fn.args
        with fn.when(word(slot, 1, I64) > 0):
            call_api(services, Api.AllocatorFree, word(services, Services.ALLOCATOR), word(slot, 0))
        with fn.when(word(slot, 1, I64) < 0):
            fn.call("free", VOID, word(slot, 0))
        slot.at(8).store(fn.constant(0))
        fn.returns()
    return module.functions["release"]


def reserve(module: Module) -> Function:
    """`reserve(services, slot, bytes)` grows the block in a slot, and gives a status."""
    if "reserve" not in module.functions:
        fn = module.define("reserve", PTR, [PTR, PTR, I64])
        services, slot, size = fn.args
        with fn.when(size <= word(slot, 1, I64)):
            fn.returns(fn.constant(0, PTR))
        fn.call(_release(module), VOID, services, slot)
        status = call_api(services, Api.AllocatorAlloc, word(services, Services.ALLOCATOR), size, slot)
        slot.at(8).store(status.eq(0).select(size, 0))
        fn.returns(status)
    return module.functions["reserve"]


class Frame:
    """A generated function `fn(slots, services, *arguments)` and its buffers. It returns null, or an error status."""

    def __init__(self, module: Module, name: str, parameters: Sequence[Type]) -> None:
        self.fn = module.define(name, PTR, [PTR, PTR, *parameters])
        self._slots, self.services, *self.arguments = self.fn.args
        self.pointers: dict[Buffer, Reg] = {}
        self.symbols: dict[Symbol, Reg] = {}
        self._heap: dict[Buffer, int] = {}
        self._stack_left = _STACK_BUDGET
        # Each emits code to run if the function fails. It is given the slots, and what `runs_again` points to.
        self.on_failure: list[Callable[[Reg, Reg], None]] = []
        # Where to go when Python has raised, and the variable in which to leave the status.
        self.rescue: tuple[str, Variable] | None = None

    def call_from(self, fn: Function, services: Reg, *arguments: Reg) -> Reg:
        """Calls the finished function, and frees its blocks."""
        count = len(self._heap) + _FIRST_SLOT
        slots = fn.stack(I64, 2 * count)
        with fn.loop(0, count) as slot:
            slots.at(slot * 2, "i64").store(fn.constant(0, Type("i64", 2)))
        status = fn.call(self.fn, PTR, slots, services, *arguments)
        for clean_up in self.on_failure:
            with fn.when(status.ne(0)):
                clean_up(slots, word(slots, 2 * _FLAG_SLOT, I64).ne(0))
        with fn.loop(0, count) as slot, fn.when(word(slots, slot * 2 + 1, I64).ne(0)):
            fn.call(_release(fn.module), VOID, services, slots.at(slot * 2, "i64"))
        return status

    def integer(self, dim: Dim) -> Reg:
        return integer(self.fn, dim, self.symbols)

    def pointer(self, buffer: Buffer) -> Reg:
        place = self._slot(self._heap[buffer]).load(PTR) if buffer in self._heap else self.pointers[buffer]
        # Otherwise memory passes from one buffer to another only through the allocator, which LLVM cannot see into.
        return place.within("traded" if buffer.is_swapped or buffer.is_stack else buffer)

    def scalar(self, buffer: Buffer) -> Reg:
        return Place(self.pointer(buffer), buffer.dtype).load()

    def words(self, values: Sequence[Reg]) -> Reg:
        table = self.fn.stack(I64, max(1, len(values)))
        for position, value in enumerate(values):
            table.at(position, "i64").store(value)
        return table

    def stop_on(self, status: Reg) -> None:
        with self.fn.when(status.ne(0), rarely=True):
            self.fn.returns(status)

    def fail(self, message: str) -> None:
        self.fn.returns(failure(self.services, message))

    def stop_for_python(self, status: Reg) -> None:
        """Leaves with an error that may be a Python exception: through the loop's `on_interrupt`, if there is one."""
        if self.rescue:
            self.rescue[1].set(status)
            self.fn.jump(self.rescue[0])
        else:
            self.fn.returns(status)

    @property
    def runs_again(self) -> Reg:
        """The address of a word that a callback sets if its exception means that Python will run the call again."""
        return self._slot(_FLAG_SLOT)

    def new_slots(self, count: int) -> int:
        """The number of the first of `count` adjacent slots. They start as zeros, and their blocks are freed."""
        first = len(self._heap) + _FIRST_SLOT
        self._heap.update((Buffer(INT64, ()), first + n) for n in range(count))
        return first

    def slot_at(self, number: int) -> Reg:
        return self._slot(number)

    def _slot(self, number: int) -> Reg:
        return self._slots.within("slots").at(2 * number, "i64")

    def _block(self, number: int, size: Reg) -> Reg:
        # A size that overflowed is an allocation that cannot be met, and an empty array still gets an address.
        size = (size < 0).select(1 << 62, size | 1)
        self.stop_on(self.fn.call(reserve(self.fn.module), PTR, self.services, self._slot(number), size))
        return self._slot(number).load(PTR)

    def _free(self, slot: Reg) -> None:
        self.fn.call(_release(self.fn.module), VOID, self.services, slot)

    def scratch(self, size: Reg) -> Reg:
        """Scratch memory of `size` bytes. Each call reuses the memory of the one before."""
        return self._block(_SCRATCH_SLOT, size)

    def fits_the_stack(self, buffer: Buffer) -> bool:
        most = dims.upper_bound(buffer.size)
        small = most * buffer.dtype.itemsize <= min(_LARGEST_ON_STACK, self._stack_left) or most <= 1
        return small and not buffer.is_stack and not buffer.is_swapped and not buffer.is_zeroed

    def copy(self, target: Reg, source: Reg, size: Reg) -> None:
        self.fn.call("memcpy", PTR, target, source, size)

    def allocate(self, buffer: Buffer) -> None:
        if self.fits_the_stack(buffer):
            most = int(max(1, dims.upper_bound(buffer.size)))
            self._stack_left -= most * buffer.dtype.itemsize
            self.pointers[buffer] = self.fn.stack(Type(stored_type(buffer.dtype)), most)
        else:
            number = self._heap.setdefault(buffer, len(self._heap) + _FIRST_SLOT)
            (self._zeros if buffer.is_zeroed else self._block)(number, self._byte_count(buffer))

    def _zeros(self, number: int, size: Reg) -> None:
        """Puts a block of zeros in a slot. The C library takes a large one from the system, and does not touch it."""
        fn, slot, size = self.fn, self._slot(number), (size < 0).select(1 << 62, size | 1)
        self._free(slot)
        block = fn.call("calloc", PTR, size, fn.constant(1))
        with fn.when(block.eq(0), rarely=True):
            self.fail("cannot allocate")
        system_of(fn.module.target).advise_huge_pages(block, size)
        slot.store(block)
        slot.at(8).store(-size)

    def release(self, buffer: Buffer) -> None:
        if buffer in self._heap:
            self._free(self._slot(self._heap[buffer]))

    def _byte_count(self, buffer: Buffer) -> Reg:
        """The size of a buffer in bytes, or -1 if that does not fit in 62 bits."""
        fn = self.fn
        exact, rough = fn.constant(buffer.dtype.itemsize), fn.constant(buffer.dtype.itemsize, Type("double"))
        for size in map(self.integer, buffer.shape):
            exact, rough = exact * size, rough * size.convert("sitofp", "double")
        return (rough < 2.0**62).select(exact, -1)

    def swap(self, swap: Swap) -> None:
        slots = [self._slot(self._heap[buffer]) for buffer in swap.operands]
        for slot, content in zip(slots, [slot.load(Type("i64", 2)) for slot in reversed(slots)]):
            slot.store(content)

    def grow(self, growth: Grow) -> None:
        fn, number = self.fn, self._heap[growth.buffer]
        source = self._slot(self._heap[growth.source or growth.buffer])
        held = word(source, 1, I64)
        if growth.source:
            self.copy(self._block(number, held), source.load(PTR), held)
            return
        needed = self._byte_count(Buffer(growth.buffer.dtype, (growth.size,)))
        with fn.when(fn.binary("icmp ugt", needed, held), rarely=True):
            self.copy(self._block(_SPARE_SLOT, needed * 2), source.load(PTR), held)
            self._free(source)
            source.store(self._slot(_SPARE_SLOT).load(Type("i64", 2)))
            self._slot(_SPARE_SLOT).at(8).store(fn.constant(0))


def failure(services: Reg, message: str) -> Reg:
    fn, data = services.fn, message.encode(errors="backslashreplace")
    text = fn.module.table(fn, f"message.{hashlib.sha256(data).hexdigest()[:16]}", "i8", [*data, 0])
    return call_api(services, Api.CreateStatus, fn.constant(1, I32), text)
