"""Arrays that end, or start, where memory that may not be touched begins. A stray access ends the process."""

import contextlib
import ctypes
import mmap
import sys
import types
from unittest import mock

import numpy as np

from tracer.backends.kernels.cpu.abi import Api
from tracer.backends.runtime import session
from tracer.backends.runtime.library import library

_WORD = ctypes.c_void_p


def _forbid(page):
    place = _WORD(page), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(*place, 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(*place, 0) == 0


def _block(size, at_start):
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    mapped = mmap.mmap(-1, pages + 2 * mmap.PAGESIZE)
    # Through ctypes, since only Linux can show that two maps without a file share no memory.
    memory = np.frombuffer((ctypes.c_char * len(mapped)).from_buffer(mapped), np.uint8)
    # Not zeros, which would hide the use of memory that was never written.
    memory[:] = 0xA5
    for offset in (0, pages + mmap.PAGESIZE):
        _forbid(memory.ctypes.data + offset)
    return memory[mmap.PAGESIZE + (0 if at_start else pages - size) :][:size]


def empty(shape, dtype, at_start=False):
    return _block(int(np.prod(shape)) * np.dtype(dtype).itemsize, at_start).view(dtype).reshape(shape)


def guarded(array, at_start=False):
    copy = empty(array.shape, array.dtype, at_start)
    copy[...] = array
    return copy


@contextlib.contextmanager
def guarded_kernels(at_start=False):
    """Kernels that are compiled and run inside get such memory for their results and their temporaries."""
    blocks, api = {}, library().launcher.api

    @ctypes.CFUNCTYPE(_WORD, _WORD, ctypes.c_size_t, ctypes.POINTER(_WORD))
    def allocate(heap, size, place):
        block = _block(size, at_start)
        place[0] = block.ctypes.data
        blocks[place[0]] = block

    @ctypes.CFUNCTYPE(_WORD, _WORD, _WORD)
    def deallocate(heap, address):
        del blocks[address]

    numpy = types.SimpleNamespace(**vars(np) | {"empty": lambda shape, dtype: empty(shape, dtype, at_start)})
    own = api[Api.AllocatorAlloc], api[Api.AllocatorFree]
    api[Api.AllocatorAlloc], api[Api.AllocatorFree] = (ctypes.cast(f, _WORD).value for f in (allocate, deallocate))
    try:
        with mock.patch.object(session, "np", numpy):
            yield
    finally:
        api[Api.AllocatorAlloc], api[Api.AllocatorFree] = own
    assert not blocks, "a kernel did not free its temporaries"
