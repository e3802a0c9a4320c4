"""The addresses of NumPy's sorts and of the loops behind `np.linalg`.

Generated code knows each by a name, such as `sort.float64.stable` or `linalg.solve`, so it can be stored on disk.
"""

from __future__ import annotations

import ctypes
import functools

import numpy as np
from numpy.linalg import _umath_linalg

from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.llvm.builder import Function, Reg
from tracer.ir.primitives.native import numpy_api, ufunc_loop
from tracer.ir.primitives.routines import SORT_KINDS

# The position of `PyDataType_GetArrFuncs` in NumPy's table of C functions, and those of the sorts in what it returns.
_GET_FUNCTIONS, _FIRST_KIND = 365, {"sort": 33, "argsort": 36}
_TRIAL_LENGTH = 300
_ADDRESS = ctypes.c_void_p


def gufunc(name: str) -> np.ufunc | None:
    found = getattr(_umath_linalg, name, None)
    return found if isinstance(found, np.ufunc) else None


@functools.cache
def find(name: str) -> ctypes.Array[ctypes.c_void_p] | None:
    """The address of a function, and that of the last argument to give it. None if this NumPy has no such function."""
    family, *details = name.split(".")
    found = _loop(*details) if family == "linalg" else _sort(family, *details)
    return (_ADDRESS * 2)(*found) if found and found[0] else None


def load(fn: Function, name: str, needed: set[str]) -> tuple[Reg, Reg]:
    """What `find` gives, at run time. The name is added to `needed`, for the linker."""
    needed.add(name)
    entry = fn.module.external(fn, name)
    return word(entry, 0), word(entry, 1)


def _loop(name: str) -> tuple[int, int | None] | None:
    ufunc = gufunc(name)
    doubles = [n for n, types in enumerate(ufunc.types if ufunc else ()) if set(types) <= set("di->")]
    return ufunc_loop(ufunc, doubles[0]) if ufunc and doubles else None


def _sort(op: str, dtype: str, kind: str) -> tuple[int, None] | None:
    """A sort is used only if it orders ties as NumPy's method does, which has other ways to choose one too."""
    if np.lib.NumpyVersion(np.__version__).major != 2:
        return None
    functions = ctypes.PYFUNCTYPE(ctypes.POINTER(_ADDRESS), ctypes.py_object)(numpy_api()[_GET_FUNCTIONS])
    if not (address := functions(np.dtype(dtype))[_FIRST_KIND[op] + SORT_KINDS.index(kind)]):
        return None
    keys, order = (np.arange(_TRIAL_LENGTH) ** 3 % 11).astype(dtype), np.arange(_TRIAL_LENGTH)
    wanted, arrays = getattr(np, op)(keys, kind=kind), [keys, order][: 1 + (op == "argsort")]
    sort = ctypes.CFUNCTYPE(ctypes.c_int, *[_ADDRESS] * len(arrays), ctypes.c_ssize_t, _ADDRESS)(address)
    has_failed = sort(*(x.ctypes.data for x in arrays), _TRIAL_LENGTH, None)
    return None if has_failed or not np.array_equal(arrays[-1], wanted) else (address, None)
