"""Arrays and scalars whose elements the graph holds as integers of the same width, and what all of them can do.

That is to be moved, joined, chosen, assigned and converted. Each subclass adds the arithmetic of its dtypes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tracer.frontend.control.schemas import Record
from tracer.frontend.control.segments import StackedSegment, has_segments
from tracer.frontend.core.dispatch import NoLowering, StandIn, call, leaves, mapped
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.types import Axis, Casting, DTypeLike, Flag, Order
from tracer.frontend.core.values import Tensor, Traced, TracedArray, TracedScalar, Wrapper
from tracer.frontend.dtypes.wrapping import (
    JOINS,
    MOVES,
    Form,
    Wrapped,
    again,
    functions,
    recognising,
    require_only_moving,
    specimen,
    with_signature,
)
from tracer.frontend.numpy.basics.operands import Segment, array, as_dtype, is_sequence, require_cast, tensor
from tracer.ir.graph import Array, DType


class Encoded(Wrapped):
    """An array or a scalar of `dtype`, whose bits are those of the integers in `plain_`."""

    # The lowerings that a subclass adds to those of this file.
    lowerings_: ClassVar[dict[Any, Callable[..., Any]]] = {}
    plain_: Tensor

    def __init__(self, plain: Tensor, dtype: DType) -> None:
        self._set_(plain_=plain, dtype=dtype, cls_=np.ndarray if isinstance(plain, TracedArray) else dtype.type)

    @staticmethod
    def word_(dtype: DType) -> DType | None:
        """The integer dtype that holds an element of `dtype`, or None if that dtype is not one of this class."""
        raise NotImplementedError

    @classmethod
    def from_number_(cls, x: Tensor, dtype: DType) -> Tensor:
        """The integers that hold the numbers `x` once they are cast to `dtype`."""
        raise NoLowering(f"a conversion to {dtype}")

    def to_(self, dtype: DType) -> Tensor:
        """The elements cast to another dtype. If that is encoded too, the result is the integers that hold it."""
        raise NotImplementedError

    @property
    def dims_(self) -> tuple[Any, ...]:
        return self.plain_.dims

    def parts_(self) -> list[Any]:
        return [self.plain_]

    def like_(self, plain: Any) -> Any:
        """Wraps each array or scalar in `plain` as elements of this dtype."""
        return mapped(lambda x: self if x is self.plain_ else type(self)(x, self.dtype), plain)

    def _fields_(self) -> tuple[Form, dict[str, Any]]:
        return Form(type(self), (self.dtype,)), {"plain": self.plain_}

    @classmethod
    def crossed_(cls, details: tuple[Any, ...], fields: dict[str, Any]) -> Encoded:
        if not isinstance(plain := fields["plain"], Tensor):
            refuse(f"the number of axes of a value of {details[0]} depends on run-time values")
        return cls(plain, *details)

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return recognising(self.plain_, _viewed_as, self.dtype)

    @classmethod
    def maker_(cls, details: tuple[Any, ...]) -> Callee | None:
        return functools.partial(_viewed_as, dtype=details[0])

    def known(self) -> Any:
        return _viewed_as(self.plain_.known(), self.dtype)

    def lower_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        if function in MOVES:
            require_only_moving(MOVES, function, args, kwargs)
            x = own(args[0])
            return x.like_(again(function, x.plain_, *args[1:], **kwargs))
        if function in JOINS:
            require_only_moving(JOINS, function, args, kwargs)
            return _joined(function, *args, **kwargs)
        if lowering := self.lowerings_.get(function) or _LOWERINGS.get(function):
            return with_signature(lowering, args, kwargs)
        raise NoLowering


def _viewed_as(plain: Array | np.generic, dtype: DType) -> Any:
    return plain.view(dtype) if isinstance(plain, np.ndarray) else np.asarray(plain).view(dtype)[()]


def encoding(dtype: DType) -> tuple[type[Encoded], DType] | None:
    """The class of the stand-ins for `dtype` and the integer dtype that holds it, or None if it is not encoded."""
    words = ((kind, kind.word_(dtype)) for kind in Encoded.__subclasses__() if dtype.isnative)
    return next(((kind, word) for kind, word in words if word is not None), None)


def wrapped(plain: Tensor, dtype: DType) -> Any:
    """The stand-in for elements of `dtype` that `plain` holds. For a dtype of the IR, that is `plain` itself."""
    return found[0](plain, dtype) if (found := encoding(dtype)) else plain


def unwrapped(x: Tensor | Encoded) -> Tensor:
    return x.plain_ if isinstance(x, Encoded) else x


def own(x: object) -> Encoded:
    if not isinstance(x, Encoded):
        raise NoLowering
    return x


def constant(real: Array | np.generic) -> Any:
    """The stand-in for a real array or scalar of an encoded dtype, and None for any other."""
    if not (found := encoding(real.dtype)):
        return None
    plain = tensor(np.asarray(real).view(found[1]))
    return found[0](plain if isinstance(real, np.ndarray) else TracedScalar(plain.value), real.dtype)


def require_no_clock(items: object) -> None:
    if any(isinstance(x, str | bytes) and x.lower() in ("now", "today", b"now", b"today") for x in leaves(items)):
        refuse("the present time or date cannot be traced")


def listed_dtypes(items: Sequence[object]) -> set[DType]:
    """The dtypes of the encoded values that loops have put in a list."""
    schemas = (item.item for item in items if isinstance(item, StackedSegment))
    forms = (x.kind[0] for x in schemas if isinstance(x, Record) and isinstance(x.kind[0], Form))
    return {form.details[0] for form in forms if issubclass(form.kind, Encoded)}


def _plain_segment(segment: Any) -> StackedSegment:
    return StackedSegment(segment.item.parts[0], segment.count, segment.columns, segment.witness)


def operand(x: object, is_typed: bool = False) -> Tensor | Encoded:
    """Like `tensor`, for anything that `np.asarray` takes, which may be or hold encoded values.

    With `is_typed`, the caller gives the result a dtype, so that of an empty list does not matter.
    """
    if isinstance(x, Encoded):
        return x
    if isinstance(x, np.ndarray | np.generic) and (made := constant(x)) is not None:
        return own(made)
    if isinstance(x, list | tuple) and (dtypes := listed_dtypes(x)):
        if len(dtypes) > 1 or any(({y.dtype} if isinstance(y, Encoded) else listed_dtypes([y])) != dtypes for y in x):
            raise NoLowering("a list whose length and dtype are both known only at run time")
        items = [item.plain_ if isinstance(item, Encoded) else _plain_segment(item) for item in x]
        (dtype,) = dtypes
        return own(wrapped(tensor(items, found[1] if is_typed and (found := encoding(dtype)) else None), dtype))
    is_encoded = (isinstance(y, Encoded) or (isinstance(y, np.generic) and encoding(y.dtype)) for y in leaves(x))
    if isinstance(x, list | tuple) and any(is_encoded):
        return operand(_joined(np.stack, x))
    if not all(isinstance(y, Traced | Segment | complex | float | int | np.number | np.bool) for y in leaves(x)):
        raise NoLowering
    return tensor(x)


def converted(x: Tensor | Encoded, dtype: DType) -> Tensor | Encoded:
    """`x` cast to `dtype`, which may be `x` itself or share its memory. An array stays one, even without axes."""
    if x.dtype == dtype:
        return x
    if isinstance(x, Encoded):
        plain = x.to_(dtype if encoding(dtype) else as_dtype(dtype))
    else:
        plain = found[0].from_number_(x, dtype) if (found := encoding(dtype)) else tensor(x, dtype)
    return operand(wrapped(array(plain) if isinstance(unwrapped(x), TracedArray) else plain, dtype))


def stored(x: object, dtype: DType) -> Tensor:
    """The plain values that NumPy stores when `x` is assigned to an array of `dtype`."""
    if not any(isinstance(leaf, StandIn | np.generic) for leaf in leaves(x)):
        if not all(isinstance(leaf, str | bytes | int | float | None) for leaf in leaves(x)):
            raise NoLowering
        require_no_clock(x)
        return unwrapped(operand(np.array(x, dtype)[()]))
    if isinstance(x, list | tuple) and not has_segments(x):
        return tensor([stored(item, dtype) for item in x])
    given = operand(x, is_typed=True)
    if not isinstance(unwrapped(given), TracedArray):
        # NumPy is stricter with a scalar than with an array.
        np.empty(1, dtype)[0] = specimen(x)
        if not encoding(dtype) and dtype.kind != "f":
            raise NoLowering
    return unwrapped(converted(given, dtype))


def _common(parts: list[Any], dtype: DType) -> list[Tensor]:
    return [unwrapped(converted(operand(part), dtype)) for part in parts]


def _joined(function: Callee, arrays: Any, /, *args: object, **kwargs: object) -> Any:
    if not isinstance(arrays, list | tuple) or has_segments(arrays):
        raise NoLowering
    parts = [operand(part) for part in arrays]
    dtype = np.concatenate([np.empty(0, part.dtype) for part in parts]).dtype
    if kwargs.get("axis", args[0] if args else 0) is None and len({part.dtype for part in parts}) > 1:
        raise NoLowering
    return wrapped(call(function, _common(parts, dtype), *args, **kwargs), dtype)


def _append(arr: object, values: object, axis: Axis = None) -> Any:
    parts = [operand(x).ravel() if axis is None else x for x in (arr, values)]
    return _joined(np.concatenate, parts, 0 if axis is None else axis)


def _where(condition: object, yes: object, no: object, /) -> Any:
    sides = [x if isinstance(x, Traced | int | float) else operand(x) for x in (yes, no)]
    dtype = np.where(True, *map(specimen, sides)).dtype
    condition = condition.to_(np.dtype(bool)) if isinstance(condition, Encoded) else condition
    return wrapped(call(np.where, condition, *(stored(x, dtype) for x in sides)), dtype)


def _getitem(x: object, key: object) -> Any:
    if any(isinstance(leaf, Wrapper) for leaf in leaves(key)):
        raise NoLowering
    return own(x).like_(own(x).plain_[key])


def _setitem(x: object, key: object, value: object) -> None:
    plain = x.plain_ if isinstance(x, Encoded) else x
    if not isinstance(plain, TracedArray) or any(isinstance(leaf, Wrapper) for leaf in leaves(key)):
        raise NoLowering
    plain[key] = stored(value, operand(x).dtype)


def _fill(x: object, value: object) -> None:
    if is_sequence(value):
        raise NoLowering
    _setitem(x, ..., value)


def astype(x: object, dtype: DTypeLike, *, order: Order = "K", casting: Casting = "unsafe", copy: Flag = True) -> Any:
    given = operand(x)
    require_cast(given.dtype, np.dtype(dtype), casting)
    # This fills in a unit that `dtype` leaves open.
    made = converted(given, np.empty(0, given.dtype).astype(dtype).dtype)
    plain = unwrapped(made)
    if order not in ("K", "C", "F"):
        raise NoLowering(f"order={order!r}")
    laid_out = plain.astype(plain.dtype, order, copy=plain is unwrapped(given) and (copy or made is not given))
    return made if laid_out is plain else wrapped(laid_out, made.dtype)


def view(x: object, dtype: DTypeLike = None) -> Any:
    given = operand(x)
    wanted, plain = given.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype), unwrapped(given)
    if isinstance(dtype, type) and dtype is not np.ndarray and issubclass(dtype, np.ndarray):
        raise NoLowering("a view as another class")
    return wrapped(plain.view(found[1] if (found := encoding(wanted)) else wanted), wanted)


def as_array(x: object, dtype: DTypeLike = None, *, copy: Flag | None = None, order: Order = None) -> Any:
    if isinstance(x, list | tuple) and dtype is not None and not _lacks_unit(np.dtype(dtype)):
        given = wrapped(stored(x, np.dtype(dtype)), np.dtype(dtype))
    else:
        given = operand(x)
        if dtype is not None and not isinstance(given, Encoded) and not isinstance(x, TracedArray):
            raise NoLowering
    if copy is not None and not copy:
        raise NoLowering("copy=False")
    made = astype(given, given.dtype if dtype is None else dtype, copy=False)
    plain = call(np.array, unwrapped(made), copy=copy, order=order)
    return made if plain is unwrapped(made) else wrapped(plain, made.dtype)


def _lacks_unit(dtype: DType) -> bool:
    return dtype.kind in "mM" and np.datetime_data(dtype)[0] == "generic"


def full(shape: object, fill_value: object, dtype: DTypeLike = None, order: Order = "C") -> Any:
    wanted = operand(fill_value).dtype if dtype is None else np.dtype(dtype)
    if _lacks_unit(wanted) and dtype is not None:
        raise NoLowering("a dtype without a unit")
    return wrapped(call(np.full, shape, stored(fill_value, wanted), order=order), wanted)


def full_like(a: object, fill_value: object, dtype: DTypeLike = None, *, shape: object = None) -> Any:
    model = operand(a)
    wanted = model.dtype if dtype is None else np.dtype(dtype)
    if _lacks_unit(wanted):
        raise NoLowering("a dtype without a unit")
    fill = stored(fill_value, wanted)
    return wrapped(call(np.full_like, unwrapped(model), fill, fill.dtype, shape=shape), wanted)


def _filled_like(fill_value: int, a: object, dtype: DTypeLike = None, *, shape: object = None) -> Any:
    return full_like(a, fill_value, dtype, shape=shape)


_LOWERINGS: dict[Any, Callable[..., Any]] = {
    **{operator.getitem: _getitem, operator.setitem: _setitem, np.where: _where, np.append: _append},
    **{np.ndarray.fill: _fill, np.ndarray.view: view, np.full: full, np.full_like: full_like},
    **dict.fromkeys(functions("astype .astype"), astype),
    **dict.fromkeys(functions("asarray asanyarray"), as_array),
    **dict.fromkeys(functions("zeros_like empty_like"), functools.partial(_filled_like, 0)),
    np.ones_like: functools.partial(_filled_like, 1),
    np.array: functools.partial(as_array, copy=True),
    np.ascontiguousarray: lambda a, dtype=None: np.atleast_1d(as_array(a, dtype, order="C")),
}
