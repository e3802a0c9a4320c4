"""Python's built-in functions and classes, where stand-ins need more than their special methods."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.capture import copying, hooks, objects, prelude
from tracer.capture.objects import Super, real_class
from tracer.capture.proxies import python_type, recording
from tracer.capture.text import text
from tracer.control import iterables
from tracer.control.branches import has_runs, length, negated
from tracer.control.iterables import Counted, CountedIterator, TracedRange
from tracer.ir import dims
from tracer.numpy_api.operands import known_dim
from tracer.tracing.dispatch import StandIn, call, mapped
from tracer.tracing.trace import TRACED_CODE, Unsupported
from tracer.tracing.values import Traced, TracedArray, TracedNumber, from_dim

BUILTINS: dict[Any, Callable[..., Any]] = {
    enumerate: iterables.enumerated,
    zip: iterables.zipped,
    reversed: iterables.backwards,
    np.ndenumerate: iterables.enumerated_elements,
    np.ndindex: iterables.all_indices,
    copy.copy: copying.shallow_copy,
    copy.deepcopy: copying.deep_copy,
    itertools.count: iterables.counting,
    itertools.product: iterables.combined,
    bool: lambda item=False, /: hooks.truth(item),
    str: functools.partial(text, str),
    repr: functools.partial(text, repr),
    format: functools.partial(text, format),
}


def _replaces(*originals: Any) -> Callable[[Callable[..., Any]], None]:
    return lambda function: BUILTINS.update(dict.fromkeys(originals, function))


@_replaces(len)
@hooks.shallow
def _(item: Any) -> Any:
    if isinstance(item, TracedArray) and item.ndim:
        return item.shape[0]
    if isinstance(item, Counted) and not isinstance(item, CountedIterator):
        return from_dim(item.count)
    return length(item) if has_runs(item) else len(item)


@_replaces(range)
@hooks.shallow
def _(*limits: Any) -> Any:
    known = [known_dim(limit) for limit in limits]
    fixed = [limit for limit in known if isinstance(limit, int)]
    return range(*fixed) if len(fixed) == len(limits) or len(limits) > 3 else TracedRange(*limits)


@_replaces(isinstance)
@hooks.shallow
def _(item: Any, kinds: Any) -> bool:
    real = real_class(item)
    return issubclass(type(real) if isinstance(real, type) else python_type(item), mapped(real_class, kinds))


@_replaces(issubclass)
def _(cls: Any, kinds: Any) -> bool:
    return issubclass(real_class(cls), mapped(real_class, kinds))


@_replaces(type)
def _(item: Any, *more: Any) -> Any:
    if more:
        raise Unsupported("making a class cannot be traced")
    return hooks.type_of(item)


@_replaces(callable)
@hooks.shallow
def _(item: Any) -> bool:
    return any("__call__" in vars(base) for base in python_type(item).__mro__)


@_replaces(hasattr)
@hooks.shallow
def _(item: Any, name: str) -> bool:
    by_type = isinstance(item, StandIn) or python_type(item) in (list, dict, range)
    return hasattr(python_type(item) if by_type else item, name)


@_replaces(getattr)
@hooks.shallow
def _(item: Any, name: Any, *default: Any) -> Any:
    if isinstance(item, StandIn) and default and not hasattr(python_type(item), str(name)):
        return default[0]
    return getattr(item, str(name), *default)


@_replaces(super)
def _(*args: Any) -> Any:
    if not args:
        frame = sys._getframe()
        while "__class__" not in frame.f_code.co_freevars or not dict.get(frame.f_globals, TRACED_CODE):
            frame = frame.f_back  # type: ignore[assignment]
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return Super(real_class(args[0]), args[1])


def _always(item: Any) -> bool:
    return True


def _itself(item: Any) -> Any:
    return item


@_replaces(sum)
def _(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, list | tuple) and not any(isinstance(item, StandIn) for item in (*items, start)):
        return sum(items, start)
    return prelude.traced(prelude.total)(items, _always, _itself, start)


def _extreme(original: Any, beats: Callable[[Any, Any], Any], *args: Any, key: Any = None, **default: Any) -> Any:
    if len(args) > 1 and key is None and all(python_type(x) is int for x in args):
        known: list[Any] = [x.dim if isinstance(x, TracedNumber) else x for x in args]
        if None not in known and any(isinstance(x, Traced) for x in args):
            return from_dim(functools.reduce(dims.minimum if original is min else dims.maximum, known))
    source = iterables.counted(args[0]) if len(args) == 1 else None
    if source is None:
        items = list(args if len(args) > 1 else args[0])
        if not items or (key is None and not any(isinstance(item, StandIn) for item in items)):
            return original(items, **default)
        return prelude.traced(prelude.extreme)(items[0], items[1:], key or _itself, beats)

    def of_some() -> Any:
        rest = Counted(source.count - 1, lambda position: source.item(position + 1))
        return prelude.traced(prelude.extreme)(source.item(0), rest, key or _itself, beats)

    return hooks.branch(from_dim(source.count) > 0, of_some, lambda: original((), **default))


BUILTINS[min] = functools.partial(_extreme, min, operator.lt)
BUILTINS[max] = functools.partial(_extreme, max, operator.gt)
BUILTINS[any] = lambda items: prelude.traced(prelude.finds)(items, True)
BUILTINS[all] = lambda items: negated(prelude.traced(prelude.finds)(items, False))
BUILTINS.update({operator.is_: hooks.same, operator.is_not: hooks.not_same, operator.not_: hooks.negated})
# These keep a run as it is, where other generic functions would have it counted out item by item.
BUILTINS[list] = lambda items=(): list(items)
BUILTINS[tuple] = lambda items=(): tuple(items)


@_replaces(dataclasses.is_dataclass)
def _(item: Any) -> bool:
    return dataclasses.is_dataclass(real_class(item) if isinstance(item, type) else python_type(item))


@_replaces(dataclasses.fields)
def _(item: Any) -> Any:
    fields = dataclasses.fields(real_class(item) if isinstance(item, type) else python_type(item))
    return tuple(types.SimpleNamespace(name=field.name, init=field.init) for field in fields)


@_replaces(dataclasses.replace)
def _(instance: Any, /, **changes: Any) -> Any:
    cls = python_type(instance)
    kept = [field.name for field in dataclasses.fields(cls) if field.init and field.name not in changes]
    return objects.instantiate(cls, (), {name: getattr(instance, name) for name in kept} | changes)


@_replaces(np.errstate)
def _(**modes: Any) -> Any:
    if not set(modes.values()) <= {"ignore", "warn", None}:
        raise Unsupported("floating-point errors are to be raised or reported, which only NumPy can do")
    return contextlib.nullcontext()


@_replaces(print)
def _(*args: Any, **kwargs: Any) -> None:
    trace = recording()
    with trace.for_the_stripper() if trace.strips_debugging else contextlib.nullcontext():
        trace.effects.perform(print, args, kwargs, "print")


@_replaces(round)
@hooks.shallow
def _(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, TracedNumber) or number.kind is not float or ndigits is None:
        return call(round, number, ndigits)
    # Python rounds the exact decimal value, which takes its own routine.
    places, value = operator.index(ndigits), number.value
    return TracedNumber(recording().routine(lambda x: [round(float(x), places)], [value], [value.type], "round")[0])
