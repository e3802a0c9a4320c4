"""What an array tells about itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.numpy_api.numbers import CONVERSIONS
from tracer.numpy_api.operands import as_axis, size_of, tensor
from tracer.numpy_api.ufuncs import filled_like, weak_type
from tracer.tracing import sizes
from tracer.tracing.dispatch import ATTRIBUTES, NoLowering, implements, method
from tracer.tracing.values import Tensor, Traced, TracedArray, TracedNumber

ATTRIBUTES["itemsize"] = lambda x: x.dtype.itemsize
ATTRIBUTES["nbytes"] = lambda x: x.size * x.dtype.itemsize
ATTRIBUTES["real"] = lambda x: x
ATTRIBUTES["imag"] = lambda x: filled_like(x, 0)
ATTRIBUTES["device"] = lambda x: "cpu"

implements(np.shape)(lambda a: tensor(a).shape)
implements(np.ndim)(lambda a: tensor(a).ndim)
implements(np.isscalar)(lambda element: isinstance(element, Traced) and not isinstance(element, TracedArray))


@implements(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    x = tensor(a)
    return x.size if axis is None else x.shape[as_axis(axis, x.ndim)]


@implements(np.result_type)
def _result_type(*operands: Any) -> Any:
    return np.result_type(*((weak_type(x) or tensor(x).dtype.type)() if isinstance(x, Traced) else x for x in operands))


@method("item")
def _item(x: Tensor, *index: Any) -> TracedNumber:
    if index:
        x = x.reshape(-1)[index[0]] if len(index) == 1 and not isinstance(index[0], tuple) else x[index]
    sizes.require_equal(size_of(x), 1, ValueError("can only convert an array of size 1 to a Python scalar"))
    if x.dtype.kind not in "biuf":
        raise NoLowering(f"the dtype {x.dtype}")
    number: TracedNumber = CONVERSIONS[type(x.dtype.type().item())](x.reshape(-1)[0])
    return number


@method("tolist")
def _tolist(x: Any) -> Any:
    return [_tolist(row) for row in x] if x.ndim else _item(x)


@method("view")
def _view(x: Any) -> Any:
    return x[...] if isinstance(x, TracedArray) else x
