"""Traces changes to the settings of `warnings` and of NumPy's errors that the function itself puts back."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import StandIn, mapped
from tracer.frontend.core.paths import Call, Constant
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Callee, Journal
from tracer.frontend.objects.instances import real_class
from tracer.frontend.recording.recording import recording

_KINDS = "divide", "over", "under", "invalid"
_WRAPPER = np.errstate()(lambda: None).__code__


class _CatchWarnings:
    """`warnings.catch_warnings`. Its filters really hold while tracing, and are set again for calls into Python."""

    stands_for_ = warnings.catch_warnings

    def __init__(self, *, record: bool = False, action: Any = None, **rule: Any) -> None:
        if record or "module" in rule:
            refuse("recording warnings cannot be traced")
        self._real, self._action, self._rule = warnings.catch_warnings(), action, rule

    def __enter__(self) -> None:
        trace = recording()
        self._real.__enter__()
        self._around, trace.warning_filters = trace.warning_filters, (trace.regions[-1], trace.warning_filters[1])
        trace.open_settings.append(self._real)
        if self._action is not None:
            _add_filter(warnings.simplefilter, self._action, **self._rule)

    def __exit__(self, *error: object) -> None:
        trace = recording()
        if trace.open_settings[-1:] != [self._real] or trace.warning_filters[0] is not trace.regions[-1]:
            refuse("`catch_warnings` is left out of turn")
        trace.warning_filters = self._around
        trace.open_settings.pop().__exit__(None, None, None)


def _add_filter(add: Callable[..., None], *args: object, **kwargs: object) -> None:
    trace = recording()
    region, filters = trace.warning_filters
    if region is not trace.regions[-1]:
        refuse("changing the filters of `warnings` can be traced only directly inside `catch_warnings`")
    args, kwargs = mapped(lambda x: x.known() if isinstance(x, StandIn) else real_class(x), (args, kwargs))
    before = list(warnings.filters)
    add(*args, **kwargs)
    for action, _, category, *_ in (x for x in warnings.filters if x not in before):
        if action == "error" and issubclass(RuntimeWarning, category):
            refuse("floating-point warnings are to be raised, which only NumPy can do")
    trace.warning_filters = region, (*filters, functools.partial(add, *args, **kwargs))


def _modes() -> Journal:
    """What the function has changed of `np.geterr()`. Kernels report nothing, so the changes need not be made."""
    trace = recording()

    def original(kind: str) -> str:
        trace.guards.require(Call(np.geterr), "==", np.geterr(), "NumPy reports the same errors")
        return str(np.geterr()[kind])  # type: ignore[literal-required]

    def begin() -> Journal:
        trace.journals.append(modes := Journal(original))
        trace.final_checks.append(require_put_back)
        return modes

    def require_put_back() -> None:
        if any(type(mode) is not str or mode != original(kind) for kind, mode in _modes().items()):
            refuse("`np.seterr` changes a setting that the function does not put back")

    modes: Journal = trace.recall_at_top("error modes", begin)
    return modes


def _chosen(all: str | None = None, **modes: str | None) -> dict[str, str]:
    if unknown := modes.keys() - set(_KINDS):
        refuse(f"the option {min(unknown)!r} for floating-point errors cannot be traced")
    chosen = {kind: mode for kind in _KINDS if (mode := modes.get(kind) or all) is not None}
    if not set(chosen.values()) <= {"ignore", "warn"}:
        refuse("floating-point errors are to be raised or reported, which only NumPy can do")
    return chosen


def _geterr() -> dict[str, Any]:
    modes = _modes()
    return {kind: modes[kind] if kind in modes else modes.original(kind) for kind in _KINDS}


def _seterr(all: str | None = None, *each: str | None, **modes: str | None) -> dict[str, Any]:
    before = _geterr()
    _modes().update(_chosen(all, **dict(zip(_KINDS, each)), **modes))
    return before


class _ErrState:
    stands_for_ = np.errstate

    def __init__(self, **modes: str | None) -> None:
        self._chosen = _chosen(**modes)

    def __enter__(self) -> None:
        self._before = dict(modes := _modes())
        modes.update(self._chosen)

    def __exit__(self, *error: object) -> None:
        (modes := _modes()).clear()
        modes.update(self._before)


def _under_errstate(function: Any, /, *args: object, **kwargs: object) -> Any:
    """Calls what `@np.errstate(...)` has made of a function."""
    (state,) = (cell.cell_contents for cell in function.__closure__ if isinstance(cell.cell_contents, np.errstate))
    inner = recording().admit(function.__wrapped__, Constant(function).named(function.__name__).attr("__wrapped__"))
    with _ErrState(**{kind: getattr(state, f"_{kind}") for kind in ("all", *_KINDS)}):
        return inner(*args, **kwargs)


_HANDLERS: dict[Any, Callable[..., Any]] = {
    warnings.catch_warnings: _CatchWarnings,
    **{add: functools.partial(_add_filter, add) for add in (warnings.simplefilter, warnings.filterwarnings)},
    **{np.geterr: _geterr, np.seterr: _seterr, np.errstate: _ErrState},
}


def handler(function: Callee) -> Callable[..., Any] | None:
    if getattr(function, "__code__", None) is _WRAPPER:
        return functools.partial(_under_errstate, function)
    return _HANDLERS.get(function)
