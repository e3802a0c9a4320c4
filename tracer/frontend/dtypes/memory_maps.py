"""`np.memmap`. It computes as the array that it wraps does, so only the class of each result has to be tracked."""

from __future__ import annotations

import enum
import operator
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, leaves, mapped
from tracer.frontend.core.ownership import name_of
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.values import TracedArray
from tracer.frontend.dtypes.wrapping import (
    COPIES,
    JOINS,
    UFUNCS,
    VIEWS,
    Form,
    Wrapped,
    again,
    at_path,
    functions,
    recognising,
    storages,
)
from tracer.frontend.recording.recording import recording
from tracer.ir import dims
from tracer.ir.graph import Array

# These keep the class of their first argument, as `_kept` tells. Where they copy, that is a `memmap` without a file.
_KEEPING = {operator.getitem, *VIEWS, *COPIES} - {np.take_along_axis, np.tile} | {
    *functions("""astype sort argsort argmin argmax asanyarray zeros_like ones_like empty_like full_like .astype .view
        .argsort .argmin .argmax""")
}
# These give views that are plain arrays.
_STRIPPING = {*functions("asarray array ascontiguousarray asfortranarray lib.stride_tricks.sliding_window_view")}
# These give plain arrays, as ufuncs and their methods do.
_COMPUTING = {*JOINS, *UFUNCS} | {
    *functions("""copy where clip nonzero flatnonzero argwhere append pad diff sum prod min max amin amax any all cumsum
        cumprod mean var std ptp average median nansum nanmean nanvar nanstd nanmin nanmax count_nonzero
        isclose isin unique bincount histogram digitize interp convolve einsum tensordot outer cov corrcoef trapezoid
        linalg.norm fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 fft.rfft2
        zeros ones empty full arange .clip .nonzero .sum .prod .min .max .any .all
        .cumsum .cumprod .mean .var .std""")
}
# NumPy writes these with indexing, which makes a plain array of whatever has no file.
_INDEXING = {
    *functions("flip flipud fliplr rot90 split array_split hsplit vsplit unstack atleast_1d atleast_2d atleast_3d")
}
_PRODUCTS = {*functions("dot inner .dot")}


class _Kind(enum.Enum):
    """What a result of a memory map is, when it is not known to be a plain array."""

    # A view of the file. An empty slice is a plain array.
    VIEW = enum.auto()
    # A `memmap` that has memory of its own, unless it was made from an empty slice.
    COPY = enum.auto()
    # One of those or a plain array. It can be computed with, but not asked for its class, nor leave the trace.
    UNKNOWN = enum.auto()


class Mapped(Wrapped):
    """A memory map, or an array made from one. `source_` leads to the map, and `cause_` names the function that did."""

    rank_ = 3
    inner_: Any
    kind_: _Kind
    source_: Path | None
    cause_: str

    def __init__(self, inner: Any, kind: _Kind, source: Path | None = None, cause: str = "") -> None:
        cls = np.ndarray if kind is _Kind.UNKNOWN else np.memmap
        self._set_(inner_=inner, kind_=kind, source_=source, cause_=cause, cls_=cls)

    @classmethod
    def admitted_(cls, real: np.memmap[Any, Any], inner: object, path: Path) -> Mapped:
        guards, has_file = recording().guards, real._mmap is not None  # type: ignore[attr-defined]
        guards.require(path.attr("_mmap"), "is not" if has_file else "is", None, f"{path.label} keeps its kind of map")
        if not real.size:
            raise NoLowering
        return cls(inner, _Kind.VIEW, path) if has_file else cls(inner, _Kind.COPY)

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        if isinstance(self.inner_, TracedArray):
            recording().inputs.require_known_byte_order(self.inner_)
        return self.inner_.dtype

    @property
    def dims_(self) -> Any:
        return self.inner_.dims if isinstance(self.inner_, TracedArray) else self.inner_.dims_

    def parts_(self) -> list[Any]:
        return [self.inner_]

    def describe_(self) -> str:
        return "a memory map"

    def truth_(self) -> Any:
        return self.inner_ if isinstance(self.inner_, TracedArray) else self.inner_.truth_()

    def __index__(self) -> int:
        return operator.index(self.inner_)

    def require_class_(self) -> None:
        if self.kind_ is _Kind.UNKNOWN:
            refuse(f"whether {self.cause_} gives a `memmap` or a plain array is not known")
        sizes.require_at_least(dims.product(self.dims_), 1, Deoptimize("an empty slice of a memory map is not one"))

    def _fields_(self) -> tuple[Form, dict[str, Any]]:
        return Form(Mapped, (self.kind_, self.source_, self.cause_)), {"inner": self.inner_}

    @classmethod
    def crossed_(cls, details: tuple[Any, ...], fields: dict[str, Any]) -> Mapped:
        if not _is_array(fields["inner"]):
            refuse("the dtype or the number of axes of a memory map depends on run-time values")
        return cls(fields["inner"], *details)

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        if self.source_ is None:
            self.require_class_()
        return recognising(self.inner_, _as_map, self.source_ and at_path(self.source_))

    def other_attribute_(self, name: str) -> Any:
        if name not in ("filename", "offset", "mode", "flush") and self.path_ is None:
            return super().other_attribute_(name)
        refuse(f"the attribute {name!r} of a memory map cannot be traced")

    def lower_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        maps = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Mapped)]
        classes = (x for x in leaves((args, kwargs)) if isinstance(x, type) and issubclass(x, np.ndarray))
        if "subok" in kwargs or any(x is not np.ndarray or len(args) != 2 for x in classes):
            raise NoLowering
        plain_args, plain_kwargs = mapped(lambda x: x.inner_ if isinstance(x, Mapped) else x, (args, kwargs))
        results = again(function, *plain_args, **plain_kwargs)
        return mapped(lambda x: _classified(x, function, args, kwargs, maps) if _is_array(x) else x, results)


def _is_array(item: object) -> bool:
    return isinstance(item, TracedArray) or (isinstance(item, Wrapped) and item.is_array_)


def _classified(result: Any, function: Callee, args: Args, kwargs: Kwargs, maps: list[Mapped]) -> Any:
    """Gives `result`, which a call gave for the arrays that `maps` wrap, the class that it has for the maps."""
    first, same = args[0] if args else None, next((x for x in maps if x.inner_ is result), None)
    unknown = Mapped(result, _Kind.UNKNOWN, cause=name_of(function))
    if function in _STRIPPING or (function is np.ndarray.view and len(args) == 2 and args[1] is np.ndarray):
        return result if same is None else result[...]
    if same is not None:
        return same if function in _KEEPING or _is_ufunc(function) or same is kwargs.get("out") else unknown
    if function in _KEEPING and isinstance(first, Mapped):
        kept = _kept(result, function, first)
        return unknown if kept is None else kept
    return result if _gives_plain_arrays(function, args, kwargs) else unknown


def _kept(result: Any, function: Callee, first: Mapped) -> Any:
    """The result of a function that keeps the class of its argument `first`, or None if its class is not known."""
    if function in (np.squeeze, np.ndarray.squeeze):
        return result if result.ndim < first.ndim else first
    if first.kind_ is _Kind.UNKNOWN:
        return Mapped(result, _Kind.UNKNOWN, cause=first.cause_)
    if any(storage.mirrors for storage in storages(result)):
        return None
    if first.kind_ is _Kind.VIEW and storages(result) & storages(first):
        return Mapped(result, _Kind.VIEW, first.source_)
    if function is operator.getitem:
        return result
    return None if function in _INDEXING else Mapped(result, _Kind.COPY)


def _is_ufunc(function: Callee) -> bool:
    return isinstance(function, np.ufunc) or isinstance(getattr(function, "__self__", None), np.ufunc)


def _gives_plain_arrays(function: Callee, args: Args, kwargs: Kwargs) -> bool:
    if function in (operator.getitem, np.take, np.ndarray.take):
        # Only the indices are a map.
        return bool(args) and _is_array(args[0])
    if function in _PRODUCTS:
        return any(isinstance(x, TracedArray) and x.ndim for x in args[:2])
    if function is np.percentile:
        return len(args) < 4 and not kwargs.keys() - {"axis"}
    if function in (operator.eq, operator.ne):
        # No ufunc compares records.
        return not any(isinstance(x, Mapped) and x.inner_.dtype.names for x in args)
    return _is_ufunc(function) or function in _COMPUTING


def _as_map(array: Array, source: Any) -> Array:
    if source is not None and not array.size:
        return array
    made = array.view(np.memmap)
    made.__array_finalize__(source)
    return made
