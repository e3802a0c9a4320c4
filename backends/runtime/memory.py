"""The memory of kernels' temporaries.

onnxruntime's arena spares a call the page faults of fresh memory, but never gives any back. So it serves only up to a
budget, and what a huge call needs beyond that comes from the system and returns to it.
"""

from __future__ import annotations

import enum

from tracer.backends.kernels.cpu.abi import Api, Services, call_api, word
from tracer.backends.kernels.cpu.frames import failure
from tracer.backends.kernels.llvm.builder import I64, PTR, VOID, Module
from tracer.backends.systems import system_of
from tracer.backends.systems.system import LOCK_WORDS

_BUDGET_BYTES = 256 << 20
# Before each block: its size if it is the arena's, and otherwise zero.
_HEADER_BYTES = 64


class Heap(enum.IntEnum):
    """Words of the table that kernels are given as their allocator. It starts as `Services` does."""

    API = Services.API
    ARENA = 1
    BUDGET_LEFT = 2
    MUTEX = 8
    SIZE = MUTEX + LOCK_WORDS


def _define_allocate(module: Module) -> None:
    """`allocate(heap, size, place)` takes the place of onnxruntime's `AllocatorAlloc`."""
    fn = module.define("allocate", PTR, [PTR, I64, PTR], exported=True)
    (heap, wanted, place), system = fn.args, system_of(module.target)
    size, left, mutex = wanted + _HEADER_BYTES, heap.at(Heap.BUDGET_LEFT, "i64"), heap.at(Heap.MUTEX, "i64")
    system.lock(mutex)
    with fn.when(fn.binary("icmp ule", size, left.load(I64))):
        status = call_api(heap, Api.AllocatorAlloc, word(heap, Heap.ARENA), size, place)
        with fn.when(status.eq(0)):
            left.store(left.load(I64) - size)
            place.load(PTR).store(size)
            place.store(place.load(PTR).at(_HEADER_BYTES))
        system.unlock(mutex)
        fn.returns(status)
    system.unlock(mutex)
    with fn.when((block := system.allocate_aligned(size, _HEADER_BYTES)).eq(0)):
        fn.returns(failure(heap, "cannot allocate"))
    system.advise_huge_pages(block, size)
    block.store(fn.constant(0))
    place.store(block.at(_HEADER_BYTES))
    fn.returns(fn.constant(0, PTR))


def _define_deallocate(module: Module) -> None:
    """`deallocate(heap, data)` takes the place of onnxruntime's `AllocatorFree`."""
    fn = module.define("deallocate", PTR, [PTR, PTR], exported=True)
    (heap, data), system = fn.args, system_of(module.target)
    block, left, mutex = data.at(-_HEADER_BYTES), heap.at(Heap.BUDGET_LEFT, "i64"), heap.at(Heap.MUTEX, "i64")
    size = block.load(I64)
    with fn.when(size.eq(0)):
        system.free_aligned(block)
        fn.returns(fn.constant(0, PTR))
    system.lock(mutex)
    left.store(left.load(I64) + size)
    status = call_api(heap, Api.AllocatorFree, word(heap, Heap.ARENA), block)
    system.unlock(mutex)
    fn.returns(status)


def _define_start(module: Module) -> None:
    """`start_heap(heap, api)` fills a table of zeros."""
    fn = module.define("start_heap", VOID, [PTR, PTR], exported=True)
    heap, api = fn.args
    heap.at(Heap.API, "i64").store(api)
    heap.at(Heap.BUDGET_LEFT, "i64").store(fn.constant(_BUDGET_BYTES))
    system_of(module.target).prepare_lock(heap.at(Heap.MUTEX, "i64"))
    fn.returns()


def define_heap(module: Module) -> None:
    """Defines an allocator around onnxruntime's arena. Its lock, unlike the arena's, can be held across `fork`."""
    _define_allocate(module)
    _define_deallocate(module)
    _define_start(module)
