"""`scipy.fft`, on the lowerings of `np.fft`. SciPy's differs in its dtypes, its layouts and what it accepts."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import FUNCTIONS, NoLowering, StandIn, implements_by_name, leaves
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Flag, Integer, Operand
from tracer.frontend.core.values import TracedArray, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of
from tracer.frontend.numpy.basics.operands import array, as_sequence, inexact
from tracer.frontend.numpy.basics.routines import is_exported, run_routine
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.objects.proxies import LibraryFunction
from tracer.ir import dims

_MODULE = "scipy.fft"
_FEWEST_FOR_SCIPY = 4096


def _stand_in(real: object, path: Path) -> LibraryFunction:
    """SciPy's transforms are objects that dispatch to a back end, but are traced as the functions that they seem."""
    if getattr(sys.modules.get(_MODULE), getattr(real, "__name__", ""), None) is not real:
        raise NoLowering
    current().guards.require(path, "is", real, f"{path.label} is the same function")
    return LibraryFunction(real, path)


STAND_IN_MAKERS["uarray"] = _stand_in


def _has_own_backend() -> bool:
    """Whether SciPy computes transforms itself, and no other back end has been set or registered."""
    try:
        registered, local, _ = sys.modules["scipy._lib._uarray"].get_state()._pickle()
        (backend, *_), others, _ = registered["numpy.scipy.fft"]
        return backend.__name__ == "_ScipyBackend" and not others and not any(local.get("numpy.scipy.fft", ()))
    except (AttributeError, KeyError, ValueError):
        return False


def _signal(name: str, x: ArrayLike, overwrites: Flag, workers: Integer | None) -> TracedArray:
    is_own, signal = _has_own_backend(), inexact(x)
    current().guards.require(Call(_has_own_backend), "is", is_own, "scipy.fft has the same back end")
    if not is_own:
        raise NoLowering("another back end")
    if workers is not None and not (type(workers) is int and (workers > 0 or workers == -1)):
        raise NoLowering("this number of workers")
    if overwrites and signal.dtype.kind == "c" and name.removeprefix("i").startswith("fft"):
        raise NoLowering("overwrite_x")
    return array(signal, np.promote_types(signal.dtype, np.float32))


def _along_one(
    name: str,
    function: Callable[..., Any],
    /,
    x: ArrayLike,
    n: Integer | None = None,
    axis: Integer = -1,
    norm: str | None = None,
    overwrite_x: Flag = False,
    workers: Integer | None = None,
) -> TracedArray:
    signal = _signal(name, x, overwrite_x, workers)
    lowered = FUNCTIONS[getattr(np.fft, name)](signal, n, axis, norm)
    return _at_best_speed(
        function, signal, lowered, [_length(name, signal, lowered, axis, n)], n=n, axis=axis, norm=norm
    )


def _length(name: str, signal: TracedArray, lowered: TracedArray, axis: Integer, given: Integer | None) -> Any:
    """The number of points of the transform along an axis."""
    if given is not None and (isinstance(given, StandIn) or given != -1):
        return given
    return (signal if name.startswith(("rfft", "ihfft")) else lowered).shape[axis]


def _at_best_speed(
    function: Callable[..., Any], signal: TracedArray, lowered: TracedArray, lengths: list[Any], **options: object
) -> TracedArray:
    """Kernels leave a length with a large prime factor to NumPy, whose routine is slower than SciPy's on much data."""
    if dims.symbols(*signal.dims, *lowered.dims) or any(isinstance(x, StandIn) for x in leaves(options)):
        return new_array(lowered.value)
    # A length divides a high power of the product of the small primes only if it has no other factor.
    is_smooth = all(pow(2 * 3 * 5 * 7 * 11 * 13, 64, int(length)) == 0 for length in lengths)
    if is_smooth or signal.size < _FEWEST_FOR_SCIPY or is_exported():
        return new_array(lowered.value)
    bound = functools.partial(function, **options)
    (value,) = run_routine(function.__name__, bound, [signal], (lowered.dtype, lowered.dims))
    return new_array(with_gradient_of(new_array(value), lowered).value)


def _along_several(name: str, usual_axes: Axes) -> Callable[..., TracedArray]:
    def transform(
        function: Callable[..., Any],
        /,
        x: ArrayLike,
        s: Axes = None,
        axes: Axes = usual_axes,
        norm: str | None = None,
        overwrite_x: Flag = False,
        workers: Integer | None = None,
    ) -> TracedArray:
        signal, lengths = _signal(name, x, overwrite_x, workers), None if s is None else as_sequence(s)
        last = range(-(signal.ndim if lengths is None else len(lengths)), 0)
        chosen = [as_axis(axis, signal.ndim) for axis in as_sequence(last if axes is None else axes)]
        if not chosen or len(set(chosen)) < len(chosen) or any(length is None for length in lengths or ()):
            raise NoLowering("these axes or lengths")
        lowered = FUNCTIONS[getattr(np.fft, name)](signal, lengths, chosen, norm)
        used = [_length(name, signal, lowered, *pair) for pair in zip(chosen, lengths or [None] * len(chosen))]
        return _at_best_speed(function, signal, lowered, used, s=lengths, axes=chosen, norm=norm)

    return transform


def _shift(function: Callable[..., Any], /, x: ArrayLike, axes: Axes = None) -> Any:
    return FUNCTIONS[getattr(np.fft, function.__name__)](x, axes)


def _frequencies(function: Callable[..., Any], /, n: Integer, d: Operand = 1.0) -> Any:
    return FUNCTIONS[getattr(np.fft, function.__name__)](n, d)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements_by_name(_MODULE, _name)(functools.partial(_along_one, _name))
for _name in ("fft", "ifft", "rfft", "irfft"):
    implements_by_name(_MODULE, f"{_name}n")(_along_several(f"{_name}n", None))
    implements_by_name(_MODULE, f"{_name}2")(_along_several(f"{_name}n", (-2, -1)))
for _name in ("fftshift", "ifftshift"):
    implements_by_name(_MODULE, _name)(_shift)
for _name in ("fftfreq", "rfftfreq"):
    implements_by_name(_MODULE, _name)(_frequencies)
