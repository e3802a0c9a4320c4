"""What all wrappers share: every operator, method and NumPy function on one arrives at its `lower_`.

A method is known there by the attribute of `np.ndarray` that has its name, such as `np.ndarray.reshape`. The names of a
wrapper's own attributes end in `_`, to keep clear of the fields of records.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracer.frontend.control.schemas import Instance
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, Overriding, call, leaves, lowered, mapped, on_known
from tracer.frontend.core.ownership import name_of
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import Storage
from tracer.frontend.core.trace import Args, Callee, Kwargs, active
from tracer.frontend.core.values import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    Traced,
    TracedArray,
    Wrapper,
    from_dim,
    python_operator,
)
from tracer.frontend.objects.proxies import RuntimeObject, no_attribute
from tracer.frontend.recording.recording import recording
from tracer.ir import dims
from tracer.ir.graph import Array, DType


def functions(names: str) -> list[Any]:
    """NumPy's functions of these names. A name that begins with a dot is a method or an attribute of arrays."""
    return [operator.attrgetter(name.lstrip("."))(np.ndarray if name[0] == "." else np) for name in names.split()]


# The functions that only move the elements of their first argument, each with the most positional arguments that it
# can get without one of them being `out`. Those of the first table give views where they can.
VIEWS: dict[Any, int] = dict.fromkeys(
    functions("""reshape ravel transpose matrix_transpose swapaxes moveaxis rollaxis expand_dims squeeze flip flipud
        fliplr rot90 split array_split hsplit vsplit unstack diagonal .reshape .ravel .transpose .swapaxes .squeeze
        .diagonal .T .mT"""),
    65,
) | dict.fromkeys(functions("atleast_1d atleast_2d atleast_3d"), 1)
COPIES: dict[Any, int] = dict.fromkeys(
    functions("roll tile repeat take take_along_axis .copy .flatten .repeat .take"), 3
)
# These give a plain `np.ndarray`, whatever the class of their argument, or else it depends on the arguments.
OTHER_MOVES: dict[Any, int] = {np.copy: 2, np.broadcast_to: 2, np.delete: 3}
MOVES = VIEWS | COPIES | OTHER_MOVES
# These join the arrays in their first argument.
JOINS: dict[Any, int] = dict.fromkeys(functions("concatenate stack hstack vstack dstack column_stack"), 2)
UFUNCS = {python_operator(name): x for name, x in (BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS).items()}
# The answers of these depend only on classes and dtypes.
_BY_TYPE = {*functions("result_type can_cast isscalar iscomplexobj isrealobj iterable")}
_BY_SHAPE = {*functions("shape ndim size")}


_signature = functools.cache(inspect.signature)


def again(function: Any, /, *args: Any, **kwargs: object) -> Any:
    """Traces a call that arrived at `lower_` anew, on other arguments."""
    if issubclass(getattr(function, "__objclass__", object), np.ndarray | np.generic):
        member = getattr(args[0], function.__name__)
        return member(*args[1:], **kwargs) if callable(function) else member
    is_operator = function in UFUNCS or function in (operator.getitem, operator.setitem)
    return function(*args) if is_operator else call(function, *args, **kwargs)


def require_only_moving(table: dict[Any, int], function: Callee, args: Args, kwargs: Kwargs) -> None:
    """Raises `NoLowering` unless the elements come from the first argument alone, and go into the result unchanged."""
    has_others = any(isinstance(leaf, Wrapper) for leaf in leaves((args[1:], kwargs)))
    if has_others or not 0 < len(args) <= table[function] or kwargs.keys() & {"out", "dtype", "casting", "subok"}:
        raise NoLowering


def with_signature(lowering: Callee, args: Args, kwargs: Kwargs) -> Any:
    """Calls `lowering`, or raises `NoLowering` if it does not take these arguments."""
    try:
        _signature(lowering).bind(*args, **kwargs)
    except TypeError:
        raise NoLowering from None
    return lowering(*args, **kwargs)


def storages(item: object) -> set[Storage]:
    """The storages that a stand-in looks into. If two have one in common, they are views of the same array."""
    if isinstance(item, Wrapped):
        return set().union(*map(storages, item.parts_()))
    return {item.view_of.storage} if isinstance(item, TracedArray) else set()


def at_path(path: Path) -> RuntimeObject:
    """An argument for `rebuild_` that is the real object at `path`, as it is, and never a copy."""
    found = RuntimeObject()
    found.code = recording().guards.code(path)
    return found


class Form(NamedTuple):
    """All that two wrappers must have in common to be one variable of a loop or a branch."""

    kind: type[Wrapped]
    details: tuple[Any, ...]

    def _with_fields_(self, fields: dict[str, Any]) -> Wrapped:
        return self.kind.crossed_(self.details, fields)

    @property
    def maker_(self) -> Callee | None:
        return self.kind.maker_(self.details)


class Wrapped(Wrapper, Instance):
    """The base of the wrappers. Where a call has several kinds, the one with the highest `rank_` lowers it."""

    _is_mutable_ = False
    rank_ = 0
    dtype: DType
    cls_: type

    def _set_(self, **attributes: object) -> None:
        self.__dict__.update(attributes)

    def lower_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        """Traces a call that has this wrapper among its arguments, or raises `NoLowering`."""
        raise NotImplementedError

    def parts_(self) -> list[Any]:
        """The stand-ins that it wraps."""
        raise NotImplementedError

    @classmethod
    def crossed_(cls, details: tuple[Any, ...], fields: dict[str, Any]) -> Wrapped:
        """Makes the wrapper that comes out of a region, from what `_fields_` gave for those that went in."""
        raise NotImplementedError

    @classmethod
    def maker_(cls, details: tuple[Any, ...]) -> Callee | None:
        """The function that makes the real object from its real fields, if it can leave in a list that a loop built."""
        return None

    def _held_(self) -> list[Any]:
        return []

    def describe_(self) -> str:
        return f"{'an array' if self.is_array_ else 'a scalar'} of {self.dtype}"

    @property
    def is_array_(self) -> bool:
        return issubclass(self.cls_, np.ndarray)

    def specimen_(self) -> Any:
        """A real object of the same class and dtype, for questions that NumPy can answer from those."""
        made = np.zeros((1,) * self.ndim, self.dtype)
        return made.view(self.cls_) if self.is_array_ else made[()]

    def snapshot_(self) -> Any:
        return self.copy()

    def override_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        chief = max((x for x in leaves((args, kwargs)) if isinstance(x, Wrapped)), key=lambda x: x.rank_)
        try:
            if function in _BY_TYPE or function in _BY_SHAPE:
                args, kwargs = mapped(specimen if function in _BY_TYPE else _shaped_like, (args, kwargs))
                return (function if function in _BY_TYPE else functools.partial(call, function))(*args, **kwargs)
            return chief.lower_(function, args, kwargs)
        except NoLowering as gap:
            about = f"{gap}, on " if gap.args else "this use of "
            refuse(f"{name_of(function)} has no compiled form for {about}{chief.describe_()}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self.cls_, name):
            return self.other_attribute_(name)
        if name in ("size", "itemsize", "nbytes"):
            size, width = from_dim(dims.product(self.dims_)), self.dtype.itemsize
            return size if name == "size" else width if name == "itemsize" else size * width
        if not hasattr(np.ndarray, name):
            refuse(f"the attribute {name!r} of {self.describe_()} cannot be traced")
        member = getattr(np.ndarray, name)
        return functools.partial(lowered, member, None, self) if callable(member) else lowered(member, None, self)

    def other_attribute_(self, name: str) -> Any:
        """An attribute that the class does not define."""
        raise no_attribute(self.cls_, name)

    def __setattr__(self, name: str, value: object) -> None:
        refuse(f"setting {name!r} on {self.describe_()} cannot be traced")

    def __setitem__(self, key: object, value: object) -> None:
        lowered(operator.setitem, None, self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return sizes.fixed(self.dims_[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.truth_())

    def known(self) -> Any:
        refuse(f"Python needs the value of {self.describe_()}, which is known only at run time")

    def __repr__(self) -> str:
        return repr(self.known()) if active() else f"<{self.describe_()}>"

    __str__ = on_known(str)
    __format__ = on_known(format)
    __hash__ = on_known(hash)
    __index__ = on_known(operator.index)
    __int__ = on_known(int)
    __float__ = on_known(float)
    __complex__ = on_known(complex)

    def _unusable_(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(f"this use of {self.describe_()} cannot be traced")

    __array__ = __contains__ = __delitem__ = _unusable_

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: object, **kwargs: object) -> Any:
        return call(ufunc if how == "__call__" else getattr(ufunc, how), *args, **kwargs)

    def __array_function__(self, function: Callee, types: Collection[type], args: Args, kwargs: Kwargs) -> Any:
        return call(function, *args, **kwargs)


def specimen(item: object) -> Any:
    """A real object with the class, dtype and rank of a stand-in. Anything else is returned as it is."""
    if isinstance(item, Wrapped):
        return item.specimen_()
    if isinstance(item, TracedArray):
        return np.zeros((1,) * item.ndim, item.dtype)
    return item.python_type() if isinstance(item, Traced) else item


def _shaped_like(item: object) -> Any:
    return call(np.empty, item.shape, bool) if isinstance(item, Wrapped) else item


def recognising(inner: object, make: Callee, *args: object) -> tuple[Callee, Args, Kwargs]:
    """The answer of `rebuild_` for `make(inner, *args)`.

    If `inner` came out of a branch or a loop, it may be what one of the caller's arrays wraps. The result is then that
    very array.
    """
    trace = recording()
    if storages(inner).isdisjoint(alias.copy.storage for alias in trace.aliases):
        return make, (inner, *args), {}
    outside = [x for _, x, _ in trace.membrane.met() if isinstance(x, Wrapped) and x.path_]
    paths = [(y.path if isinstance(y, TracedArray) else y.path_, x.path_) for x in outside for y in x.parts_()]
    known = [(at_path(part), at_path(whole)) for part, whole in paths if part and whole]
    return functools.partial(_recognised, make), (known, inner, *args), {}


def _recognised(make: Callee, known: list[tuple[Array, Array]], inner: object, *args: object) -> Any:
    made = make(inner, *args)
    return next((x for part, x in known if part is inner and (type(x), x.dtype) == (type(made), made.dtype)), made)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Wrapped, *others: object) -> Any:
        if any(isinstance(x, Overriding) and not isinstance(x, Wrapped) for x in others):
            return NotImplemented
        return lowered(python_operator(name), None, *((*others, self) if is_reflected else (self, *others)))

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Wrapped, other: object) -> Any:
        return call(BINARY_OPERATORS[name], self, other, out=self) if self.is_array_ else NotImplemented

    return method


for _name in [*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS]:
    setattr(Wrapped, f"__{_name}__", _operator(_name))
for _name in BINARY_OPERATORS:
    setattr(Wrapped, f"__r{_name}__", _operator(_name, is_reflected=True))
    setattr(Wrapped, f"__i{_name}__", _in_place(_name))
