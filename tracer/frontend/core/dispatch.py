"""The tables of lowerings, and the dispatch of a call to its lowering.

A *lowering* is the traced form of a NumPy function, method or attribute: it takes stand-ins and adds nodes to the
graph. A call that has no lowering is handed to `Trace.call_in_python`.
"""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.ir.graph import next_node_id

_Function = TypeVar("_Function", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[..., Any]] = {}
# For modules that we do not import: maps the module and the name of a function to its lowering.
BY_NAME: dict[tuple[str, str], Callable[..., Any]] = {}
_NAMED_MODULES: set[str] = set()
# These make large arrays out of small arguments, so they are traced even where every argument is known.
ALWAYS_TRACED: set[Any] = set()
_TAKE_DEVICE = {np.empty, np.zeros, np.ones, np.full, np.empty_like, np.zeros_like, np.ones_like, np.full_like}
_TAKE_DEVICE |= {np.arange, np.asanyarray, np.asarray, np.astype, np.eye, np.from_dlpack, np.linspace}
# The exact types of the arguments that a lowering takes as they are: they hold nothing, and decide nothing.
SIMPLE_TYPES: set[type] = {type(None), bool, int, float}
# Each undecided argument at least doubles the number of cases to trace.
_MOST_UNDECIDED = 5
_TREES = list, tuple, dict, slice


class NoLowering(Exception):
    """This use of a function cannot be compiled, though NumPy can run it. Raise it before writing to any array."""


class StandIn:
    """The base of everything that takes the place of a value whose content is known only at run time."""

    __slots__ = ()

    def known(self) -> Any:
        """The real object. Refuses the trace if that is known only at run time."""
        refuse("Python needs a value that is known only at run time")

    def made_by(self, function: Callee, args: Args, kwargs: Kwargs) -> None:
        """Tells the stand-in that it is the result of `function(*args, **kwargs)`."""


def on_known(function: Callee) -> Callable[..., Any]:
    """Makes a special method that applies `function` to the real object behind a stand-in."""
    return lambda self, *args: function(self.known(), *args)


class Undecided(StandIn):
    """A stand-in for one of several objects, such as an int or None. Which one is known only at run time."""

    def apply(self, function: Callable[[Any], Any]) -> Any:
        """Traces `function` on each alternative, in the sides of a branch, and returns the merged result."""
        raise NotImplementedError


class Overriding(StandIn):
    """A stand-in that decides what each lowered call on it does, as `__array_function__` lets a real object decide."""

    __slots__ = ()

    def override_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        """Traces `function(*args, **kwargs)`, which has this stand-in among the leaves of its arguments."""
        raise NotImplementedError


class Rebuilt(StandIn):
    """A stand-in that leaves a trace as the result of a call, which is made once the graph has run."""

    __slots__ = ()

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        """The function that makes the real object, and its arguments, which may be stand-ins."""
        raise NotImplementedError


def implements(*functions: Callee, always: bool = False) -> Callable[[_Function], _Function]:
    """Registers a lowering for NumPy functions. It must take their parameters, or those of them that it supports.

    With `always`, the lowering is used even if no argument is a stand-in.
    """

    def register(implementation: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        ALWAYS_TRACED.update(functions if always else ())
        return implementation

    return register


def implements_by_name(module: str, name: str, always: bool = False) -> Callable[[_Function], _Function]:
    """Like `implements`, for `module.name`, without importing the module. The first argument is the real function."""

    def register(implementation: _Function) -> _Function:
        BY_NAME[module, name] = implementation
        _NAMED_MODULES.add(module)
        ALWAYS_TRACED.update([(module, name)] * always)
        return implementation

    return register


def key_of(function: Callee) -> Any:
    """What the tables know a function by: its module and name if it is in `BY_NAME`, and otherwise itself."""
    names = getattr(function, "__name__", ""), getattr(function, "__qualname__", "")
    keys = ((module, name) for module in _NAMED_MODULES for name in names if (module, name) in BY_NAME)
    return next((key for key in keys if _named(*key) is function), function)


def _named(module: str, name: str) -> object:
    """The function `module.name`. The name may be that of a class method, such as "DataFrame.from_dict"."""
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    return getattr(found, "__func__", found) if "." in name else found


def implementation_of(function: Callee) -> Callable[..., Any] | None:
    if function in FUNCTIONS:
        return FUNCTIONS[function]
    return _bound(BY_NAME[key], function) if (key := key_of(function)) in BY_NAME else None


_bound = functools.cache(functools.partial)


def method(*names: str) -> Callable[[_Function], _Function]:
    def register(implementation: _Function) -> _Function:
        METHODS.update(dict.fromkeys(names, implementation))
        return implementation

    return register


def attribute(name: str) -> Callable[[_Function], _Function]:
    def register(implementation: _Function) -> _Function:
        ATTRIBUTES[name] = implementation
        return implementation

    return register


def converting(implementation: Callee) -> Callable[..., Any]:
    """Wraps a lowering that turns its first argument into Python numbers, so that autograd can see the conversion."""

    @functools.wraps(implementation)
    def convert(*args: object, **kwargs: object) -> Any:
        return implementation(*map(current().before_conversion, args[:1]), *args[1:], **kwargs)

    return convert


def leaves(tree: object) -> Iterator[Any]:
    """The objects inside nested lists, tuples, dicts (their values) and slices, in order."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if not isinstance(item, _TREES):
            yield item
        elif isinstance(item, list | tuple):
            pending += reversed(item)
        elif isinstance(item, dict):
            pending += reversed(item.values())
        else:
            pending += [item.step, item.stop, item.start]


def mapped(function: Callable[[Any], Any], tree: object) -> Any:
    """`tree` with `function` applied to its leaves."""
    if not isinstance(tree, _TREES):
        return function(tree)
    if isinstance(tree, list | tuple):
        items = [mapped(function, item) for item in tree]
        if isinstance(tree, tuple):
            # Some classes of tuple, such as that of `sys.version_info`, cannot be made again.
            is_same = type(tree) is not tuple and all(map(operator.is_, items, tree))
            return tree if is_same else tuple.__new__(type(tree), items)
        return items
    if isinstance(tree, dict):
        entries = {key: mapped(function, item) for key, item in tree.items()}
        if type(tree) in (collections.OrderedDict, collections.defaultdict, collections.Counter):
            dict.update(same_kind := tree.copy(), entries)
            return same_kind
        return entries
    return slice(*mapped(function, (tree.start, tree.stop, tree.step)))


def decided(function: Callee, *args: object, **kwargs: object) -> Any:
    """Calls `function`, once for each alternative if an argument is undecided."""
    undecided = {id(leaf): leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Undecided)}
    if not undecided:
        return function(*args, **kwargs)
    if len(undecided) > _MOST_UNDECIDED:
        refuse(f"the types of more than {_MOST_UNDECIDED} arguments of one call depend on run-time values")
    open_one = next(iter(undecided.values()))

    def with_alternative(alternative: object) -> Any:
        new_args, new_kwargs = mapped(lambda leaf: alternative if leaf is open_one else leaf, (args, kwargs))
        return decided(function, *new_args, **new_kwargs)

    return open_one.apply(with_alternative)


def shallow(function: Callee) -> Callable[..., Any]:
    """Makes `function` branch on its undecided arguments. Unlike `decided`, it does not look inside containers."""

    @functools.wraps(function)
    def deciding(*args: object) -> Any:
        for position, arg in enumerate(args):
            if isinstance(arg, Undecided):
                return arg.apply(lambda option, at=position: deciding(*args[:at], option, *args[at + 1 :]))  # type: ignore[misc]
        return function(*args)

    return deciding


@functools.lru_cache(maxsize=4096)
def _why_unfit(implementation: Callee, count: int, keywords: tuple[str, ...]) -> str | None:
    """Why a function cannot take so many positional arguments and these keywords, if it cannot."""
    try:
        _signature(implementation).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    return None


_signature = functools.cache(inspect.signature)


def _are_simple(args: Args, kwargs: Kwargs) -> bool:
    return SIMPLE_TYPES.issuperset(map(type, (*args, *kwargs.values())))


def lowered(original: Any, implementation: Callable[..., Any] | None, /, *args: object, **kwargs: object) -> Any:
    """Traces a call of `original` by its lowering, `implementation`.

    If there is none, or it does not support these arguments, `original` is left to run in Python.
    """
    trace, is_simple = current(), _are_simple(args, kwargs)

    def attempt(*args: object, **kwargs: object) -> Any:
        for leaf in () if is_simple else leaves((args, kwargs)):
            if isinstance(leaf, Overriding):
                return leaf.override_(original, args, kwargs)
        if not trace.calls:
            trace.call_began = next_node_id()
        trace.calls.append((original, args, kwargs))
        try:
            if implementation is None:
                raise NoLowering
            if problem := _why_unfit(implementation, len(args), tuple(kwargs)):
                raise NoLowering(f"these arguments ({problem})")
            result = implementation(*args, **kwargs)
        except NoLowering as gap:
            why = f"has no compiled form for {gap}" if gap.args else "has no compiled form"
        else:
            if isinstance(result, StandIn):
                result.made_by(original, args, kwargs)
            return result
        finally:
            trace.calls.pop()
        return trace.call_in_python(original, args, kwargs, why)

    if is_simple:
        return attempt(*args, **kwargs)
    args, kwargs = mapped(trace.operand, (args, kwargs))
    return decided(attempt, *args, **kwargs)


def call(function: Callee, /, *args: object, **kwargs: Any) -> Any:
    """Calls a NumPy function on values that may be traced."""
    if not _are_simple(args, kwargs):
        args, kwargs = mapped(current().operand, (args, kwargs))
    if function in _TAKE_DEVICE and "device" in kwargs:
        # NumPy has one device, and refuses any other.
        np.empty(0, device=kwargs.pop("device"))
    traced = any(isinstance(leaf, StandIn) for leaf in leaves((args, kwargs))) or key_of(function) in ALWAYS_TRACED
    return lowered(function, implementation_of(function) if traced else None, *args, **kwargs)
