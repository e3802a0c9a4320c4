"""Calls of pure functions that have no lowering: folded if their arguments are constants, or else made at run time."""

from __future__ import annotations

import warnings
from types import FunctionType
from typing import Any

import numpy as np

from tracer.frontend.control.segments import StackedSegment
from tracer.frontend.core import layout, pure_functions
from tracer.frontend.core.dispatch import NoLowering, StandIn, leaves, mapped
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.user_code import user_line
from tracer.frontend.core.values import Traced, TracedArray, new_array
from tracer.frontend.numpy.basics import numbers
from tracer.frontend.numpy.basics.operands import constant_array
from tracer.frontend.objects.instances import MadeObject
from tracer.frontend.objects.proxies import Foreign, Proxy, described
from tracer.frontend.objects.text import Deferred
from tracer.frontend.recording.effects import is_plain_data
from tracer.frontend.recording.recording import recording
from tracer.frontend.recording.rendering import Lent
from tracer.ir import dims

_IMMUTABLE = (int, float, complex, str, bytes, range, type, type(None), type(...), np.generic, np.dtype)
# A smaller array is copied sooner than a view of it is made.
_FEWEST_LENT = 1 << 12
_DESCRIPTIONS = (np.finfo, np.iinfo, np.__array_namespace_info__)


def call(function: Callee, args: Args, kwargs: Kwargs, what: str, why: str) -> Any:
    """Traces a call of a pure function, or refuses it. `what` names the function, and `why` says what is missing.

    Constant arguments are folded now. A number that follows from guarded numbers is computed by the guards. Anything
    else becomes a callback, whose result has the type that a call on sample arguments gives.
    """
    trace, given = recording(), list(leaves((args, kwargs)))
    outside = [leaf for leaf in given if isinstance(leaf, Proxy)]
    for item in outside:
        require_value(item)
    passes_code = any(callable(x) and not isinstance(x, Proxy | type) and not pure_functions.is_pure(x) for x in given)
    is_untransferable = passes_code or any(isinstance(x, StackedSegment | MadeObject) for x in given)
    if is_untransferable or not pure_functions.is_pure(function):
        refuse(f"{what} {why}, and cannot run in Python from inside the graph")
    is_method = function is pure_functions.call_method
    callee, passed = (
        (getattr(type(args[0].real_), args[1], None), [args[0], *args[2:]]) if is_method else (function, args)
    )
    if pure_functions.asks_to_write(callee, passed, kwargs):
        refuse(f"{what} {why}, and may write to its argument")
    if any(isinstance(x, str | bytes) and x.lower() in ("now", "today", b"now", b"today") for x in given):
        refuse(f"{what} may read the clock")
    # The function gets copies in C order.
    is_laid_out = all(layout.is_c_ordered(x.dims, x.strides_hint) for x in given if isinstance(x, TracedArray))
    if not is_laid_out and any(isinstance(x, str) and x.upper() in ("K", "A") for x in given):
        refuse(f"{what} {why}, and depends on the layout of its argument")
    if are_constant([x for x in given if not isinstance(x, FunctionType)]):
        result, real = _on_copies(function, mapped(_known, (args, kwargs)), what)
        made = folded(result, what)
        if any(isinstance(leaf, Foreign) for leaf in leaves(made)):
            for array in (x for x in given if isinstance(x, TracedArray)):
                array.view_of.storage.escaped = f"{what} made an object that may hold it"
        return _with_views(made, result, args, real)
    recipe = None if kwargs or trace.in_region or outside else numbers.recipe(function, *args)
    if recipe and np.isscalar(recipe.example) and (number := trace.call_on_host(recipe)) is not None:
        return number
    if trace.strict:
        refuse(f"{what} {why}")
    trace.shown_objects.update((item.path_, item) for item in outside)
    sample, real = on_samples(function, args, kwargs, what)
    lent, lent_by_name = mapped(_lent, (args, kwargs))
    result = trace.effects.compute(function, lent, lent_by_name, what, sample, isinstance(function, np.ufunc))
    if not is_laid_out:
        result = mapped(lambda x: new_array(x.value, None) if isinstance(x, TracedArray) and x.ndim > 1 else x, result)
    trace.fallbacks[user_line(), f"{what} {why}"] = None
    return _with_views(result, sample, args, real)


def _lent(item: object) -> object:
    """Marks a large outside array that the trace has not changed so far, so that a call gets it without a copy."""
    trace = recording()
    if type(item) is not TracedArray or layout.nominal(dims.product(item.dims)) < _FEWEST_LENT or not trace.has_guards:
        return item
    outside = next((x for x in trace.inputs.arrays if x.storage is item.view_of.storage), None)
    if not outside or outside.memory is None or outside.is_written or not outside.memory.dtype.isnative:
        return item
    if outside.initial in trace.inputs.differentiated or any(region.runs_later for region in trace.regions):
        return item
    # A loop that writes the array later in its body learns from this read that it has to carry it.
    outside.storage.read()
    outside.is_lent = True
    return Lent(item.view_of, item.strides_hint, item.writeable)


def are_constant(arguments: object) -> bool:
    """Whether a call on these gives the same result in each call of the trace."""
    given = list(leaves(arguments))
    are_folded = all(recording().is_folded(x) for x in given if isinstance(x, Proxy))
    is_data = are_folded and not any(isinstance(x, MadeObject | FunctionType) for x in given)
    return is_data and all(_is_constant(x) for x in given if isinstance(x, StandIn))


def require_value(item: Proxy) -> None:
    if not isinstance(item, Foreign) or not pure_functions.is_value(item.real_):
        refuse(f"{item.path_.label} is {described(item.real_)}, which cannot be traced here")


def _is_constant(item: StandIn) -> bool:
    is_computed_once = isinstance(item, Traced) and not item.recipe and recording().is_constant(item.value)
    return is_computed_once or isinstance(item, Deferred)


def _known(item: object) -> Any:
    return item.known() if isinstance(item, StandIn) else item.real_ if isinstance(item, Foreign) else item


def _sampled(item: object) -> Any:
    if not isinstance(item, Traced):
        return _known(item)
    array = recording().sample(item.value)
    return array if isinstance(item, TracedArray) else item.python_type(array[()])


def _on_copies(function: Callee, arguments: tuple[Args, Kwargs], what: str) -> tuple[Any, Any]:
    """Calls `function` on copies of the arrays, and refuses it if it writes to one, which a read-only flag may miss.

    Returns the result, and the positional arguments that the function got.
    """
    args, kwargs = copies = mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, arguments)
    with np.errstate(all=None if recording().watches_floats else "ignore"):
        result = function(*args, **kwargs)
    pairs = zip(leaves(arguments), leaves(copies))
    if any(isinstance(old, np.ndarray) and old.tobytes() != new.tobytes() for old, new in pairs):
        refuse(f"{what} has no compiled form, and writes to its argument")
    return result, args


def on_samples(function: Callee, args: Args, kwargs: Kwargs, what: str) -> tuple[Any, Any]:
    """Like `_on_copies`, on sample arguments. An exception is a refusal, since the real ones might not raise it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _on_copies(function, mapped(_sampled, (args, kwargs)), what)
    except Exception as error:
        refuse(f"{what} raised {type(error).__name__} while its result was being learned: {error}")


def folded(result: object, what: str) -> Any:
    """Wraps a result that was computed during tracing, so that traced code cannot change any part of it unseen."""

    def constant(leaf: object) -> Any:
        if type(leaf) is np.ndarray:
            try:
                return constant_array(leaf)
            except NoLowering as gap:
                refuse(f"{gap} cannot be traced")
        if isinstance(leaf, type):
            return recording().admit_fixed(leaf, leaf.__name__)
        if isinstance(leaf, _IMMUTABLE + _DESCRIPTIONS):
            return leaf
        if not pure_functions.is_value(leaf):
            refuse(f"{what} gives a {type(leaf).__name__}, which cannot be traced")
        return recording().fold(leaf, f"{what}(...)")

    if not is_plain_data(result):
        refuse(f"{what} gives a {type(result).__name__}, which cannot be traced")
    return mapped(constant, result)


def _with_views(result: object, real_result: object, args: Args, real_args: object) -> Any:
    """Returns `result`, having noted each of its arrays that was a view of an argument in the real call."""
    for made, real in zip(leaves(result), leaves(real_result)):
        for given, real_given in zip(leaves(args), leaves(real_args)):
            are_arrays = isinstance(made, TracedArray) and isinstance(given, TracedArray)
            if are_arrays and np.may_share_memory(real, real_given):
                mirror(made.view_of, given.view_of, "a function that ran in Python returned a view")
    return result
