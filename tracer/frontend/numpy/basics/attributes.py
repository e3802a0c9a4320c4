"""Attributes of arrays such as `real` and `nbytes`, `item`, and the functions that ask about shapes and dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import (
    ATTRIBUTES,
    NoLowering,
    attribute,
    call,
    converting,
    implements,
    mapped,
    method,
)
from tracer.frontend.core.layers import Layer, part_of
from tracer.frontend.core.storage import View
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Integers
from tracer.frontend.core.values import Tensor, Traced, TracedArray, TracedNumber, TracedScalar, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axes
from tracer.frontend.numpy.basics.numbers import CONVERSIONS
from tracer.frontend.numpy.basics.operands import is_integer, size_of, tensor
from tracer.frontend.numpy.basics.outputs import c_or_fortran
from tracer.ir import dims

ATTRIBUTES["itemsize"] = lambda x: x.dtype.itemsize
ATTRIBUTES["nbytes"] = lambda x: x.size * x.dtype.itemsize
ATTRIBUTES["real"] = lambda x: _part(x, "real") if x.dtype.kind == "c" else x
ATTRIBUTES["device"] = lambda x: "cpu"

method("conj", "conjugate")(lambda x: np.conjugate(x) if x.dtype.kind == "c" else x)
implements(np.real)(lambda val: (val if isinstance(val, Traced) else tensor(val)).real)
implements(np.imag)(lambda val: (val if isinstance(val, Traced) else tensor(val)).imag)
implements(np.shape)(lambda a: tensor(a).shape)
implements(np.ndim)(lambda a: tensor(a).ndim)


def _part(z: Tensor, part: str) -> Tensor:
    """`z.real` or `z.imag`. For an array it is a view, so a write to it changes `z`."""
    if not isinstance(z, TracedArray):
        return TracedScalar(part_of(current(), z.value, part))
    view = View(z.view_of.storage, (*z.view_of.layers, replace(Layer.whole(z.dims), part=part)))
    return TracedArray(view, z.strides_hint and tuple(2 * stride for stride in z.strides_hint), z.writeable)


@attribute("imag")
def _imag(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return _part(x, "imag")
    zeros = new_array(call(np.zeros_like, x).value, c_or_fortran(x))
    return TracedArray(zeros.view_of, zeros.strides_hint, writeable=False) if isinstance(x, TracedArray) else zeros[()]


@implements(np.iscomplex)
def _iscomplex(x: ArrayLike) -> Any:
    z = tensor(x)
    return z.imag != 0 if z.dtype.kind == "c" else call(np.zeros, z.shape, bool)[()]


@implements(np.isreal)
def _isreal(x: ArrayLike) -> Any:
    if isinstance(x, TracedNumber):
        return x.imag == 0 if x.kind is complex else True
    return tensor(x).imag == 0


@implements(np.size)
def _size(a: ArrayLike, axis: Axes = None) -> Any:
    x = tensor(a)
    if isinstance(axis, list | tuple):
        np.size(0, ())  # Older NumPy takes only one axis, and says so.
    return from_dim(dims.product(x.dims[position] for position in as_axes(axis, x.ndim)))


def _specimen(x: object) -> Any:
    """A real object with the type and dtype of a stand-in, for functions that look at nothing else."""
    if isinstance(x, TracedArray):
        return np.zeros((1,) * x.ndim, x.dtype)
    return x.python_type() if isinstance(x, Traced) else x


def _by_types(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Calls NumPy's own `function` now, since its answer depends only on the types of its arguments."""
    args, kwargs = mapped(_specimen, (args, kwargs))
    return function(*args, **kwargs)


for _function in (
    np.result_type,
    np.can_cast,
    np.iscomplexobj,
    np.isrealobj,
    np.iterable,
    np.common_type,
    np.finfo,
    np.iinfo,
):
    implements(_function)(functools.partial(_by_types, _function))


@method("item")
@converting
def _item(x: Tensor, *index: Integers) -> TracedNumber:
    if index:
        key = index[0] if len(index) == 1 else index
        places = key if isinstance(key, tuple) else (key,)
        if not all(map(is_integer, places)):
            raise NoLowering("these indices")
        x = x.reshape(-1)[places] if len(places) == 1 else x[places]
    sizes.require_equal(size_of(x), 1, ValueError("can only convert an array of size 1 to a Python scalar"))
    number: TracedNumber = CONVERSIONS[type(x.dtype.type().item())](x.reshape(-1)[0])
    return number
