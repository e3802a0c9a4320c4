"""bfloat16 and the 8-bit floats of `ml_dtypes`. They can be moved and widened, but nothing is computed in them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import NoLowering, leaves, mapped
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import Tensor, TracedArray, Wrapper, new_array, result
from tracer.frontend.dtypes.encoded import Encoded, converted, encoding
from tracer.frontend.dtypes.wrapping import UFUNCS, again, functions, specimen
from tracer.frontend.numpy.basics.operands import gathered, like, tensor
from tracer.frontend.numpy.basics.routines import is_exported
from tracer.frontend.numpy.basics.ufuncs import weak_type
from tracer.ir.graph import BOOL, FLOAT64, INT64, Array, DType

# These cast their array arguments to one common dtype before they do anything else.
_PROMOTING = {*functions("dot .dot inner vdot tensordot einsum")}


class SmallFloat(Encoded):
    @staticmethod
    def word_(dtype: DType) -> DType | None:
        is_float = dtype.type.__module__ == "ml_dtypes" and dtype.name.startswith(("bfloat16", "float8"))
        return np.dtype(f"u{dtype.itemsize}") if is_float else None

    def to_(self, dtype: DType) -> Tensor:
        """bfloat16 is half of a float32. The others, and all in a file, are looked up in a table."""
        if encoding(dtype) or dtype.kind not in "fb":
            raise NoLowering(f"a conversion to {dtype}")
        if self.dtype.name == "bfloat16" and dtype in (np.float32, FLOAT64) and not is_exported():
            words = tensor(tensor(self.plain_, np.dtype(np.uint32)) << 16)
            values = tensor(result(current().emit("from_bits", words.value)), dtype)
        else:
            key = self.dtype, dtype
            table = current().recall_at_top(key, lambda: tensor(_all_values(*key)).value)
            values = gathered(new_array(table), tensor(self.plain_, INT64))
        return new_array(values.value, like(self.plain_)) if isinstance(values, TracedArray) else values

    def truth_(self) -> Tensor:
        return self.to_(BOOL)

    def lower_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        if function is float or function is np.ndarray.item:
            return again(function, converted(self, FLOAT64), *args[1:], **kwargs)
        if isinstance(function, type) and issubclass(function, np.floating) and len(args) == 1 and not kwargs:
            return again(function, converted(self, np.dtype(function)))
        ufunc = UFUNCS.get(function, function)
        if not isinstance(ufunc, np.ufunc) and function not in _PROMOTING:
            return super().lower_(function, args, kwargs)
        given = [x for x in args if not isinstance(x, str)]
        is_plain = all(isinstance(x, Tensor | SmallFloat | np.number) or weak_type(x) for x in given)
        if function is np.tensordot or not is_plain:
            given, is_plain = given[:2], function is np.tensordot and all(hasattr(x, "dtype") for x in given[:2])
        if not is_plain or "dtype" in kwargs or any(isinstance(x, Wrapper) for x in leaves(kwargs)):
            raise NoLowering
        loop = _loop(ufunc, given) if isinstance(ufunc, np.ufunc) else [np.result_type(*map(specimen, given))]
        if any(map(encoding, loop)) or loop[0].kind != "f" or (isinstance(ufunc, np.ufunc) and len(args) != ufunc.nin):
            raise NoLowering(f"arithmetic in {loop[0]}")
        args = mapped(lambda x: converted(x, loop[0]) if isinstance(x, SmallFloat) else x, args)
        return again(ufunc, *args, **kwargs)


def _loop(ufunc: np.ufunc, operands: list[Any]) -> list[DType]:
    """The dtypes in which NumPy computes `ufunc`. Widening is exact, so a comparison can be made in float64."""
    given = [weak_type(x) or x.dtype for x in operands[: ufunc.nin]]
    loop = list(ufunc.resolve_dtypes((*given, *[None] * ufunc.nout)))
    is_exact = loop[-1] == BOOL and all(isinstance(x, SmallFloat) and x.dtype == loop[0] for x in operands)
    return [np.dtype(np.float32)] if is_exact else loop


@functools.cache
def _all_values(small: DType, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.arange(256**small.itemsize, dtype=f"u{small.itemsize}").view(small).astype(dtype)
