"""Operations that combine elements along axes. Results keep the operand's dtype, and integers wrap."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.ir.graph import BOOL, INT64, Array, DType, TensorType
from tracer.ir.primitives.base import primitive, require


def identity(op: str, dtype: DType) -> Any:
    """What a reduction gives for no elements. `max` and `min` of booleans are `any` and `all`."""
    if op in ("sum", "prod"):
        return dtype.type(op == "prod")
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max)
    return np.bool(op == "min") if dtype == BOOL else dtype.type(-np.inf if op == "max" else np.inf)


def combiner(op: str, dtype: DType) -> str:
    """The elementwise primitive that a reduction or a scan repeats."""
    if dtype == BOOL:
        return {"max": "bitwise_or", "min": "bitwise_and"}[op]
    return {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}[op.removeprefix("cum")]


def _reduced(x: TensorType, axes: tuple[int, ...]) -> TensorType:
    require(axes and list(axes) == sorted(set(axes) & set(range(len(x.shape)))), f"{axes} are not ascending axes")
    return TensorType(x.dtype, tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes))


def _require_real(op: str, x: TensorType) -> None:
    if x.dtype.kind == "c":
        require(op in ("sum", "cumsum"), f"it is not defined for {x.dtype}")


def _declare_reduction(op: str, ufunc: np.ufunc) -> None:
    def evaluate(x: Array, axes: tuple[int, ...]) -> Any:
        return ufunc.reduce(x, axes, dtype=x.dtype, initial=identity(op, x.dtype))

    @primitive(op, "reduction", evaluate)
    def _(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
        require(x.dtype != BOOL or op in ("max", "min"), "it is not defined for bool")
        _require_real(op, x)
        return _reduced(x, axes)


def _declare_search(op: str) -> None:
    @primitive(op, "search", getattr(np, op))
    def _(x: TensorType, *, axis: int) -> TensorType:
        """The first NaN, or else the first extreme."""
        _require_real(op, x)
        shape = _reduced(x, (axis,)).shape
        require(x.shape[axis] != 0, "the axis is empty")
        return TensorType(INT64, shape)


def _declare_scan(op: str, ufunc: np.ufunc) -> None:
    @primitive(op, "scan", lambda x, axis: ufunc.accumulate(x, axis, dtype=x.dtype))
    def _(x: TensorType, *, axis: int) -> TensorType:
        require(x.dtype != BOOL, "it is not defined for bool")
        _require_real(op, x)
        _reduced(x, (axis,))
        return x


_declare_reduction("sum", np.add)
_declare_reduction("prod", np.multiply)
_declare_reduction("max", np.maximum)
_declare_reduction("min", np.minimum)
_declare_search("argmax")
_declare_search("argmin")
_declare_scan("cumsum", np.add)
_declare_scan("cumprod", np.multiply)


@primitive("matmul", "contraction", np.matmul)
def _(a: TensorType, b: TensorType) -> TensorType:
    """Matrices, or stacks of them with the same leading sizes."""
    require(a.dtype == b.dtype != BOOL, "the operands are not numbers of one dtype")
    require(len(a.shape) == len(b.shape) >= 2 and a.shape[:-2] == b.shape[:-2], "the operands do not stack alike")
    require(a.shape[-1] == b.shape[-2], "the inner sizes differ")
    return TensorType(a.dtype, (*a.shape[:-1], b.shape[-1]))
