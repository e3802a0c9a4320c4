"""Calls of SciPy's compiled code: the loops of its ufuncs, and LAPACK.

Some of that code hangs or crashes on arguments that make no sense. So unlike other primitives without an effect, these
never run where they were not written. SciPy is not imported here: whoever makes such a node has imported it.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

import numpy as np

from tracer.ir.graph import DTYPES, Array, DType, TensorType
from tracer.ir.primitives.base import primitive, require
from tracer.ir.primitives.elementwise import common_shape

_ADDRESS = ctypes.c_void_p
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(_ADDRESS, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _UfuncFields(ctypes.Structure):
    """What follows the object's header in NumPy's public `PyUFuncObject`."""

    _fields_ = (
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(_ADDRESS)),
        ("data", ctypes.POINTER(_ADDRESS)),
    )


def special_ufunc(name: str) -> np.ufunc | None:
    """A ufunc of `scipy.special`, which may be a private one. None if the SciPy that is loaded lacks it."""
    found = getattr(sys.modules.get("scipy.special._ufuncs"), name, None)
    return found if isinstance(found, np.ufunc) else None


def find_loop(name: str, dtypes: tuple[DType, ...]) -> tuple[int, list[DType]] | None:
    """The position of the ufunc's loop for operands of these dtypes, and the dtypes of its results."""
    ufunc = special_ufunc(name)
    for position, types in enumerate(ufunc.types if ufunc else ()):
        given, made = ([np.dtype(code) for code in codes] for codes in types.split("->"))
        if tuple(given) == dtypes and all(x.kind != "c" and x in DTYPES.values() for x in (*given, *made)):
            return position, [DTYPES[x.name] for x in made]
    return None


def loop_entry(name: str, dtypes: tuple[DType, ...]) -> tuple[int, int | None]:
    """The address of a ufunc's loop `(pointers, count, strides, data)`, and the `data` that it takes."""
    found = find_loop(name, dtypes)
    assert found
    return ufunc_loop(special_ufunc(name), found[0])


def ufunc_loop(ufunc: object, position: int) -> tuple[int, int | None]:
    fields = _UfuncFields.from_address(id(ufunc) + object.__basicsize__)
    return fields.functions[position], fields.data[position] if fields.data else None


def numpy_api() -> Any:
    """NumPy's table of C functions, which only ever grows (__multiarray_api.h)."""
    from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found, unused-ignore]

    return ctypes.cast(_capsule_pointer(_ARRAY_API, None), ctypes.POINTER(ctypes.c_size_t))


def may_raise(name: str) -> bool:
    """Whether a ufunc's loop may set a Python exception, as the private ones behind the distributions do."""
    return name.startswith(("_beta_", "_binom_", "_nbinom_", "_cauchy_"))


def _special(*operands: Array, what: str) -> list[Array]:
    ufunc: Any = special_ufunc(what)
    results = ufunc(*operands, order="C")
    return list(results) if ufunc.nout > 1 else [results]


@primitive("special", "native", _special)
def _(*operands: TensorType, what: str) -> list[TensorType]:
    """The ufunc of `scipy.special` that is named `what`. Operands have one shape, except that any may be a scalar."""
    found = find_loop(what, tuple(x.dtype for x in operands))
    require(found, f"no ufunc {what} for these dtypes is loaded from SciPy")
    assert found
    return [TensorType(dtype, common_shape(*operands)) for dtype in found[1]]


@functools.cache
def _parameters(capsule: object) -> list[bytes]:
    return list(_capsule_name(capsule).partition(b"(")[2].removesuffix(b")").split(b", "))


def lapack_entry(name: str, count: int) -> int | None:
    """The address of a routine of LAPACK. None unless it takes `count` pointers, and its integers are C's ints."""
    capsule = getattr(sys.modules.get("scipy.linalg.cython_lapack"), "__pyx_capi__", {}).get(name)
    if capsule is None or len(_parameters(capsule)) != count or _parameters(capsule)[-1] != b"int *":
        return None
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def _lapack(*operands: Array, what: str, written: tuple[int, ...]) -> list[Array]:
    arrays = [np.array(x, order="C", copy=True if n in written else None) for n, x in enumerate(operands)]
    routine = ctypes.CFUNCTYPE(None, *[_ADDRESS] * len(arrays))(lapack_entry(what, len(arrays)) or 0)
    routine(*(x.ctypes.data for x in arrays))
    return [arrays[position] for position in written]


@primitive("lapack", "native", _lapack)
def _(*operands: TensorType, what: str, written: tuple[int, ...]) -> list[TensorType]:
    """Calls a routine with the address of each operand. It gets copies of those in `written`, which are the results.

    Nothing checks that the sizes among the operands are those of the arrays.
    """
    require(lapack_entry(what, len(operands)), f"no routine {what} with these operands is loaded from SciPy")
    require(all(0 <= position < len(operands) for position in written), "there is no such operand to write")
    return [operands[position] for position in written]
