"""The stand-ins for a Series: how it holds its values and labels, is indexed and written to, and crosses regions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.schemas import Instance, identity_of
from tracer.frontend.control.snapshots import Holder
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Rebuilt, Undecided, call, decided, leaves, mapped
from tracer.frontend.core.ownership import name_of
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import Deoptimize, genuine, refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.user_code import user_frame
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.operands import is_integer
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Proxy
from tracer.frontend.pandas import arithmetic, base, runtime, sharing, statistics
from tracer.frontend.pandas.base import Later, Name, PandasObject, asked, standing_for
from tracer.frontend.pandas.indexes import Index, Selection
from tracer.frontend.pandas.methods import Labelled
from tracer.frontend.pandas.operands import operand, selector
from tracer.frontend.pandas.outside_indexes import outside_index
from tracer.ir.dims import Dim


class Indexer(Holder):
    """`.loc`, `.iloc` and the like. It passes the key, and `is_positional`, to `get_` and `set_` of its owner."""

    def __init__(self, owner: Labelled, is_positional: bool, takes_one: bool = False) -> None:
        self._owner, self._is_positional, self._takes_one = owner, is_positional, takes_one

    def _held_(self) -> list[Any]:
        return [self._owner]

    def _key(self, key: object) -> Any:
        key = mapped(current().plain, key)
        parts = key if isinstance(key, tuple) else [key]
        if self._takes_one and not all(is_integer(part) or isinstance(part, str) for part in parts):
            self._owner.refuse_("this key of `at` or `iat`")
        if not self._is_positional and any(isinstance(part, slice) and part != slice(None) for part in parts):
            self._owner.refuse_("a slice of labels")
        if self._is_positional and any(isinstance(part, PandasObject) for part in parts):
            self._owner.refuse_("a pandas object as positions")
        return key

    def __getitem__(self, key: object) -> Any:
        return decided(self._owner.get_, self._key(key), self._is_positional)

    def __setitem__(self, key: object, value: object) -> None:
        decided(self._owner.set_, self._key(key), mapped(current().plain, value), self._is_positional)

    def __getattr__(self, name: str) -> Any:
        self._owner.refuse_(f"`{name}` of an indexer")

    def __iter__(self) -> Any:
        self._owner.refuse_("iteration over an indexer")


class Indexed(Labelled):
    """What Series and frames have in common: their rows can be picked and written."""

    loc = property(functools.partial(Indexer, is_positional=False))
    iloc = property(functools.partial(Indexer, is_positional=True))
    at = property(functools.partial(Indexer, is_positional=False, takes_one=True))
    iat = property(functools.partial(Indexer, is_positional=True, takes_one=True))

    def selector_(self, key: object) -> Any:
        """A key that picks several rows, as a slice or a mask."""
        if isinstance(key, Series):
            self.index_.require_equal_(key.index_)
        return selector(key, self.size_)

    def get(self, key: str, default: object = None) -> Any:
        return self[key] if operator.contains(self, key) else default

    def head(self, n: Any = 5) -> Any:
        return self.get_(slice(None, n), True).copy()

    def tail(self, n: Any = 5) -> Any:
        return self.get_(slice(-n, None) if base.known(n) else slice(0, 0), True).copy()


class Crossing(tuple[object, ...]):
    """The key of a made object in a `Record` schema: its class, and whatever else must agree for two to be merged."""

    def _with_fields_(self, fields: dict[str, Any]) -> Any:
        kind: Any = self[0]
        return kind(fields)


class Series(Indexed):
    """A Series. `fields_` has its "values", "index", "name" and "source", which `sharing.py` explains.

    The values are None if the graph cannot hold them, as for strings. Such a Series can only be passed on.
    """

    rank_ = 1

    @property
    def values_(self) -> TracedArray:
        values: TracedArray | None = base.settled(self.fields_["values"])
        if values is None:
            refuse("computing with a Series that holds neither real numbers nor bools cannot be traced")
        return values

    @property
    def name_(self) -> Name:
        name: Name = base.settled(self.fields_["name"])
        return name

    @property
    def size_(self) -> Dim:
        return self.index_.size_ if self.fields_["values"] is None else self.values_.dims[0]

    def lent_(self) -> tuple[TracedArray | None, Rebuilt | None]:
        """The values and the source for a lazy copy."""
        return lent(self.fields_["values"], self.fields_["source"])

    def lazy_copy_(self, index: Index | None = None, name: Name | None = None) -> Series:
        values, source = self.lent_()
        return made_series(values, self.index_.view_() if index is None else index, name or self.name_, source)

    def operand_(self, x: object, may_stretch: bool = False) -> Any:
        if isinstance(x, Series):
            self.index_.require_equal_(x.index_)
        elif isinstance(x, Labelled):
            self.refuse_("a frame as an operand")
        return operand(x, self.size_, may_stretch)

    def elementwise_(self, function: Callee, operands: Sequence[object]) -> Any:
        name = base.common_name([x.name_ for x in operands if isinstance(x, Series | Index)])
        return wrapped(function(*(self.operand_(x, may_stretch=True) for x in operands)), self.index_, name)

    def ufunc_(self, function: Callee, operands: Sequence[object]) -> Any:
        # Aligning two Series takes a view of the index, even if there is nothing to align.
        names = [x.name_ for x in operands if isinstance(x, Series)]
        index = self.index_.view_() if len(names) > 1 else self.index_
        return wrapped(function(*(self.operand_(x, True) for x in operands)), index, base.common_name(names))

    def map_(self, function: Callee, *others: object) -> Any:
        result = decided(lambda *given: function(self.values_, *map(self.operand_, given)), *others)
        return self.lazy_copy_() if result is self.values_ else wrapped(result, self.index_.view_(), self.name_)

    def reduce_(self, function: Callee, axis: object) -> Any:
        self.require_axis_(axis)
        return function(self.values_)

    def as_array_(self) -> TracedArray:
        if isinstance(self.fields_["source"], Rebuilt):
            return TracedArray(self.values_.view_of, self.values_.strides_hint, writeable=False)
        return sharing.exposed(self.values_)

    def reject_(self, function: Callee, /, *args: object, **kwargs: object) -> NoReturn:
        """Raises what `function(self, ...)` does for arguments that no Series takes, by calling it on a small one."""
        try:
            function(runtime.pandas().Series([0], dtype=self.dtype), *base.known(args), **base.known(kwargs))
        except Exception as error:
            raise genuine(error) from None
        self.refuse_(f"{name_of(function)} with these arguments")

    def has_label_(self, name: str) -> bool:
        return self.index_.holds_name_(name)

    def counted_(self) -> Counted:
        values = self.as_array_()
        return Counted(self.size_, lambda position: values[from_dim(position)].item())

    def picked_(self, index: Selection) -> Series:
        """The rows that `index` has picked from this one's."""
        key, values, source = index.key_, self.fields_["values"], self.fields_["source"]
        if values is None or (isinstance(key, slice) and isinstance(source, Rebuilt)):
            source = Later(operator.getitem, Later(getattr, source, "iloc"), key)
            return made_series(None if values is None else self.values_[key], index, self.name_, source)
        picked = self.values_[key]
        return made_series(sharing.lazy_copy(picked) if isinstance(key, slice) else picked, index, self.name_)

    def _position(self, key: object, is_positional: bool, may_add: bool = False) -> Any:
        """The position of the one row that `key` stands for, or None if it picks several."""
        if is_positional:
            return key if is_integer(key) else None
        return self.index_.position_(key, may_add) if arithmetic.is_scalar(key) or isinstance(key, str) else None

    def get_(self, key: object, is_positional: bool) -> Any:
        if (position := self._position(key, is_positional)) is not None:
            return self.values_[position]
        return temporary(self.picked_(self.index_.selection_(self.selector_(key), is_taken=True)))

    def set_(self, key: object, value: object, is_positional: bool) -> None:
        self.require_changeable_()
        if (place := self._position(key, is_positional, may_add=True)) is None:
            place = self.selector_(key)
        if is_positional and isinstance(value, PandasObject) and not isinstance(place, slice):
            self.refuse_("writing a pandas object by position")
        value = arithmetic.as_scalar(value)
        if not arithmetic.is_scalar(value):
            value = self._for_rows(value, place, is_positional)
        value = arithmetic.fitted(value, self.values_.dtype)
        if self.fields_["source"] is not None:
            self.fields_.update(values=new_array(self.values_.value), source=None)
        sharing.before_write()
        self.values_[place] = value
        self.fields_["index"] = self.index_.view_()

    def _for_rows(self, value: object, place: Any, is_positional: bool) -> Any:
        """An array with one element for each row that is written."""
        if not isinstance(place, slice | TracedArray):
            self.refuse_("writing several values to one row")
        if isinstance(value, Series) and not is_positional:
            own, other = self.index_, value.index_
            if not isinstance(other, Selection) or own.equals_(other):
                return self.operand_(value)[place]
            # pandas spreads the value over all rows, with NaN in the gaps.
            is_exact = value.values_.dtype.kind == "f" and own.is_unique_() and own.equals_(other.whole_)
            if not is_exact or not other.is_picked_by_(place):
                own.require_equal_(other)
        return operand(value, self.values_[place].dims[0])

    def __getitem__(self, key: object) -> Any:
        return decided(self._get_item, mapped(current().plain, key))

    def _get_item(self, key: object) -> Any:
        if getattr(key, "ndim", 0):
            return temporary(self.picked_(self.index_.selection_(self.selector_(key))))
        return self.get_(key, isinstance(key, slice))

    def __setitem__(self, key: object, value: object) -> None:
        key, value = mapped(current().plain, (key, value))
        decided(self._set_item, key, value)

    def _set_item(self, key: object, value: object) -> None:
        # Unlike `loc`, this takes an array of the full length, and writes its elements where the mask is true.
        is_masked = isinstance(key, TracedArray | Series) and key.ndim == 1
        if is_masked and isinstance(value, TracedArray) and value.ndim == 1 and sizes.equal(value.dims[0], self.size_):
            value = value[self.selector_(key)]
        self.set_(key, value, isinstance(key, slice))

    def __contains__(self, label: object) -> bool:
        return label in self.index_

    def take_over_(self, result: Any) -> None:
        self.fields_.update(values=result.fields_["values"], source=result.fields_["source"], index=self.index_.view_())

    @property
    def name(self) -> object:
        return base.fixed_name(self.name_)

    @name.setter
    def name(self, name: object) -> None:
        self.require_changeable_(is_write=False)
        self.fields_["name"] = base.given_name(name)

    @property
    def dtype(self) -> Any:
        return self.values_.dtype

    dtypes = dtype

    @property
    def T(self) -> Series:
        return self

    @property
    def hasnans(self) -> Any:
        return arithmetic.missing(self.values_).any().item()

    def copy(self, deep: bool = True) -> Series:
        if not base.known(deep):
            return self.lazy_copy_()
        if self.fields_["values"] is None:
            source = Later(runtime.pandas().Series.copy, self.fields_["source"])
            return made_series(None, self.index_.view_(), self.name_, source)
        return made_series(new_array(self.values_.value), self.index_.view_(), self.name_)

    def rename(self, index: object = None) -> Series:
        return self.lazy_copy_(name=base.given_name(index))

    def dropna(self) -> Any:
        return self.picked_(self.index_.selection_(~arithmetic.missing(self.values_)))

    def argmin(self, axis: object = None, skipna: bool = True) -> Any:
        return self.reduce_(lambda x: statistics.position("argmin", np.inf, x, base.known(skipna)), axis)

    def argmax(self, axis: object = None, skipna: bool = True) -> Any:
        return self.reduce_(lambda x: statistics.position("argmax", -np.inf, x, base.known(skipna)), axis)

    def quantile(self, q: object = 0.5) -> Any:
        return statistics.quantile(self.values_, q)

    def between(self, left: object, right: object, inclusive: str = "both") -> Any:
        if inclusive not in ("both", "left", "right", "neither"):
            self.refuse_(f"inclusive={inclusive!r}")
        above = base.operate("ge" if inclusive in ("both", "left") else "gt", self, left)
        return above & base.operate("le" if inclusive in ("both", "right") else "lt", self, right)

    def dot(self, other: object) -> Any:
        return call(np.dot, self.values_, self.operand_(other) if getattr(other, "ndim", 0) else self.refuse_("`dot`"))

    __matmul__ = dot

    def item(self) -> Any:
        sizes.require_equal(self.size_, 1, Deoptimize("`item` needs exactly one element"))
        return self.values_[0].item()

    def tolist(self) -> Any:
        return self.values_.tolist()

    to_list = tolist


class OutsideSeries(Series):
    """The caller's Series, which is its own source."""

    found_: Proxy

    def __init__(self, found: Proxy) -> None:
        real, path = found.real_, found.path_
        if base.is_numeric(real.dtype):
            values = boundary().admit(real.values, path.attr("values").named(path.label))
        else:
            values, about = None, f"{path.label} has the same kind of dtype"
            current().guards.require(Call(type, path.attr("dtype")), "is", type(real.dtype), about)
        index = outside_index(real.index, path.attr("index"), None if values is None else values.dims[0])
        fields = {"values": values, "index": index, "name": base.outside_name(found), "source": self}
        self.__dict__.update(found_=found, fields_=fields)

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return runtime.itself, [self.found_], {}

    def has_label_(self, name: str) -> bool:
        return has_own_attribute(self, self.found_, name) or super().has_label_(name)

    def get_(self, key: object, is_positional: bool) -> Any:
        if self.fields_["values"] is not None or is_positional or type(key) is not str:
            return super().get_(key, is_positional)
        # Such a Series is often a set of parameters, which guards can read one by one.
        self.index_.position_(key)
        return boundary().admit(self.found_.real_[key], self.found_.path_.item(key))


class MadeSeries(Series, Instance):
    """A Series that the trace made."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields_=fields)

    def _held_(self) -> list[Any]:
        return [self.fields_]

    def _fields_(self) -> tuple[Any, dict[str, Any]]:
        return crossing(self), self.fields_

    def require_changeable_(self, is_write: bool = True) -> None:
        require_held(self, is_write)

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        source, labels = self.fields_["source"], [self.index_.leaving_(), base.rebuilt_name(self.name_)]
        if isinstance(source, Rebuilt):
            return runtime.relabelled, [source, *labels], {}
        return runtime.new_series, [self.values_ if source is None else new_array(self.values_.value), *labels], {}


def has_own_attribute(owner: PandasObject, found: Proxy, name: str) -> bool:
    """False, with a guard, since an attribute that the user has set on the real object cannot be traced."""
    attributes = Proxy(vars(found.real_), found.path_.attr("__dict__"))
    if asked(operator.contains, attributes, name, about=f"whether {found.path_.label} has its own {name!r}"):
        owner.refuse_(f"`{name}`")
    return False


def crossing(item: Labelled) -> Crossing:
    """Two made objects are merged if they differ only in their numbers. Otherwise they become alternatives."""
    parts = (x.dtype if isinstance(x, TracedArray) else identity_of(x) for x in leaves(item.fields_))
    return Crossing([type(item), *parts])


def temporary(item: Labelled) -> Labelled:
    """Marks the result of indexing. pandas warns of a write to it, unless a variable holds it."""
    item.__dict__["is_temporary_"] = True
    return item


def require_held(item: Labelled, is_write: bool) -> None:
    frame = user_frame()
    if is_write and "is_temporary_" in vars(item) and not (frame and any(x is item for x in frame.f_locals.values())):
        refuse("pandas warns of a chained assignment, which cannot be traced")


def lent(values: Any, source: object) -> tuple[TracedArray | None, Rebuilt | None]:
    if isinstance(source, Rebuilt):
        return values, source
    return sharing.lazy_copy(base.settled(values) if values is not None else base.settled(source)), None


def made_series(values: TracedArray | None, index: Index, name: Name, source: Rebuilt | None = None) -> Series:
    fields = {"values": values, "index": index.held_(), "name": name, "source": source}
    return standing_for(MadeSeries, runtime.pandas().Series)(fields)


def wrapped(values: Any, index: Index, name: Name) -> Any:
    """A Series that takes over new values, or a tuple of Series for a tuple of them."""
    if isinstance(values, Undecided):
        # Each alternative is copied, since it may be an array that something else holds.
        return values.apply(lambda option: wrapped(option.copy(), index, name))
    if isinstance(values, tuple):
        return tuple(wrapped(part, index, name) for part in values)
    base.numeric_dtype(values.dtype)
    return made_series(values, index, name)
