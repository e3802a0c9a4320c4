"""Stable orders by way of NumPy's vectorised sort of integers, which is several times as fast as its merge sort.

Each key gets its position as its low bits.
"""

from __future__ import annotations

import numpy as np

from tracer.backends.kernels.cpu.routines.sorts import SHORTEST_RANKED
from tracer.ir.graph import Array

_SAMPLES, _SHORTEST_MEAN_RUN = 512, 4
# NumPy's own is a radix sort up to this many bytes.
_WIDEST_BY_RADIX = 2


def write_stable_order(x: Array, out: Array, *, axis: int, kind: str = "stable") -> None:
    if x.ndim > 1 or len(x) < SHORTEST_RANKED or x.itemsize <= _WIDEST_BY_RADIX or _has_long_runs(x):
        out[...] = x.argsort(axis, "stable")
        return
    bits = (len(x) - 1).bit_length()
    if x.dtype.kind != "f" and (int(x.max()) - int(least := x.min())).bit_length() + bits < 64:
        np.subtract(x, least, out, dtype=np.int64, casting="unsafe")
        _order_by_rank(out, np.arange(len(x)), bits)
        return
    order = x.argsort()
    ordered = x[order]
    # NaNs come last, and tie with one another.
    rises = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])
    if rises.all():
        out[...] = order
    elif 2 * bits < 64:
        out[0] = 0
        np.cumsum(rises, out=out[1:])
        _order_by_rank(out, order, bits)
    else:
        out[...] = x.argsort(kind="stable")


def _has_long_runs(x: Array) -> bool:
    """Whether the keys have long stretches that are roughly in order, which make NumPy's merge sort the faster."""
    sample = x[:: len(x) // _SAMPLES]
    falls = sample[1:] < sample[:-1]
    return bool(np.count_nonzero(falls[1:] != falls[:-1]) * _SHORTEST_MEAN_RUN < len(sample))


def _order_by_rank(ranks: Array, positions: Array, bits: int) -> None:
    """Overwrites `ranks` with their stable order. Each key gets its position as its low bits, so that none tie."""
    ranks <<= bits
    ranks |= positions
    ranks.sort()
    ranks &= (1 << bits) - 1
