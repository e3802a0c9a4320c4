"""The functions that rewritten code calls in place of Python's syntax. `syntax/` refers to them by name.

`__all__` lists those that are defined elsewhere.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tracer.frontend.control.branches import Exiting, branch, negated, require_genuine, truth, undone
from tracer.frontend.control.iterables import Comprehension, Yielded, each, stepped
from tracer.frontend.control.lists import spelled_out
from tracer.frontend.control.loops import for_loop, while_loop
from tracer.frontend.control.members import member_of
from tracer.frontend.control.schemas import number_type
from tracer.frontend.control.segments import StackedSegment
from tracer.frontend.control.snapshots import ABSENT, Snapshot, cell_content
from tracer.frontend.control.windows import window_of
from tracer.frontend.core.dispatch import Rebuilt, Undecided, leaves, mapped, shallow
from tracer.frontend.core.ownership import is_stable
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import Unsupported, genuine, refuse
from tracer.frontend.core.trace import IS_DIFFERENTIATED, Callee
from tracer.frontend.core.user_code import TRACED_CODE, user_line
from tracer.frontend.core.values import Traced, TracedArray, Wrapper
from tracer.frontend.numpy.basics.operands import is_integer, tensor
from tracer.frontend.objects.instances import MadeObject, OutsideObject, PackedObject, real_class
from tracer.frontend.objects.items import are_same
from tracer.frontend.objects.proxies import LibraryFunction, Module, Proxy, python_type
from tracer.frontend.objects.text import Deferred, interpolate, text
from tracer.frontend.python.attributes import attribute, type_of
from tracer.frontend.python.hashing import displayed, keyed_method, new_dict, new_set
from tracer.frontend.python.outlined import item_at, leftovers, positions, unset, variables
from tracer.frontend.python.sequences import compare, contains, indexable, listed, positional_method, repeated
from tracer.frontend.recording.recording import recording
from tracer.ir.graph import Graph

__all__ = [
    "ABSENT",
    "Comprehension",
    "attribute",
    "branch",
    "compare",
    "displayed",
    "for_loop",
    "indexable",
    "interpolate",
    "item_at",
    "keyed_method",
    "leftovers",
    "listed",
    "negated",
    "new_dict",
    "new_set",
    "positional_method",
    "positions",
    "repeated",
    "stepped",
    "text",
    "truth",
    "type_of",
    "unset",
    "variables",
    "while_loop",
]
_DEEPEST_PATTERN = 8
AssertionError, BaseException = builtins.AssertionError, builtins.BaseException


def both(left: object, right: Callable[[], Any]) -> Any:
    """`left and right()`."""
    return branch(left, right, lambda: False if python_type(left) is bool else left)


def either(left: object, right: Callable[[], Any]) -> Any:
    """`left or right()`."""
    return branch(left, lambda: True if python_type(left) is bool else left, right)


def _path(item: object) -> Path | None:
    return item.path if isinstance(item, TracedArray) else item.path_ if isinstance(item, Proxy | Wrapper) else None


@shallow
def same(a: Any, b: Any) -> Any:
    """`a is b`."""
    trace = recording()
    if real_class(a) is real_class(b):
        return True
    are_alike = all(issubclass(python_type(x), np.ndarray | np.generic) for x in (a, b))
    if are_alike and any(isinstance(x, Wrapper) for x in (a, b)) and not (_path(a) and _path(b)):
        refuse("`is` between arrays or scalars of this kind cannot be traced")
    if python_type(a) is not python_type(b):
        return False
    if (found := are_same(a, b)) is not None:
        return found
    if (first := _path(a)) and (second := _path(b)):
        trace.guards.require(first, "is not", second, f"{first.label} is not {second.label}")
    elif id(a) in trace.known_objects and id(b) in trace.known_objects and isinstance(a, tuple | frozenset):
        refuse("`is` between tuples or sets from outside the function cannot be traced")
    elif isinstance(a, tuple) and len(a) == len(b) and any(isinstance(x, Traced) for x in leaves((a, b))):
        # A branch or a loop gives a new tuple for the one that went in.
        refuse("`is` between tuples of computed values cannot be traced")
    elif python_type(a) in (bool, np.bool):
        return truth(a == b)
    elif isinstance(a, TracedArray):
        merged = {alias.copy.storage for alias in trace.aliases}
        if window_of(a) or window_of(b) or not merged.isdisjoint([a.view_of.storage, b.view_of.storage]):
            refuse("whether two arrays are the same object depends on run-time values")
    elif isinstance(a, Rebuilt):
        refuse(f"`is` between two of {python_type(a).__name__} cannot be traced")
    elif isinstance(a, Traced | Deferred) or isinstance(b, Traced | Deferred):
        refuse("`is` between numbers or strings cannot be traced")
    return False


def not_same(a: object, b: object) -> Any:
    return negated(same(a, b))


@shallow
def within(item: object, container: Any) -> Any:
    """`item in container`."""
    if container is None or type(container) in (int, float):
        raise genuine(TypeError(f"argument of type {type(container).__name__!r} is not iterable"))
    if isinstance(container, TracedArray) or (isinstance(container, Wrapper) and container.ndim):
        return truth(operator.eq(container, item).any())
    if isinstance(item, Traced) and not isinstance(item, TracedArray):
        if isinstance(container, range) and container.step == 1 and is_integer(item):
            return truth((item >= container.start) & (item < container.stop))
        if isinstance(container, tuple | list | set | frozenset) and all(map(number_type, container)):
            # Python finds the very object, even if it is a NaN.
            return functools.reduce(operator.or_, (other is item or truth(item == other) for other in container), False)
    if isinstance(container, OutsideObject | MadeObject | PackedObject):
        return type(container).__contains__(container, item)
    return contains(container, item)


def not_within(item: object, container: object) -> Any:
    return negated(within(item, container))


def unpacked(item: object, depth: int = 1) -> Any:
    """Prepares `item` for unpacking by a `*` or by targets nested `depth` deep, by expanding its segments."""
    item = spelled_out(item)
    for part in item if depth > 1 and isinstance(item, list | tuple) else ():
        if unpacked(part, depth - 1) is not part:
            refuse(StackedSegment.UNUSABLE)
    return item


def matchable(item: Any) -> Any:
    """Prepares the subject of a `match`. Patterns test types and identity directly, which no stand-in can override."""
    # This refuses an item of a long container whose type is not known.
    for leaf in leaves(item):
        python_type(leaf)
    is_bool = isinstance(item, Traced) and item.python_type is bool
    return unpacked(item.known() if is_bool or isinstance(item, Undecided) else item, _DEEPEST_PATTERN)


def raised(error: object) -> Any:
    """The exception for `raise error` or `from error`. One that is not an `Exception` is wrapped in `Exiting`."""
    if isinstance(error, Proxy | MadeObject):
        refuse("raising an exception that was made outside the function cannot be traced")
    made = error() if isinstance(error, type) else error
    return Exiting(made) if isinstance(made, BaseException) and not isinstance(made, Exception) else made


def polled(condition: object, reader: Any, is_counted: bool, is_shallow: bool) -> Any:
    """Returns a condition that may end a loop, and notes it for `hazards` if it depends only on outside state.

    `reader` is a function that reads the variables in the condition. `is_counted` tells that the loop is a `for`.
    `is_shallow` tells that the condition does not look inside their objects, as in `limit is None`.
    """
    trace = recording()
    if is_counted and IS_DIFFERENTIATED.get():
        # A gradient cannot fall back to Python, and a `for` loop ends by itself.
        return condition
    loop = next((region for region in reversed(trace.regions) if region.is_loop), None)
    if loop is None or not trace.has_guards or not dict.get(reader.__globals__, TRACED_CODE):
        return condition
    outside, cells = {id(cell) for cell, _ in trace.cells}, reader.__closure__ or ()
    own = [cell_content(cell) for cell in cells if id(cell) not in outside]
    found = [cell_content(cell) for cell in cells]
    found += [reader.__globals__[name] for name in reader.__code__.co_names if name in reader.__globals__.real]
    # An object's own `__bool__` must not run twice.
    holds = isinstance(condition, Proxy | MadeObject | PackedObject) or truth(condition)
    # An array's shape cannot change, so only its elements can be waited for.
    can_change = (
        not isinstance(holds, bool) if isinstance(x, TracedArray) else not isinstance(x, LibraryFunction | type)
        for x in found
        if not (isinstance(x, Module) and is_stable(x.real_))
    )
    if all(_path(x) or member_of(x) for x in own) and any(can_change) and not (is_shallow and own):
        trace.polls.append((loop.graph, None if isinstance(holds, bool) else holds.value, user_line()))
    return condition


def catching(kinds: Any) -> Any:
    """The real classes for `except kinds`. No handler may catch a refusal, or an error that only a stand-in raises."""
    error = sys.exception()
    if isinstance(error, Unsupported):
        return ()
    if isinstance(error, Exiting):
        refuse(f"raising {error} inside `try` cannot be traced")
    if isinstance(error, Exception):
        require_genuine(error)
    kinds = mapped(real_class, kinds)
    if getattr(error, "is_unbuilt", False) and isinstance(error, kinds):
        refuse(f"catching a {type(error).__name__}, which has methods of its own, cannot be traced")
    return kinds


@contextlib.contextmanager
def managed(manager: contextlib.AbstractContextManager[object]) -> Iterator[Any]:
    """Wraps the subject of a `with`. It counts the user's contexts, whose `__exit__` must run if a check fails."""
    trace, is_users = recording(), isinstance(manager, Proxy | MadeObject | PackedObject | contextlib.ContextDecorator)
    with manager as value:
        trace.open_contexts += is_users
        try:
            yield value
        except Exception as error:
            if isinstance(error, Exiting) and is_users:
                refuse(f"raising {error} inside `with` cannot be traced")
            require_genuine(error)
            raise
        finally:
            trace.open_contexts -= is_users


def yielded(generator: Iterator[object], pushing: Callable[..., Any], *args: object) -> Any:
    """The result of calling a generator function, given its pulling and its pushing version."""
    return Yielded(generator, functools.partial(pushing, *args)) if recording().packs_lists() else generator


def held(generator: Iterator[object], cleans_up: bool) -> Any:
    """Keeps a generator alive until the trace ends. Collecting it could run code whose refusals would be lost."""
    recording().generators[generator] = cleans_up
    return generator


def joined(separator: str, parts: Iterable[object]) -> Any:
    return text(str.join, separator, listed(parts))


def unpacking(function: Callee) -> Callable[[Any], Any]:
    return lambda item: function(*each(item))


def is_stripped(test: Callable[[], Any]) -> bool:
    """Whether `assert` statements are stripped. If so, traces `test` in a region that the debug stripper removes."""
    trace = recording()
    if trace.strips_debugging:
        region = trace.new_region()
        with trace.for_the_stripper(), undone(Snapshot([test]), region):
            trace.node("assert", tensor(truth(test())).value, error="AssertionError", message="")
        if region.graph.nodes and region.graph.nodes[-1].op == "assert":
            trace.node("cond", trace.constant(True), regions=[region.graph, Graph(name="region")], what="assert")
    return trace.strips_debugging
