"""Stand-ins for CSR and CSC matrices from outside the function, whose products with dense arrays are loops.

SciPy trusts the indices in a matrix, so one that is out of range could crash the process if the call went back to
Python. The loops clamp each index instead.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.values import TracedArray, from_dim
from tracer.frontend.numpy.basics.operands import array, as_dim, tensor
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.objects.proxies import Foreign
from tracer.frontend.python.prelude import traced
from tracer.ir import dims
from tracer.ir.graph import INT64


def _clamped(index: Any, last: Any) -> Any:
    """The index as an int that is known to lie between 0 and `last`, and so needs no check."""
    unsigned = tensor(index, f"u{index.dtype.itemsize}")
    bounded = np.minimum(tensor(unsigned, np.uint64), tensor(tensor(last), np.uint64))
    return from_dim(sizes.bind(tensor(bounded, INT64).value, 0, as_dim(last)))


@traced
def _gather_rows(starts: Any, indices: Any, data: Any, count: Any, x: Any, out: Any) -> None:
    for row in range(len(out)):
        total = call(np.zeros, x.shape[1:], x.dtype)[()]
        for k in range(_clamped(starts[row], count), _clamped(starts[row + 1], count)):
            total = total + data[k] * x[_clamped(indices[k], len(x) - 1)]
        out[row] = total


@traced
def _scatter_columns(starts: Any, indices: Any, data: Any, count: Any, x: Any, out: Any) -> None:
    for column in range(len(x)):
        factor = x[column]
        for k in range(_clamped(starts[column], count), _clamped(starts[column + 1], count)):
            out[_clamped(indices[k], len(out) - 1)] += data[k] * factor


class _Compressed(Foreign):
    """Whatever is not a product with a dense array is traced as for any library's object."""

    def _product_(self, x: object, is_transposed: bool) -> Any:
        if not isinstance(x, TracedArray) or x.ndim not in (1, 2) or x.dtype == np.float16 or len(self.shape) != 2:
            raise NoLowering
        starts, indices, data = parts = self.indptr, self.indices, self.data
        if not all(isinstance(part, TracedArray) and part.ndim == 1 for part in parts):
            raise NoLowering
        (rows, inner), x = map(as_dim, self.shape[:: -1 if is_transposed else 1]), x.T if is_transposed else x
        dtype = np.result_type(data.dtype, x.dtype)
        if {starts.dtype.kind, indices.dtype.kind} != {"i"} or dtype == np.float16:
            raise NoLowering
        is_by_rows = type(self.real_).__name__.startswith("csr") != is_transposed
        sizes.require_equal(x.dims[0], inner, ValueError("matmul: dimension mismatch"))
        damaged = Deoptimize("a sparse matrix has too few row or column pointers")
        sizes.require_at_least(starts.dims[0], (rows if is_by_rows else inner) + 1, damaged)
        out, count = call(np.zeros, (from_dim(rows), *x.shape[1:]), dtype), dims.minimum(data.dims[0], indices.dims[0])
        if count != 0 and sizes.at_least(dims.minimum(rows, inner), 1):
            multiply = _gather_rows if is_by_rows else _scatter_columns
            multiply(starts, indices, array(data, dtype), from_dim(count), array(x, dtype), out)
        return out.T if is_transposed else out

    def _multiply_(self, name: str, x: object) -> Any:
        # For the older `csr_matrix` and `csc_matrix`, `*` is the matrix product.
        if name.endswith("matmul__") or type(self.real_).__name__.endswith("matrix"):
            with contextlib.suppress(NoLowering):
                return self._product_(x, is_transposed=name.startswith("__r"))
        return getattr(Foreign, name)(self, x)

    def __matmul__(self, x: object) -> Any:
        return self._multiply_("__matmul__", x)

    def __rmatmul__(self, x: object) -> Any:
        return self._multiply_("__rmatmul__", x)

    def __mul__(self, x: object) -> Any:
        return self._multiply_("__mul__", x)

    def __rmul__(self, x: object) -> Any:
        return self._multiply_("__rmul__", x)

    def __getattr__(self, name: str) -> Any:
        return self._dot_ if name == "dot" else super().__getattr__(name)

    def _dot_(self, other: object) -> Any:
        with contextlib.suppress(NoLowering):
            return self._product_(other, is_transposed=False)
        return super().__getattr__("dot")(other)


def _stand_in(real: object, path: Path) -> _Compressed:
    if type(real).__name__ not in ("csr_array", "csr_matrix", "csc_array", "csc_matrix"):
        raise NoLowering
    return _Compressed(real, path)


STAND_IN_MAKERS["scipy.sparse"] = _stand_in
