"""What an array tells about itself."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.primitives.complex_parts import part_dtype
from tracer.numpy_api.numbers import CONVERSIONS
from tracer.numpy_api.operands import as_axes, as_dtype, size_of, tensor
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import ATTRIBUTES, NoLowering, attribute, call, implements, mapped, method
from tracer.tracing.storage import Layer, View, may_alias, part_of
from tracer.tracing.trace import current
from tracer.tracing.values import Tensor, Traced, TracedArray, TracedNumber, TracedScalar, from_dim, new_array

ATTRIBUTES["itemsize"] = lambda x: x.dtype.itemsize
ATTRIBUTES["nbytes"] = lambda x: x.size * x.dtype.itemsize
ATTRIBUTES["real"] = lambda x: _part(x, "real") if x.dtype.kind == "c" else x
ATTRIBUTES["device"] = lambda x: "cpu"

method("conj", "conjugate")(lambda x: np.conjugate(x) if x.dtype.kind == "c" else x)
implements(np.real)(lambda val: (val if isinstance(val, Traced) else tensor(val)).real)
implements(np.imag)(lambda val: (val if isinstance(val, Traced) else tensor(val)).imag)
implements(np.shape)(lambda a: tensor(a).shape)
implements(np.ndim)(lambda a: tensor(a).ndim)
implements(np.isscalar)(lambda element: isinstance(element, Traced) and not isinstance(element, TracedArray))


def _part(z: Tensor, part: str) -> Tensor:
    if not isinstance(z, TracedArray):
        return TracedScalar(part_of(z.value, part))
    view = View(z.view_of.storage, (*z.view_of.layers, replace(Layer.whole(z.dims), part=part)))
    return TracedArray(view, z.strides_hint and tuple(2 * stride for stride in z.strides_hint), z.writeable)


@attribute("imag")
def _imag(x: Tensor) -> Any:
    if x.dtype.kind == "c":
        return _part(x, "imag")
    zeros = call(np.zeros_like, x)
    return TracedArray(zeros.view_of, zeros.strides_hint, writeable=False) if isinstance(x, TracedArray) else zeros[()]


@implements(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    x = tensor(a)
    return from_dim(dims.product(x.dims[position] for position in as_axes(axis, x.ndim)))


def _specimen(x: Any) -> Any:
    """A real object of the same type and dtype."""
    if isinstance(x, TracedArray):
        return np.zeros((1,) * x.ndim, x.dtype)
    return x.python_type() if isinstance(x, Traced) else x


def _by_types(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = mapped(_specimen, (args, kwargs))
    return function(*args, **kwargs)


for _function in (np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.iterable, np.finfo, np.iinfo):
    implements(_function)(functools.partial(_by_types, _function))


@method("item")
def _item(x: Tensor, *index: Any) -> TracedNumber:
    if index:
        key = index[0] if len(index) == 1 else index
        x = x[key] if isinstance(key, tuple) else x.reshape(-1)[key]
    sizes.require_equal(size_of(x), 1, ValueError("can only convert an array of size 1 to a Python scalar"))
    number: TracedNumber = CONVERSIONS[type(x.dtype.type().item())](x.reshape(-1)[0])
    return number


@method("tolist")
def _tolist(x: Any) -> Any:
    return [_tolist(row) for row in x] if x.ndim else _item(x)


@method("view")
def _view(x: Any, dtype: Any = None) -> Any:
    old, new = x.dtype, x.dtype if dtype is None or dtype is np.ndarray else as_dtype(dtype)
    if new == old:
        return x[...] if isinstance(x, TracedArray) else x
    b = current()
    if old.kind in "biu" and new.kind in "iu" and old.itemsize == new.itemsize:
        value, strides = b.astype(x.value, new), x.strides_hint
    elif not x.ndim or x.strides_hint != layout.in_order(x.dims) or part_dtype(old) != part_dtype(new):
        raise NoLowering(f"a view of this {old} array as {new}")
    elif old.kind == "c":
        value, strides = b.reshape(b.emit("to_pairs", x.value), (*x.dims[:-1], 2 * x.dims[-1])), ()
    else:
        sizes.require_equal(x.dims[-1] % 2, 0, ValueError("the size of the last axis must be even"))
        value, strides = b.emit("from_pairs", b.reshape(x.value, (*x.dims[:-1], x.dims[-1] // 2, 2))), ()
    if not isinstance(x, TracedArray):
        return TracedScalar(value)
    copy = new_array(value, strides)
    may_alias(copy.view_of, x.view_of, "a view with another dtype is a copy")
    return TracedArray(copy.view_of, copy.strides_hint, x.writeable)
