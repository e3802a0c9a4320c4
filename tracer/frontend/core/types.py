"""Names for what traced code hands to a lowering: a real object, or the stand-in for one.

`x.sum(axis=1)` and `x.sum(axis=n)` both reach `sum`, with an int and with a `TracedNumber`. Both are an `Integer`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, SupportsIndex, TypeAlias

import numpy as np

from tracer.frontend.core.values import Traced, TracedArray, TracedNumber
from tracer.ir.graph import Array, DType

# A Python number. To a type checker, ints and floats are `complex` too.
PythonNumber: TypeAlias = complex | TracedNumber
# What `np.asarray` takes, and `operands.tensor` turns into a `Tensor`.
ArrayLike: TypeAlias = Traced | Array | np.generic | complex | Sequence["ArrayLike"]
# A real number or a stand-in, on which a lowering does arithmetic without converting it first.
Operand: TypeAlias = Traced | float
# An axis, a size, an index or a count.
Integer: TypeAlias = SupportsIndex
# One or several, as a shape or a list of axes is given.
Integers: TypeAlias = Integer | Sequence[Integer]
# An `axis` argument that may be None, which mostly means all elements.
Axis: TypeAlias = Integer | None
Axes: TypeAlias = Integers | None
# None asks for the function's default.
DTypeLike: TypeAlias = DType | type | str | None
# A memory layout: "C", "F", "A" or "K" in either case, or None for the function's default.
Order: TypeAlias = str | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "same_value", "unsafe"]
# A switch such as `keepdims`, of which only the truth matters.
Flag: TypeAlias = bool | np.bool
# The `out` argument, which a ufunc also takes as a tuple.
Out: TypeAlias = TracedArray | tuple[TracedArray | None, ...] | None
