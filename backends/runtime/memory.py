"""The memory of kernels' temporaries.

onnxruntime's arena spares a call the page faults of fresh memory, but never gives any back. So it serves only up to a
budget, and what a huge call needs beyond that comes from the system and returns to it.
"""

from __future__ import annotations

import ctypes
import enum

from tracer.backends.kernels.cpu.abi import Api, Services, call_api, word
from tracer.backends.kernels.cpu.frames import advise_huge_pages, failure
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Module

_BUDGET_BYTES = 256 << 20
# Before each block: its size if it is the arena's, and otherwise zero.
_HEADER_BYTES = 64


class Heap(enum.IntEnum):
    """Words of the table that kernels are given as their allocator. It starts as `Services` does."""

    API = Services.API
    ARENA = 1
    BUDGET_LEFT = 2
    MUTEX = 8
    SIZE = 16


def _define_allocate(module: Module) -> None:
    """`allocate(heap, size, place)` takes the place of onnxruntime's `AllocatorAlloc`."""
    fn = module.define("allocate", PTR, [PTR, I64, PTR], exported=True)
    heap, wanted, place = fn.args
    size, left, mutex = wanted + _HEADER_BYTES, heap.at(Heap.BUDGET_LEFT, "i64"), heap.at(Heap.MUTEX, "i64")
    fn.call("pthread_mutex_lock", I32, mutex)
    with fn.when(fn.binary("icmp ule", size, left.load(I64))):
        status = call_api(heap, Api.AllocatorAlloc, word(heap, Heap.ARENA), size, place)
        with fn.when(status.eq(0)):
            left.store(left.load(I64) - size)
            place.load(PTR).store(size)
            place.store(place.load(PTR).at(_HEADER_BYTES))
        fn.call("pthread_mutex_unlock", I32, mutex)
        fn.returns(status)
    fn.call("pthread_mutex_unlock", I32, mutex)
    with fn.when(fn.call("posix_memalign", I32, place, fn.constant(_HEADER_BYTES), size).ne(0)):
        fn.returns(failure(heap, "cannot allocate"))
    block = place.load(PTR)
    advise_huge_pages(block, size)
    block.store(fn.constant(0))
    place.store(block.at(_HEADER_BYTES))
    fn.returns(fn.constant(0, PTR))


def _define_deallocate(module: Module) -> None:
    """`deallocate(heap, data)` takes the place of onnxruntime's `AllocatorFree`."""
    fn = module.define("deallocate", PTR, [PTR, PTR], exported=True)
    heap, data = fn.args
    block, left, mutex = data.at(-_HEADER_BYTES), heap.at(Heap.BUDGET_LEFT, "i64"), heap.at(Heap.MUTEX, "i64")
    size = block.load(I64)
    with fn.when(size.eq(0)):
        fn.call("free", VOID, block)
        fn.returns(fn.constant(0, PTR))
    fn.call("pthread_mutex_lock", I32, mutex)
    left.store(left.load(I64) + size)
    status = call_api(heap, Api.AllocatorFree, word(heap, Heap.ARENA), block)
    fn.call("pthread_mutex_unlock", I32, mutex)
    fn.returns(status)


def define_heap(module: Module) -> None:
    """Defines an allocator around onnxruntime's arena. Its lock, unlike the arena's, can be held across `fork`."""
    _define_allocate(module)
    _define_deallocate(module)


def start_heap(address: int, api: int) -> None:
    words = (ctypes.c_size_t * Heap.SIZE).from_address(address)
    words[Heap.API], words[Heap.BUDGET_LEFT] = api, _BUDGET_BYTES
    ctypes.CDLL(None).pthread_mutex_init(ctypes.c_void_p(address + 8 * Heap.MUTEX), None)
