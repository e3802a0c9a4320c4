"""NumPy's functions that loop over a user's function or branch on values, and so need regions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.branches import branch
from tracer.frontend.control.iterables import TracedRange
from tracer.frontend.control.loops import for_loop
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, decided, implements, mapped
from tracer.frontend.core.ownership import is_library_function
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Callee, current
from tracer.frontend.core.types import ArrayLike, DTypeLike, Integer, Integers
from tracer.frontend.core.values import Tensor, TracedArray, from_dim
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.operands import array, as_dim, as_dtype, as_sequence, tensor
from tracer.frontend.numpy.basics.shapes import moveaxis
from tracer.frontend.objects.proxies import Foreign, read_attribute
from tracer.frontend.recording.recording import recording
from tracer.ir import dims
from tracer.ir.dims import Shape
from tracer.ir.graph import BOOL, DType


def _stand_in_for(function: Callee) -> Any:
    """The stand-in for a library's function or class, which dispatch has replaced with the real one."""
    trace = recording()
    is_real = type(function) is type or is_library_function(function)
    return trace.admit_fixed(function, getattr(function, "__name__", "function")) if is_real else function


def _returned(function: Callee, /, *args: object, **kwargs: object) -> Any:
    """Calls a function that the user passed to NumPy, and gives its result as a lowering should see it."""
    return mapped(current().plain, _stand_in_for(function)(*args, **kwargs))


def _index(position: Integer, shape: Shape) -> tuple[Any, ...]:
    steps = dims.dense_strides(shape)
    return tuple(from_dim(as_dim(position) // step % length) for step, length in zip(steps, shape))


@implements(np.apply_along_axis, always=True)
def _apply_along_axis(func1d: Callee, axis: Integer, arr: ArrayLike, *args: object, **kwargs: object) -> Any:
    position = as_axis(axis, array(arr).ndim)
    rows = moveaxis(arr, position, -1)
    outer, count = rows.dims[:-1], dims.product(rows.dims[:-1])
    sizes.require_at_least(count, 1, ValueError("Cannot apply_along_axis when any iteration dimensions are 0"))

    def of_row(number: Integer) -> Any:
        return _returned(func1d, rows[(*_index(number, outer), ...)], *args, **kwargs)

    def with_first(returned: object) -> Any:
        first = array(returned)
        results = call(np.zeros, (from_dim(count), *first.shape), first.dtype)
        results[0] = first

        def step(number: Integer) -> None:
            results[number] = decided(array, of_row(number))

        for_loop(TracedRange(1, from_dim(count)), step, None)
        inner = range(len(outer), len(outer) + first.ndim)
        stacked = results.reshape((*rows.shape[:-1], *first.shape))
        return moveaxis(stacked, list(inner), list(range(position, position + first.ndim)))

    return decided(with_first, of_row(0))


@implements(np.apply_over_axes, always=True)
def _apply_over_axes(func: Callee, a: Tensor, axes: Integers) -> Any:
    x, rank = array(a), a.ndim
    for given in as_sequence(axes):
        axis = given + rank if given < 0 else given
        reduced = _returned(func, x, axis)
        x = reduced if reduced.ndim == rank else call(np.expand_dims, reduced, axis)
        if x.ndim != rank:
            raise ValueError("function is not returning an array of the correct shape")
    return x


@implements(np.piecewise, always=True)
def _piecewise(x: ArrayLike, condlist: ArrayLike, funclist: Iterable[object], *args: object, **kw: object) -> Any:
    points, given, pieces = array(x), array(condlist, BOOL), list(funclist)
    if given.ndim:
        sizes.require_at_least(given.dims[0], 1, IndexError("piecewise needs a condition"))
    is_single = not given.ndim or (points.ndim and given.ndim == 1)
    conditions = [given] if is_single else list(given)
    if len(conditions) == len(pieces) - 1:
        conditions.append(~functools.reduce(np.logical_or, conditions))
    if len(conditions) != len(pieces):
        raise ValueError("piecewise takes a function for each condition, and at most one more")
    values = call(np.zeros_like, points)

    def fill(condition: TracedArray, piece: Callee) -> None:
        values[condition] = _returned(piece, points[condition], *args, **kw)

    for condition, piece in zip(conditions, pieces):
        if callable(piece):
            branch(condition.any(), functools.partial(fill, condition, piece), None)
        else:
            values[condition] = piece
    return values


def _elementwise(function: Callee, dtypes: Sequence[DType] | None, /, *args: object, **kwargs: object) -> Any:
    if not args and not kwargs:
        return _returned(function)
    operands = [array(x) for x in (*args, *kwargs.values())]
    spread = call(np.broadcast_arrays, *operands)
    flat, shape = [x.reshape(-1) for x in spread], spread[0].shape

    def apply(elements: list[Any]) -> Any:
        return _returned(function, *elements[: len(args)], **dict(zip(kwargs, elements[len(args) :])))

    def with_dtypes(dtypes: Sequence[DType]) -> Any:
        results = [call(np.zeros, flat[0].size, dtype) for dtype in dtypes]

        def step(number: Integer) -> None:
            returned = apply([x[number].item() for x in flat])
            for target, value in zip(results, returned if len(results) > 1 else [returned], strict=True):
                target[number] = value

        for_loop(TracedRange(flat[0].size), step, None)
        shaped = tuple(target.reshape(shape) for target in results)
        return shaped if len(shaped) > 1 else shaped[0]

    def with_first(first: object) -> Any:
        return with_dtypes([tensor(x).dtype for x in (first if isinstance(first, tuple) else [first])])

    if dtypes is not None:
        return with_dtypes(dtypes)
    error = ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    sizes.require_at_least(flat[0].dims[0], 1, error)
    # As in NumPy, an extra call on the first elements decides the dtypes.
    return decided(with_first, apply([x[0] for x in flat]))


@implements(np.vectorize, always=True)
def _vectorize(pyfunc: Callee, otypes: Iterable[DTypeLike] | None = None, doc: str | None = None) -> Callable[..., Any]:
    dtypes = None if otypes is None else [as_dtype(code) for code in otypes]

    def vectorized(*args: object, **kwargs: object) -> Any:
        args, kwargs = mapped(current().plain, (args, kwargs))
        try:
            return decided(functools.partial(_elementwise, pyfunc, dtypes), *args, **kwargs)
        except NoLowering as gap:
            refuse(f"a vectorized function has no compiled form for {gap}")

    return vectorized


def call_vectorized(outside: Foreign, /, *args: object, **kwargs: object) -> Any:
    """Calls an `np.vectorize` object that was made outside the trace."""
    pyfunc, otypes, signature, cache, excluded = (
        read_attribute(outside.real_, outside.path_, name)
        for name in ("pyfunc", "otypes", "signature", "cache", "excluded")
    )
    if signature is not None or cache or excluded:
        refuse("np.vectorize with `signature`, `cache` or `excluded` cannot be traced")
    return _vectorize(pyfunc, mapped(current().plain, otypes))(*args, **kwargs)


@implements(np.real_if_close)
def _real_if_close(a: ArrayLike, tol: float = 100) -> Any:
    z = array(a)
    if z.dtype.kind != "c":
        return z
    limit = np.finfo(z.dtype).eps * tol if tol > 1 else tol
    return branch((abs(z.imag) < limit).all(), lambda: z.real, lambda: z)


def _is_negative(x: TracedArray) -> Any:
    return x < 0


def _is_beyond_one(x: TracedArray) -> Any:
    return abs(x) > 1


def _extended_to_complex(function: Callable[[Any], Any], is_outside: Callable[[Any], Any], x: ArrayLike) -> Any:
    """A function of `np.emath`, which turns complex if any argument is outside its real domain."""
    given = array(x)
    if given.dtype.kind == "c":
        return function(given)
    is_narrow = given.dtype == np.float32 or (given.dtype.kind in "iu" and given.dtype.itemsize <= 2)
    dtype = np.complex64 if is_narrow else np.complex128
    return branch(is_outside(given).any(), lambda: function(array(given, dtype)), lambda: function(given))


for _name in ("sqrt", "log", "log2", "log10", "arccos", "arcsin", "arctanh"):
    _test = _is_beyond_one if _name.startswith("arc") else _is_negative
    implements(getattr(np.emath, _name))(functools.partial(_extended_to_complex, getattr(np, _name), _test))


@implements(np.emath.logn)
def _logn(n: ArrayLike, x: ArrayLike) -> Any:
    return call(np.divide, *(_extended_to_complex(np.log, _is_negative, operand) for operand in (x, n)))


@implements(np.emath.power)
def _power(x: ArrayLike, p: ArrayLike) -> Any:
    exponent = array(p)
    if exponent.dtype.kind == "i":
        given = exponent
        exponent = branch((given < 0).any(), lambda: given * 1.0, lambda: given)
    return _extended_to_complex(lambda base: call(np.power, base, exponent), _is_negative, x)
