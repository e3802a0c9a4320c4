"""Operations that the CPU back end leaves to NumPy's native routines.

Like every primitive without an effect, they never raise. Their operands are real, and no attribute is a size.
"""

from __future__ import annotations

import numpy as np

from tracer.ir.graph import TensorType
from tracer.ir.primitives.base import primitive, require


@primitive("sort", "routine", np.sort)
def _(x: TensorType) -> TensorType:
    """Along the last axis, with NaNs last."""
    require(x.shape and x.dtype.kind != "c", "it takes a real array with an axis")
    return x
