"""The processor that code is generated for. Every stage reads the machine's figures from here."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tracer.ir.dims import Dim

Size = TypeVar("Size", int, Dim)


class Multiplier(NamedTuple):
    """The vector unit, as a matrix product uses it.

    `widths` are those of its vectors, in bytes. It is busy only with `sums` independent sums under way, which is its
    number of pipes times the cycles that a multiply-add takes.
    """

    widths: tuple[int, ...]
    registers: int
    sums: int


SSE, AVX2, AVX512 = Multiplier((16,), 16, 8), Multiplier((32,), 16, 8), Multiplier((32, 64), 32, 8)
# Apple's cores and the larger Neoverses have four pipes.
NEON = Multiplier((16,), 32, 16)


@dataclass(frozen=True)
class Target:
    """`cpu` and `features` are in LLVM's words. The defaults suit the x86-64 and Arm cores of today."""

    cpu: str
    features: str
    has_fma: bool
    has_half: bool
    vector_bytes: int
    # The system, as `sys.platform` names it, and LLVM's triple if it is not that of this process.
    platform: str = sys.platform
    triple: str | None = None

    # False for a native file, whose code is position-independent and calls no Python, not even for Ctrl-C.
    has_python: bool = True

    cache_line_bytes: int = 64
    # Addresses that are a multiple of this apart compete for the same few lines of the first cache.
    cache_way_bytes: int = 4096
    # How much a kernel can count on keeping in each level of cache. Code does not vary with the true sizes.
    l1_bytes: int = 1 << 15
    l2_bytes: int = 1 << 18
    l3_bytes: int = 1 << 23
    # A sweep over a large array asks for the lines that lie this far ahead.
    prefetch_bytes: int = 1 << 13
    # The true size of the last level, if it is known. The results of a far larger sweep bypass the caches.
    last_cache_bytes: int | None = None

    # For a GPU: the processor that NumPy runs on, whose answers it gives where NumPy leaves them to the processor.
    host: Target | None = None

    # Amounts of work, in the units of `costs`. The first pays for handing a task to a thread that is spinning. A kernel
    # does the second before it wakes sleeping threads. From the third on, a reduction is stored, to get the threads.
    task_work: int = 40_000
    waking_work: int = 400_000
    threaded_reduction_work: int = 1 << 16
    # A job must also hold this much for each nanosecond that it takes to reach another core. Its data go there too.
    work_per_delay: int = 1000

    # A matrix product with fewer multiplications than this is written as a sum, which fuses with its neighbours.
    smallest_product: int = 4096
    # Generated products keep a tile of the result in these registers.
    multiplier: Multiplier = SSE
    # Whether they have been timed against onnxruntime's, and won. If not, onnxruntime multiplies, unless a product has
    # at most `thin_product` rows or columns, or at most `small_product` multiplications.
    has_tuned_products: bool = False
    thin_product: int = 32
    small_product: int = 1 << 22

    # From this many elements on, a loop's next array takes the place of its last one by a swap, not a copy.
    fewest_swapped: int = 512

    @property
    def is_x86(self) -> bool:
        return self.cpu == "x86-64" or "+sse2" in self.features

    @property
    def is_gpu(self) -> bool:
        return self.host is not None

    @property
    def answers_as_x86(self) -> bool:
        return (self.host or self).is_x86

    def in_whole_lines(self, size: Size) -> Size:
        """A number of bytes, rounded up so that two threads' blocks share no line of the cache."""
        return (size + self.cache_line_bytes - 1) // self.cache_line_bytes * self.cache_line_bytes


BASELINE_X86 = Target("x86-64", "", vector_bytes=16, has_fma=False, has_half=False)
