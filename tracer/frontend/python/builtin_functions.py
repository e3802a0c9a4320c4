"""`BUILTINS`: the traced forms of Python's built-in functions, and of some from the standard library.

A function is here if calling the real one on stand-ins would be wrong, or would unroll a loop.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import copy
import dataclasses
import functools
import heapq
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from tracer.frontend.control import iterables
from tracer.frontend.control.branches import negated
from tracer.frontend.control.iterables import Counted, CountedIterator, Generated, TracedRange
from tracer.frontend.control.members import Packable
from tracer.frontend.control.schemas import number_type
from tracer.frontend.control.segments import has_segments, length
from tracer.frontend.control.snapshots import Sized
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import StandIn, Undecided, call, leaves, mapped, shallow
from tracer.frontend.core.pure_functions import is_immutable
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Callee
from tracer.frontend.core.types import DTypeLike, Integer
from tracer.frontend.core.user_code import TRACED_CODE
from tracer.frontend.core.values import Traced, TracedArray, TracedNumber, Wrapper, from_dim
from tracer.frontend.numpy.basics.operands import known_dim, require
from tracer.frontend.objects import instances
from tracer.frontend.objects.classes import is_subclass
from tracer.frontend.objects.instances import Super, real_class
from tracer.frontend.objects.items import String
from tracer.frontend.objects.proxies import Foreign, python_type
from tracer.frontend.objects.text import text
from tracer.frontend.python import copying, hashing, hooks, prelude, queues, sequences, sets
from tracer.frontend.python.attributes import instances_have, require_known_type
from tracer.frontend.recording.recording import recording
from tracer.ir import dims

_MISSING = object()
BUILTINS: dict[Any, Callable[..., Any]] = {
    iter: iterables.iter_,
    itertools.chain.from_iterable: iterables.chain_from_iterable,
    enumerate: iterables.enumerate_,
    zip: iterables.zip_,
    reversed: iterables.reversed_,
    np.ndenumerate: iterables.ndenumerate,
    np.ndindex: iterables.ndindex,
    copy.copy: copying.shallow_copy,
    copy.deepcopy: copying.deep_copy,
    itertools.count: iterables.count_from,
    itertools.product: iterables.product,
    itertools.pairwise: iterables.pairwise,
    itertools.islice: iterables.islice,
    itertools.combinations: iterables.combinations,
    itertools.accumulate: iterables.accumulate,
    bool: lambda item=False, /: hooks.truth(item),
    str: functools.partial(text, str),
    repr: functools.partial(text, repr),
    format: functools.partial(text, format),
}


def _replaces(*originals: object) -> Callable[[Callable[..., Any]], None]:
    return lambda function: BUILTINS.update(dict.fromkeys(originals, function))


@_replaces(len)
@shallow
def _(item: Any) -> Any:
    if isinstance(item, TracedArray | Wrapper) and item.ndim:
        return item.shape[0]
    if isinstance(item, iterables.Countable):
        return item.__len__()  # type: ignore[attr-defined]
    if isinstance(item, Sized | Packable | String):
        return item.count_()
    if isinstance(item, Counted) and not isinstance(item, CountedIterator):
        return from_dim(item.count)
    return length(item) if has_segments(item) else len(item)


@_replaces(range)
@shallow
def _(*limits: Integer) -> Any:
    known = [known_dim(limit) for limit in limits]
    fixed = [limit for limit in known if isinstance(limit, int)]
    return range(*fixed) if len(fixed) == len(limits) or len(limits) > 3 else TracedRange(*limits)


def _real_classes(kind: object) -> Any:
    return kind.real_ if isinstance(kind, Foreign) and is_immutable(kind.real_) else real_class(kind)


@_replaces(isinstance)
@shallow
def _(item: object, kinds: object) -> bool:
    real, classes = real_class(item), mapped(_real_classes, kinds)
    if any(type(x) is type and instances_have(x, "__next__") and x is not GeneratorType for x in leaves(classes)):
        require_known_type(item)
    if isinstance(item, Wrapper) and issubclass(np.memmap, classes) != issubclass(np.ndarray, classes):
        item.require_class_()
    return is_subclass(type(real) if isinstance(real, type) else python_type(item), classes)


@_replaces(issubclass)
def _(cls: object, kinds: object) -> bool:
    return is_subclass(real_class(cls), mapped(_real_classes, kinds))


@_replaces(type)
def _(item: object, *more: object) -> Any:
    if more:
        refuse("making a class cannot be traced")
    return hooks.type_of(item)


@_replaces(callable)
@shallow
def _(item: object) -> bool:
    return instances_have(python_type(item), "__call__")


@_replaces(hasattr)
@shallow
def _(item: object, name: str) -> bool:
    if own := getattr(type(item), "has_attribute_", None):
        return bool(own(item, name))
    is_instance = isinstance(item, instances.PackedObject)
    by_type = (isinstance(item, StandIn) and not is_instance) or python_type(item) in (list, dict, set, range)
    if instances_have(python_type(item), name) if isinstance(item, Foreign | Wrapper) else by_type:
        return instances_have(python_type(item), name)
    return _attribute(item, name, _MISSING) is not _MISSING


@shallow
def _attribute(item: object, name: object, *default: object) -> Any:
    try:
        return hooks.attribute(item, str(name))
    except AttributeError:
        if not default:
            raise
        return default[0]


BUILTINS[getattr] = _attribute


@_replaces(super)
def _(*args: object) -> Any:
    if not args:
        frame = sys._getframe()
        while "__class__" not in frame.f_code.co_freevars or not dict.get(frame.f_globals, TRACED_CODE):
            frame = frame.f_back  # type: ignore[assignment]
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return Super(real_class(args[0]), args[1])


def _itself(item: object) -> Any:
    return item


@_replaces(sum)
def _(items: Iterable[Any], /, start: Any = 0) -> Any:
    if isinstance(start, str | bytes | bytearray):
        # Python refuses such a start, whatever the items are.
        return sum((), start)
    if isinstance(items, list | tuple) and not any(isinstance(item, StandIn) for item in (*items, start)):
        return sum(items, start)
    if sys.version_info >= (3, 12):
        return prelude.compensated_total(items, start, _is_unboxed_as, *_COMPENSATED)
    return prelude.fold(operator.add, items, start)


class _LongInt:
    """Names the ints past 64 bits, which `sum` treats apart from the others."""


# The types of the items whose rounding errors `sum` keeps in a float total, and in a complex one.
_REALS = float, int, bool, _LongInt
_COMPENSATED = (_REALS, (complex, np.float64, *_REALS)) if sys.version_info >= (3, 14) else ((float,), ())


@shallow
def _is_unboxed_as(item: object, *kinds: type) -> bool:
    return (number_type(item) or (type(item) is int and _LongInt)) in kinds


def _extreme(
    original: Callee, beats: Callable[[Any, Any], Any], *args: Any, key: Callee | None = None, **default: object
) -> Any:
    """`min` or `max`, whichever `original` is. `beats(a, b)` tells whether `a` replaces `b` as the best so far."""
    if len(args) > 1 and key is None and all(python_type(x) is int for x in args):
        known: list[Any] = [x.dim if isinstance(x, TracedNumber) else x for x in args]
        if None not in known and any(isinstance(x, Traced) for x in args):
            return from_dim(functools.reduce(dims.minimum if original is min else dims.maximum, known))
    if len(args) == 1 and isinstance(args[0], Generated | Undecided):
        args = (sequences.listed(args[0]),)
    source = iterables.counted(args[0]) if len(args) == 1 else None
    if source is None:
        items = list(args if len(args) > 1 else args[0])
        if not items or (key is None and not any(isinstance(item, StandIn) for item in leaves(items))):
            return original(items, **default)
        return prelude.extreme(items[0], items[1:], key or _itself, beats)

    def of_some() -> Any:
        return prelude.extreme(source.item(0), iterables.after_first(source), key or _itself, beats)

    return hooks.branch(from_dim(source.count) > 0, of_some, lambda: original((), **default))


BUILTINS[min] = functools.partial(_extreme, min, functools.partial(hooks.compare, "lt"))
BUILTINS[max] = functools.partial(_extreme, max, functools.partial(hooks.compare, "gt"))
BUILTINS[any] = lambda items: prelude.finds(items, True)
BUILTINS[all] = lambda items: negated(prelude.finds(items, False))
BUILTINS.update({operator.is_: hooks.same, operator.is_not: hooks.not_same, operator.not_: hooks.negated})
# These keep segments whole, where Python's own functions would unroll them item by item.
BUILTINS[list], BUILTINS[sorted] = sequences.listed, sequences.sorted_list
BUILTINS[tuple] = lambda items=(), /: items if type(items) is tuple else tuple(sequences.listed(items))
BUILTINS[collections.deque] = queues.deque
BUILTINS.update(hashing.CONSTRUCTORS)
BUILTINS.update({x: sets.in_any_order(x, BUILTINS[x]) for x in (sorted, min, max, sum)})
BUILTINS[filter] = lambda function, items, /: Generated(items, function or _itself)
for _name in ("heappush", "heappop", "heapreplace", "heappushpop", "heapify"):
    BUILTINS[getattr(heapq, _name)] = getattr(prelude, _name)
for _name, _side in itertools.product(("bisect", "insort"), ("left", "right")):
    BUILTINS[getattr(bisect, f"{_name}_{_side}")] = functools.partial(getattr(prelude, _name), _side == "right")


@_replaces(map)
def _(function: Callee, first: Iterable[object], /, *more: Iterable[object]) -> Any:
    if not more:
        return Generated(first, element=function)
    return Generated(iterables.zip_(first, *more), element=hooks.unpacking(function))


@_replaces(next)
def _(iterator: Iterator[object], /, *default: object) -> Any:
    # Only an expression that is written into the call, or `map`, can be one of ours. A second `next` is refused.
    is_ours = type(iterator) in (Generated, iterables.Comprehension) and len(default) < 2 and recording().packs_lists()
    return prelude.first(iterator, default) if is_ours else next(iterator, *default)


@_replaces(functools.reduce)
def _(function: Callee, items: Iterable[object], /, *initial: object) -> Any:
    if len(initial) == 1:
        return prelude.fold(function, items, *initial)
    if initial or not (source := iterables.counted(items)):
        return functools.reduce(function, items, *initial)
    sizes.require_at_least(source.count, 1, Deoptimize("there is nothing to reduce"))
    return prelude.fold(function, iterables.after_first(source), source.item(0))


@_replaces(np.fromiter)
def _(iter: Iterable[object], dtype: DTypeLike, count: int | TracedNumber = -1) -> Any:
    items = call(np.array, sequences.listed(iter), dtype)
    require((count < 0) | (count == items.shape[0]), Deoptimize("`fromiter` has more or fewer items than `count`"))
    if items.ndim != 1:
        refuse("numpy.fromiter has no compiled form for items that are sequences")
    return items


@_replaces(dataclasses.is_dataclass)
def _(item: object) -> bool:
    return dataclasses.is_dataclass(real_class(item) if isinstance(item, type) else python_type(item))


@_replaces(dataclasses.fields)
def _(item: object) -> Any:
    fields = dataclasses.fields(real_class(item) if isinstance(item, type) else python_type(item))
    return tuple(recording().admit_fixed(field, f"the field {field.name}") for field in fields)


@_replaces(dataclasses.replace)
def _(instance: object, /, **changes: object) -> Any:
    cls = python_type(instance)
    kept = [field.name for field in dataclasses.fields(cls) if field.init and field.name not in changes]
    return instances.instantiate(cls, (), {name: getattr(instance, name) for name in kept} | changes)


@_replaces(inspect.getattr_static)
@shallow
def _(item: object, name: str, *default: object) -> Any:
    if instances.has_statically(item, name) or not default:
        refuse("`inspect.getattr_static` can be traced only where it gives its default")
    return default[0]


@_replaces(vars)
def _(item: object, /) -> Any:
    return hooks.attribute(item, "__dict__")


@_replaces(print)
def _(*args: object, **kwargs: object) -> None:
    trace = recording()
    with trace.for_the_stripper() if trace.strips_debugging else contextlib.nullcontext():
        trace.effects.perform(print, args, kwargs, "print")


@_replaces(round)
@shallow
def _(number: object, ndigits: Integer | None = None) -> Any:
    if not isinstance(number, TracedNumber) or number.kind is not float or ndigits is None:
        return call(round, number, ndigits)
    # Python rounds the exact decimal value, which takes its own routine.
    places, value = operator.index(ndigits), number.value
    return TracedNumber(recording().routine(lambda x: [round(float(x), places)], [value], [value.type], "round")[0])
