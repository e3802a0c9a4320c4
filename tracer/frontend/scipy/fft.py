"""`scipy.fft`, on the lowerings of `np.fft`. SciPy's differs in its dtypes, its layouts and what it accepts."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import FUNCTIONS, NoLowering, implements_by_name
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Flag, Integer, Operand
from tracer.frontend.core.values import TracedArray, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.operands import array, as_dim, as_sequence, inexact
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.objects.proxies import LibraryFunction

_MODULE = "scipy.fft"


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
    _: object,
    /,
    x: ArrayLike,
    n: Integer | None = None,
    axis: Integer = -1,
    norm: str | None = None,
    overwrite_x: Flag = False,
    workers: Integer | None = None,
) -> TracedArray:
    signal = _signal(name, x, overwrite_x, workers)
    transform = _of_reals if name == "fft" and signal.dtype.kind == "f" else FUNCTIONS[getattr(np.fft, name)]
    return new_array(transform(signal, n, axis, norm).value)


def _of_reals(x: TracedArray, n: Integer | None, axis: Integer, norm: str | None) -> Any:
    """The whole spectrum of a real signal, of which only half needs computing."""
    half, along = FUNCTIONS[np.fft.rfft](x, n, axis, norm), as_axis(axis, x.ndim)
    count = ((x.dims[along] if n is None else as_dim(n)) - 1) // 2
    return np.concatenate([half, np.conjugate(narrowed(half, along, count, -1, count))], along)


def _along_several(name: str, usual_axes: Axes) -> Callable[..., TracedArray]:
    def transform(
        _: object,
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
        if name == "fftn" and lengths is None and signal.dtype.kind == "f":
            signal = _of_reals(signal, None, chosen.pop(), norm)
        return new_array(FUNCTIONS[getattr(np.fft, name)](signal, lengths, chosen, norm).value)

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
