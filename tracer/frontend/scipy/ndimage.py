"""The filters of `scipy.ndimage` on which its others are built, as sums over shifted views of an extended array.

They compute in float64 and add in SciPy's order, since a result may be truncated to an integer.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements_by_name
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import emit
from tracer.frontend.core.types import ArrayLike, Integer
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of
from tracer.frontend.numpy.basics.operands import array, as_dtype, matching, require, size_of, tensor
from tracer.frontend.numpy.basics.outputs import require_apart
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.frontend.numpy.basics.ufuncs import patched, select
from tracer.frontend.python.prelude import traced
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64, DType

_lowers = functools.partial(implements_by_name, "scipy.ndimage")
_EPSILON, _MOST_WEIGHTS = float(np.finfo(FLOAT64).eps), 101
# For each mode, the position inside a line of `n` elements whose value one outside it takes.
_SOURCES: dict[str, Callable[[Any, Any], Any]] = {
    "nearest": lambda i, n: np.clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: np.minimum(i % (2 * n), (-1 - i) % (2 * n)),
    "mirror": lambda i, n: np.minimum(i % np.maximum(2 * n - 2, 1), -i % np.maximum(2 * n - 2, 1)),
}
_SOURCES["grid-mirror"] = _SOURCES["reflect"]


def _image(given: ArrayLike) -> TracedArray:
    x = array(given)
    if x.dtype.kind == "c" or x.dtype == np.float16 or not x.ndim or 0 in x.dims:
        raise NoLowering("this dtype or shape")
    sizes.require_at_least(size_of(x), 1, Deoptimize("the input of a filter is empty"))
    return x


def _result_type(x: TracedArray, output: Any, is_exact: bool = False) -> DType:
    """The dtype of the result. Unless its values are those of `x`, C's casts to it must agree with NumPy's."""
    if not (output is None or isinstance(output, TracedArray | type | np.dtype)):
        raise NoLowering("this `output`")
    dtype = as_dtype(x.dtype if output is None else output.dtype if isinstance(output, TracedArray) else output)
    is_doubtful = dtype in (np.bool, np.uint32, np.uint64) and not (is_exact and dtype == x.dtype)
    if is_doubtful or dtype.kind == "c" or dtype == np.float16:
        raise NoLowering(f"an output of {dtype}")
    if output is not x:
        require_apart(output, x)
    return dtype


def _delivered(value: Any, dtype: DType, output: object) -> TracedArray:
    cast = tensor(value, dtype).value
    if not isinstance(output, TracedArray):
        return new_array(cast)
    output.assign(matching(cast, output.dims, RuntimeError("output shape not correct")))
    return output


def _extended(x: TracedArray, axis: int, size: int, origin: Integer, mode: str, cval: ArrayLike) -> TracedArray:
    """`x` with the elements before and after it that a window of `size` reaches."""
    before, n = size // 2 + operator.index(origin), x.dims[axis]
    if not 0 <= before < size:
        raise ValueError("invalid origin")
    if not isinstance(mode, str) or mode not in (*_SOURCES, "constant") or tensor(cval).dtype.kind == "c":
        raise NoLowering("this mode")

    def border(start: Dim, count: int) -> TracedArray:
        if mode == "constant":
            return new_array(spread(tensor(cval, x.dtype).value, (*x.dims[:axis], count, *x.dims[axis + 1 :])))
        sources = _SOURCES[mode](positions(count) + from_dim(start), from_dim(n))
        return new_array(emit("gather", x.value, sources.value, axis=axis))

    return array(np.concatenate([border(-before, before), x, border(n, size - 1 - before)], axis))


def _weights(given: ArrayLike, rank: int) -> tuple[Any, list[int]]:
    weights = array(given)
    if weights.dtype.kind == "c" or weights.ndim != rank:
        raise NoLowering("these weights")
    shape = [sizes.fixed(size) for size in weights.dims]
    if not 0 < math.prod(shape) <= _MOST_WEIGHTS:
        raise NoLowering("this number of weights")
    return array(weights, FLOAT64), shape


def _in_pairs(views: Sequence[Any], weights: Any, join: Callable[[Any, Any], Any]) -> Any:
    middle = len(views) // 2
    return sum((join(views[n], views[-1 - n]) * weights[n] for n in range(middle)), views[middle] * weights[middle])


def _one_by_one(views: Sequence[Any], weights: Any) -> Any:
    return sum((view * weights[n] for n, view in enumerate(views[:-1])), views[-1] * weights[len(views) - 1])


def _mirrors(weights: Any, size: int, sign: int) -> Any:
    half = size // 2
    return size % 2 == 1 and ~(abs(weights[half + 1 :] - sign * weights[:half][::-1]) > _EPSILON).any()


@traced
def _weighted_sum(views: Sequence[Any], weights: Any) -> Any:
    if _mirrors(weights, len(views), 1):
        return _in_pairs(views, weights, operator.add)
    if _mirrors(weights, len(views), -1):
        return _in_pairs(views, weights, operator.sub)
    return _one_by_one(views, weights)


@_lowers("correlate1d")
def _correlate1d(
    _: object,
    /,
    input: ArrayLike,
    weights: ArrayLike,
    axis: Integer = -1,
    output: object = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: Integer = 0,
) -> TracedArray:
    x, (taps, (size,)) = _image(input), _weights(weights, 1)
    along, dtype = as_axis(axis, x.ndim), _result_type(x, output)
    line = _extended(array(x, FLOAT64), along, size, origin, mode, cval)
    views = tuple(narrowed(line, along, start, 1, x.dims[along]) for start in range(size))
    # Added in pairs, half of the weights would have no gradient.
    return _delivered(with_gradient_of(_weighted_sum(views, taps), _one_by_one(views, taps)), dtype, output)


@_lowers("correlate")
@_lowers("convolve")
def _correlate(
    function: Callable[..., Any],
    /,
    input: ArrayLike,
    weights: ArrayLike,
    output: object = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: None = None,
) -> TracedArray:
    x = _image(input)
    (taps, shape), dtype = _weights(weights, x.ndim), _result_type(x, output)
    origins = [*map(operator.index, origin if isinstance(origin, list | tuple) else [origin] * x.ndim)]
    if axes is not None or len(origins) != x.ndim:
        raise NoLowering("`axes` or these origins")
    if function.__name__ == "convolve":
        taps, origins = np.flip(taps), [-shift - (size + 1) % 2 for shift, size in zip(origins, shape)]
    whole = array(x, FLOAT64)
    for axis, (size, shift) in enumerate(zip(shape, origins)):
        sizes.require_at_least(2 * x.dims[axis], size, Deoptimize("a filter is far larger than its input"))
        whole = _extended(whole, axis, size, shift, mode, cval)
    total: Any = 0.0
    for place in itertools.product(*map(range, shape)):
        view = whole
        for axis, start in enumerate(place):
            view = narrowed(view, axis, start, 1, x.dims[axis])
        # A weight of about zero is skipped, so a NaN under it does not show.
        total = patched(~(abs(taps[place]) > _EPSILON), total, total + view * taps[place])
    return _delivered(total, dtype, output)


def _running_mean(line: TracedArray, axis: int, size: int) -> Any:
    count = line.dims[axis] - size
    changes = narrowed(line, axis, size, 1, count) - narrowed(line, axis, 0, 1, count)
    totals = array(np.cumsum(np.concatenate([narrowed(line, axis, 0, 1, size), changes], axis), axis))
    return (narrowed(totals, axis, size - 1, 1, count + 1) + 0.0) / size


def _running_extreme(beats: Callable[[Any, Any], Any], line: TracedArray, axis: int, size: int) -> Any:
    """Each pass doubles the window. Of equal elements the last wins, as in SciPy."""
    if line.dtype.kind == "f":
        require(line == line, Deoptimize("what a minimum or maximum filter makes of a NaN depends on its algorithm"))
    covered = 1
    while covered < size:
        step = min(covered, size - covered)
        count = dims.maximum(line.dims[axis] - step, 0)
        earlier, later = (narrowed(line, axis, start, 1, count) for start in (0, step))
        line, covered = array(select(beats(earlier, later), earlier, later)), covered + step
    return line


def _window_filter(reduce: Callable[[TracedArray, int, int], Any]) -> Callable[..., TracedArray]:
    def lowering(
        _: object,
        /,
        input: ArrayLike,
        size: Integer,
        axis: Integer = -1,
        output: object = None,
        mode: str = "reflect",
        cval: ArrayLike = 0.0,
        origin: Integer = 0,
    ) -> TracedArray:
        x, width = _image(input), operator.index(size)
        if width < 1:
            raise RuntimeError("incorrect filter size")
        # An extreme is one of the elements, so it needs no float64 unless that would round it.
        is_exact = reduce is not _running_mean and x.dtype.itemsize < 8
        is_exact = is_exact and (mode != "constant" or (isinstance(cval, int | float) and cval in (0, 1)))
        along, dtype = as_axis(axis, x.ndim), _result_type(x, output, is_exact)
        line = _extended(x if is_exact and dtype == x.dtype else array(x, FLOAT64), along, width, origin, mode, cval)
        return _delivered(reduce(line, along, width), dtype, output)

    return lowering


_lowers("uniform_filter1d")(_window_filter(_running_mean))
_lowers("minimum_filter1d")(_window_filter(functools.partial(_running_extreme, operator.lt)))
_lowers("maximum_filter1d")(_window_filter(functools.partial(_running_extreme, operator.gt)))
