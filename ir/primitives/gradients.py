"""What steers gradients, and the one operation that only they need."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.ir.graph import FLOAT64, DType, TensorType
from tracer.ir.primitives.base import primitive, require
from tracer.ir.primitives.elementwise import common_shape


@primitive("scale", "elementwise", lambda a, b: np.where((a == 0) | (b == 0), a.dtype.type(0), a * b))
def _(a: TensorType, b: TensorType) -> TensorType:
    """A product in which zero wins, even over NaN."""
    require(a.dtype == b.dtype and a.dtype.kind == "f", "the operands are not floats of one dtype")
    return TensorType(a.dtype, common_shape(a, b))


@primitive("stop_gradient", "mark", lambda x: x)
def _(x: TensorType) -> TensorType:
    return x


@primitive("factors", "mark", lambda *operands, **attrs: list(operands[:-1]))
def _(*operands: TensorType, kind: str, precision: DType) -> list[TensorType]:
    """Takes the factors of float64 matrices and then those matrices, and gives the factors, which now have a gradient.

    For "eigh" the matrices are symmetric, and for "svd" the factors are the thin ones. For "qr" and "lu", the second
    factor is square. For "pinv" the one factor is the pseudo-inverse.
    The code that reads the factors computes in the dtype `precision`.
    """
    require(
        len(operands) == {"eigh": 3, "svd": 4, "qr": 3, "lu": 3, "pinv": 2}.get(kind),
        "the operands do not fit the kind",
    )
    require(all(x.dtype == FLOAT64 for x in operands) and precision.kind == "f", "it takes float64")
    return list(operands[:-1])


@primitive("custom_gradient", "mark", lambda *arguments, results, lacking="": list(arguments[:results]))
def _(*arguments: Any, results: int, lacking: str = "") -> list[TensorType]:
    """Takes a function's results and then its arguments, and gives the results.

    The region never runs. It maps the cotangents of the results to those of the arguments.
    With `lacking`, it only has their types, and that text says why they cannot be had.
    """
    *operands, backward = arguments
    require([x.type for x in (*backward.inputs, *backward.outputs)] == operands, "the region does not fit the operands")
    require(results == len(backward.inputs), "the region does not take a cotangent for each result")
    return operands[:results]
