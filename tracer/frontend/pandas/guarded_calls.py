"""Calls on outside indexes and on timestamps, which guards make on the real objects before the graph runs."""

from __future__ import annotations

import datetime
import functools
from typing import Any

import numpy as np

from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import genuine, refuse
from tracer.frontend.core.trace import Callee, current
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, TracedArray, python_operator
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Foreign, Proxy, python_type, refusing
from tracer.frontend.pandas import base, runtime
from tracer.frontend.pandas.base import asked
from tracer.frontend.pandas.indexes import Index
from tracer.frontend.pandas.operands import unwritable

# The members of an index or a timestamp that guards compute. They change nothing, and do not read the clock.
_PROPERTIES = frozenset(
    """year month day hour minute second microsecond nanosecond dayofyear day_of_year dayofweek day_of_week weekday
    quarter days_in_month daysinmonth is_leap_year is_month_start is_month_end is_year_start is_year_end asi8 days
    seconds tz tzinfo unit freqstr nlevels is_unique has_duplicates is_monotonic_increasing is_monotonic_decreasing
    start stop step value""".split()
)
_METHODS = frozenset(
    "tz_convert tz_localize normalize floor ceil as_unit total_seconds to_julian_date get_level_values".split()
)
_CONSTANTS = (str, int, float, type(None), datetime.timedelta, np.generic, np.dtype, datetime.tzinfo)
_TIMES = (datetime.date, datetime.timedelta, datetime.tzinfo)


class Moment(Proxy):
    """The stand-in for a `Timestamp` or a `Timedelta`. Guards compute all that follows from it."""

    def __getattr__(self, name: str) -> Any:
        if not is_computable(type(self.real_), name):
            refuse(f"`{name}` cannot be traced on this {type(self.real_).__name__}")
        return member(self, type(self.real_), name)

    def __bool__(self) -> bool:
        return bool(computed(bool, self))


def is_computable(kind: type, name: str) -> bool:
    return hasattr(kind, name) and name in (_METHODS if callable(getattr(kind, name)) else _PROPERTIES)


def member(owner: object, kind: type, name: str) -> Any:
    """`owner.name`, for a name that `is_computable` accepts."""
    found = getattr(kind, name)
    return (
        (lambda *args, **kwargs: computed(found, owner, *args, **kwargs))
        if callable(found)
        else computed(getattr, owner, name)
    )


def computed(function: Callee, /, *args: object, **kwargs: object) -> Any:
    """The stand-in for `function(*args, **kwargs)`. Each argument is an outside index, a moment or a constant."""
    given, options = list(map(_for_guards, args)), {name: _constant(x) for name, x in kwargs.items()}
    shown = (x.path_.label if isinstance(x, Proxy) else repr(x) for x in given)
    label = f"{function.__name__.strip('_')}({', '.join(shown)})"
    function = functools.partial(function, **options) if options else function
    operands = [x.path_ if isinstance(x, Proxy) else x for x in given]
    try:
        result = function(*(x.real_ if isinstance(x, Proxy) else x for x in given))
    except Exception as error:
        failure = Call(runtime.error_of, function, *operands)
        current().guards.require(failure, "==", (type(error), error.args), f"{label} raises the same error")
        raise genuine(error) from None
    path = Call(function, *operands).named(label)
    if isinstance(result, datetime.tzinfo):
        asked(repr, Proxy(result, path), about=label)
        return result
    found = boundary().admit(result, path)
    # Each use gets an object of its own, as in pandas.
    if isinstance(found, TracedArray):
        return found.copy() if result.base is None else unwritable(found)
    return found.view_().shown_() if isinstance(found, Index) else found


def _constant(item: object) -> object:
    if not isinstance(item := base.known(item), _CONSTANTS):
        refuse(f"a {python_type(item).__name__} cannot be traced together with a timestamp or with this index")
    return item


def _for_guards(item: object) -> object:
    """A constant, or the `Proxy` of an object that the trace cannot change."""
    if isinstance(item, Index) and "found_" in vars(item):
        return item.found_
    is_time = isinstance(item, Moment | Foreign) and isinstance(item.real_, _TIMES)
    return item if is_time else _constant(item)


def _operator(name: str, reflected: bool = False) -> Callee:
    return lambda *operands: computed(python_operator(name), *(operands[::-1] if reflected else operands))


for _name in [*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS]:
    setattr(Moment, f"__{_name}__", _operator(_name))
for _name in BINARY_OPERATORS:
    setattr(Moment, f"__r{_name}__", _operator(_name, reflected=True))
for _name in ("hash", "repr", "setattr", "array"):
    setattr(Moment, f"__{_name}__", refusing("this use of {label}, {type}, cannot be traced"))
