"""What rewritten code calls in place of Python's syntax."""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracer.capture import prelude
from tracer.capture.objects import Class, MadeObject, real_class
from tracer.capture.proxies import Container, Proxy, python_type, recording
from tracer.capture.text import Deferred, interpolate, text
from tracer.control.branches import Choice, branch, has_runs, length, negated, require_genuine, truth, undone
from tracer.control.forms import Describer, Passage, Spill, number_type
from tracer.control.iterables import counted, item_of
from tracer.control.loops import for_loop, while_loop
from tracer.control.state import ABSENT, Snapshot
from tracer.ir.graph import Graph
from tracer.numpy_api import indexing
from tracer.numpy_api.numbers import CONVERSIONS
from tracer.numpy_api.operands import as_dim, is_integer, known_dim, tensor
from tracer.numpy_api.shapes import narrowed
from tracer.tracing.dispatch import Undecided, leaves, mapped
from tracer.tracing.trace import Unsupported
from tracer.tracing.values import Traced, TracedArray, new_array

__all__ = ["ABSENT", "branch", "for_loop", "interpolate", "negated", "text", "truth", "while_loop"]

AssertionError, BaseException = builtins.AssertionError, builtins.BaseException


def shallow(function: Callable[..., Any]) -> Callable[..., Any]:
    """Branches on the arguments that are undecided, without looking inside containers."""

    @functools.wraps(function)
    def deciding(*args: Any) -> Any:
        for position, arg in enumerate(args):
            if isinstance(arg, Undecided):
                return arg.apply(lambda option, at=position: deciding(*args[:at], option, *args[at + 1 :]))  # type: ignore[misc]
        return function(*args)

    return deciding


def both(left: Any, right: Callable[[], Any]) -> Any:
    return branch(left, right, lambda: False if python_type(left) is bool else left)


def either(left: Any, right: Callable[[], Any]) -> Any:
    return branch(left, lambda: True if python_type(left) is bool else left, right)


def _path(item: Any) -> Any:
    return item.path if isinstance(item, TracedArray) else item.path_ if isinstance(item, Proxy) else None


@shallow
def same(a: Any, b: Any) -> Any:
    trace = recording()
    if real_class(a) is real_class(b):
        return True
    if python_type(a) is not python_type(b):
        return False
    if (first := _path(a)) and (second := _path(b)):
        trace.guards.require(f"{first.code} is not {second.code}", f"{first.label} is not {second.label}")
    elif id(a) in trace.known_objects and id(b) in trace.known_objects and isinstance(a, tuple | frozenset):
        raise Unsupported("`is` between tuples or sets from outside the function cannot be traced")
    elif python_type(a) in (bool, np.bool):
        return truth(a == b)
    elif isinstance(a, TracedArray):
        merged = {alias.copy.storage for region in trace.regions for alias in region.aliases}
        if not merged.isdisjoint([a.view_of.storage, b.view_of.storage]):
            raise Unsupported("whether two arrays are the same object depends on run-time values")
    elif isinstance(a, Traced | Deferred) or isinstance(b, Traced | Deferred):
        raise Unsupported("`is` between numbers or strings cannot be traced")
    return False


def not_same(a: Any, b: Any) -> Any:
    return negated(same(a, b))


@shallow
def within(item: Any, container: Any) -> Any:
    if isinstance(container, TracedArray):
        return truth((container == item).any())
    if isinstance(item, Traced) and not isinstance(item, TracedArray):
        if isinstance(container, range) and container.step == 1 and is_integer(item):
            return truth((item >= container.start) & (item < container.stop))
        if isinstance(container, tuple | list | set | frozenset) and all(map(number_type, container)):
            return functools.reduce(operator.or_, (truth(item == other) for other in container), False)
    return item in container


def not_within(item: Any, container: Any) -> Any:
    return negated(within(item, container))


@shallow
def type_of(item: Any) -> Any:
    return recording().admit_fixed(type(real_class(item)) if isinstance(item, Class) else python_type(item), "")


def without_runs(item: Any) -> Any:
    if has_runs(item):
        raise Unsupported("this use of a list whose length is known only at run time cannot be traced")
    return item


def matchable(item: Any) -> Any:
    """Patterns ask the type of their subject, and `is` of None and the bools, where no stand-in can answer."""
    is_bool = isinstance(item, Traced) and item.python_type is bool
    return without_runs(item.known() if is_bool or isinstance(item, Undecided) else item)


def iterable(item: Any) -> Any:
    return counted(item) if has_runs(item) else item


def catching(kinds: Any) -> Any:
    """Evaluated while Python looks for a handler."""
    error = sys.exception()
    if isinstance(error, Unsupported):
        return ()
    if isinstance(error, Exception):
        require_genuine(error)
    kinds = mapped(real_class, kinds)
    if getattr(error, "is_unbuilt", False) and isinstance(error, kinds):
        raise Unsupported(f"catching a {type(error).__name__}, which has methods of its own, cannot be traced")
    return kinds


@contextlib.contextmanager
def managed(manager: Any) -> Iterator[Any]:
    """The subject of a `with`. The user's own `__exit__` has to run if a check fails inside."""
    trace, is_users = recording(), isinstance(manager, Proxy | MadeObject)
    with manager as value:
        trace.open_contexts += is_users
        try:
            yield value
        except Exception as error:
            require_genuine(error)
            raise
        finally:
            trace.open_contexts -= is_users


def indexable(item: Any) -> Any:
    return _Sequence(item) if isinstance(item, list | tuple) or python_type(item) is list else item


class _Sequence:
    """A list or a tuple, for one subscript whose key may be traced."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        items = self._items
        if isinstance(key, Undecided):
            return key.apply(self.__getitem__)
        if has_runs(items):
            return self._of_runs(key)
        if not isinstance(key, Traced) or isinstance(known_dim(key), int):
            return items[key]
        items = items.plain_() if isinstance(items, Container) else items
        kinds = set(map(number_type, items))
        if len(kinds) != 1 or (kind := kinds.pop()) is None:
            return items[key]
        picked = tensor(list(items))[key + 0]
        return CONVERSIONS[kind](picked) if kind in CONVERSIONS else picked

    def _of_runs(self, key: Any) -> Any:
        items = self._items
        if type(key) is int:
            fixed = items[: key + 1] if key >= 0 else items[key:]
            if len(fixed) == (key + 1 if key >= 0 else -key) and not has_runs(fixed):
                return items[key]
        count = as_dim(length(items))
        if not isinstance(key, slice):
            return item_of(items, indexing.position(key, count, IndexError("list index out of range")))
        (run,) = items if len(items) == 1 else _as_one_run(items)
        start, step, taken = indexing.window(key, count)
        columns = [narrowed(new_array(column), 0, start, step, taken).value for column in run.columns]
        return [Spill(run.item, taken, columns, run.witness)]

    def __setitem__(self, key: Any, value: Any) -> None:
        without_runs(self._items)[key] = value

    def __delitem__(self, key: Any) -> None:
        del without_runs(self._items)[key]


def joined(separator: str, parts: Any) -> Any:
    return text(str.join, separator, list(parts))


def unpacking(function: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda item: function(*iterable(item))


def collect(items: Any, test: Callable[[Any], Any], element: Callable[[Any], Any]) -> Any:
    """A list comprehension."""
    return prelude.traced(prelude.collect)(items, test, element)


def consume(function: Any, items: Any, test: Callable[[Any], Any], element: Callable[[Any], Any]) -> Any:
    """A call of `sum`, `min` or `max` on a generator expression."""
    real = function.real_ if isinstance(function, Proxy) else None
    if real is sum:
        return prelude.traced(prelude.total)(items, test, element)
    if real in (min, max):
        return function(collect(items, test, element))
    return function(element(item) for item in iterable(items) if test(item))


def _as_one_run(items: list[Any]) -> list[Any]:
    """Only for numbers and tuples of them, which have no identity to lose."""
    if not all(isinstance(leaf, Spill) or number_type(leaf) for leaf in leaves(items)) or any(
        type(x) is list for x in items
    ):
        without_runs(items)
    form, passage = Describer(lambda item: False, set(), Choice).tail([items]), Passage()
    if any(type.shape for type in form.item.types()):
        without_runs(items)
    form.lower(items, passage)
    return form.lift(iter(passage.values), Passage())


def is_stripped(test: Callable[[], Any]) -> bool:
    """Under the debug stripper, traces an `assert` aside, where nothing depends on it."""
    trace = recording()
    if trace.strips_debugging:
        region = trace.new_region()
        with trace.for_the_stripper(), undone(Snapshot([test]), region):
            trace.node("assert", tensor(truth(test())).value, error="AssertionError", message="")
        if region.graph.nodes and region.graph.nodes[-1].op == "assert":
            trace.node("cond", trace.constant(True), regions=[region.graph, Graph(name="region")], what="assert")
    return trace.strips_debugging
