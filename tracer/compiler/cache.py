"""The entries of one function, and the search for the one that serves a call."""

from __future__ import annotations

import contextvars
import functools
import gc
import itertools
import math
import operator
import sys
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from tracer.backends.errors import RunError
from tracer.backends.executable import why_no_kernels
from tracer.backends.forking import HeldOverFork
from tracer.backends.providers import on_cpu
from tracer.compiler import budgets
from tracer.compiler.calls import WARNINGS_RAISE, Request, compile_call, may_be_native
from tracer.compiler.entry import MISS, PLAIN, Blueprint, Declined, Entry, plain_entry, thinned
from tracer.compiler.gains import cost_of_compiling
from tracer.compiler.options import GLOBAL, SCOPED, Settings, get_options
from tracer.compiler.parameters import Parameters
from tracer.errors import FallbackWarning
from tracer.frontend.attempt import Refused, collector_paused, first_line
from tracer.frontend.control.branches import is_suspect
from tracer.frontend.core.guards import Guard, Guards
from tracer.frontend.core.paths import VALUES, Call
from tracer.frontend.core.spec import Spec
from tracer.frontend.core.storage import ACTIVE
from tracer.frontend.objects.inputs import History
from tracer.ir.passes.builtin import float_checks

_MOST_TRACES = 64
# After this many refusals at one place, the next entry keeps only the guards that they all had.
_REFUSALS_BEFORE_WIDENING = 8
# A piece is given up once it has had this many traces, unless each has served this many calls on average.
_MOST_TRACES_OF_A_PIECE, _CALLS_FOR_EACH_TRACE = 6, 3
# Past this many, a function is traced only while compiling costs at most this share of what its calls could save.
FREE_TRACES, SHARE_FOR_COMPILING, _LEAST_SAVING = 10, 0.5, 1.0
_FIRST_PAUSE, _LIGHT, _HEAVIER = 100, 1000, 4
# The options whose effects a user can see in the results.
_VISIBLE = "debug_stripper", "auto_mixed_precision", "fast_math", "keep_on_device"
# NumPy keeps `errstate` in a context variable. Its identity tells far faster than `np.geterr` that nothing changed.
_ERROR_STATE = getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", None)
_error_state: Callable[[], Any] = _ERROR_STATE.get if isinstance(_ERROR_STATE, contextvars.ContextVar) else object
_HAS_LOCAL_FILTERS = getattr(sys.flags, "context_aware_warnings", False)
_filters: Callable[[], Any] = (
    warnings._get_filters  # type: ignore[attr-defined, unused-ignore]
    if _HAS_LOCAL_FILTERS
    else functools.partial(getattr, warnings, "filters")
)
# Where the native dispatcher finds the same things.
_ERRORS = _ERROR_STATE if _error_state is not object else object
_FILTERS = _filters if _HAS_LOCAL_FILTERS else (vars(warnings), "filters")
# One for the process: tracing holds the GIL anyway, and a function's trace may call another function.
COMPILING = HeldOverFork()
# Whether `autograd.record()` is on. Whoever sets it also opens a scope of options, so that calls notice.
RECORDING = contextvars.ContextVar("recording", default=False)
# What the process has been warned of, and how far up the stack from that warning the user's call is.
_told, _CALLER = set[str](), 4


def _warnings_raise() -> bool:
    """Whether some `RuntimeWarning` would be an error."""
    for action, message, category, module, line in _filters():
        covers = issubclass(RuntimeWarning, category)
        if action == "error" and (covers or issubclass(category, RuntimeWarning)):
            return True
        if covers and not (message or module or line):
            break
    return False


class Cache:
    """The compiled entries of one piece of code, in a list for each set of options.

    The function is given with each call, so closures that share their code can share a cache. With `is_piece`, the code
    is a part of a function that has breaks, and is compiled only where that pays.
    """

    def __init__(
        self, settings: Settings, specs: Mapping[str, Spec], can_run_plain: bool = True, is_piece: bool = False
    ) -> None:
        self._settings, self._specs, self._can_run_plain, self._is_piece = settings, specs, can_run_plain, is_piece
        self._entries: dict[tuple[bool, ...], list[Entry]] = {}
        # The last call's entry, and its context: the entries that it chose from, and then a source and a value for
        # each thing that decided those, and last what `np.geterr` gave. The native dispatcher uses this list too.
        self.shared: list[Any] = [None, (None,) * 12]
        self.history, self.trace_count, self._calls, self.seconds_compiling = History(), 0, 0, 0.0
        # The dispatcher counts the calls that it serves.
        self.native_calls = np.zeros((), np.int64)
        # The estimates of what one call of each trace so far saves, and of what they took to compile.
        self._saving = self._cost = 0.0
        # The entries that serve only so many calls, each with what counts those down.
        self._terms: weakref.WeakKeyDictionary[Entry, Iterator[bool]] = weakref.WeakKeyDictionary()
        self._tries_harder = False
        # A call of this `_weight` is unlike those that were traced, and is judged by itself.
        self._heavy = _LIGHT
        self.retraces: deque[str] = deque(maxlen=_MOST_TRACES)
        # Whether it serves calls under `autograd.record()`, which otherwise go to the tape.
        self.is_for_the_tape = False

    @property
    def last(self) -> Entry | None:
        entry: Entry | None = self.shared[0]
        return entry

    @last.setter
    def last(self, entry: Entry | None) -> None:
        self.shared[0] = entry

    @property
    def is_native(self) -> bool:
        return may_be_native(self._settings, self.options())

    def options(self) -> dict[str, bool]:
        # A user's pass may change results on purpose, so such a function never goes to Python for a warning.
        watches = self._can_run_plain and not self._settings.passes and _warnings_raise()
        return get_options() | dict(self._settings.options) | {WARNINGS_RAISE: watches}

    def entries(self) -> list[Entry] | None:
        """The entries for the options and the error state in force, or None if calls are not to be compiled."""
        entries, _, stamp, _, scoped, _, errors, _, filters, _, _, modes = context = self.shared[1]
        if stamp is GLOBAL.stamp[0] and scoped is SCOPED.get() and filters == _filters():
            if errors is _error_state():
                return cast("list[Entry] | None", entries)
            # Each `with np.errstate(...)` makes a new state, which mostly says what the last one did.
            if np.geterr() == modes:
                self.shared[1] = *context[:6], _error_state(), *context[7:]
                return cast("list[Entry] | None", entries)
        # The dispatcher cannot tell a listener, so with one it gets a stamp that never holds.
        stamp = GLOBAL.stamp[0]
        state: tuple[Any, ...] = SCOPED, SCOPED.get(), _ERRORS, _error_state(), _FILTERS, list(_filters()), ACTIVE, None
        state = object if GLOBAL.listener else GLOBAL.stamp, stamp, *state
        options, errors = self.options(), np.geterr()
        is_plain = options["eager"] or not set(errors.values()) <= {"ignore", "warn"}
        # Compiled float checks do not detect underflow.
        is_plain = is_plain or (options[WARNINGS_RAISE] and errors["under"] == "warn")
        is_plain = (is_plain and self._can_run_plain) or (RECORDING.get() and not self.is_for_the_tape)
        found = None if is_plain else self._entries.setdefault(tuple(options.values()), [])
        if found is not None and (reason := self._lack_of_kernels(options)) and self._may_choose(options):
            # Standard operators are slower than NumPy on most array code, and by far on loops.
            found = [Entry(Blueprint(Guards(), (), why_plain=reason), None)]
        self.shared[1] = found, *state, errors
        return found

    def _lack_of_kernels(self, options: Mapping[str, bool]) -> str | None:
        """Says so, if calls would run as kernels and this installation has none. The first time, it also warns."""
        if not (options["kernels"] and on_cpu(self._settings.providers) and (cause := why_no_kernels())):
            return None
        reason = f"kernels are not available: {cause}"
        if not self._settings.strict and reason not in _told:
            _told.add(reason)
            message = f"tracer will speed nothing up, since {reason}. Decorated functions run as plain NumPy"
            warnings.warn(f"{message}, where they can.", FallbackWarning, stacklevel=_CALLER)
        return reason

    def run(
        self, entries: list[Entry], function: Callable[..., Any], parameters: Parameters, values: tuple[Any, ...]
    ) -> Any:
        """The result of the compiled call, which is compiled now if need be, or else a `Declined`."""
        self._calls += 1
        try:
            for entry in entries:
                if (result := entry.call(function, values)) is not MISS:
                    self.shared[0] = entry
                    return result
            if isinstance(found := self.entry_for(function, parameters, values), Declined):
                return found
            self.last = found
            result = found.call(function, values)
        except RunError as error:
            return after_failed_run(error, function)
        return Declined("what it reads changes with every look", first_line(function)) if result is MISS else result

    def entry_for(
        self, function: Callable[..., Any], parameters: Parameters, values: tuple[Any, ...], is_asked_for: bool = False
    ) -> Entry | Declined:
        """The entry whose guards hold, compiled now if there is none. A refusal that is not cached is a `Declined`.

        With `is_asked_for`, the user wants to see the graph, however long that takes.
        """
        with COMPILING.lock, collector_paused():
            start = time.perf_counter()
            found = self._entry_for(function, parameters, values, is_asked_for)
            if self._is_piece:
                # The trace is garbage in cycles, and would keep the driver's objects alive, such as an open file.
                gc.collect(0)
            self.seconds_compiling += time.perf_counter() - start
        return found

    def _entry_for(
        self, function: Callable[..., Any], parameters: Parameters, values: tuple[Any, ...], is_asked_for: bool
    ) -> Entry | Declined:
        options, misses = self.options(), list[tuple[int, Guard]]()
        entries = self._entries.setdefault(tuple(options.values()), [])
        entries[:] = [x for x in entries if not self._has_expired(x)]
        for entry in (x for x in entries if not is_asked_for or x not in self._terms):
            if (guard := entry.failing_guard(function, values)) is None:
                return entry
            misses.append((entry.guards.index(guard), guard))
        missed = max(misses, key=lambda miss: miss[0])[1] if misses else None
        may_choose = self._may_choose(options)
        if missed and may_choose and not is_asked_for and (pause := self._pause(values)):
            label = next(filter(None, (path.label for path in missed.subject.steps())), "")
            reason = f"it keeps being traced, as it no longer holds that {missed.about}"
            if self._is_piece:
                return Declined(reason, is_break=True, changing=label)
            (guards := Guards()).require(Call(_weight, VALUES), "<", self._heavy, "the call is no larger than those")
            declined = Declined(reason, first_line(function), is_break=True, changing=label)
            entries.append(entry := self._for_a_while(guards, declined, pause))
            return entry
        is_brief = may_choose and not is_asked_for and not self._tries_harder
        budget = budgets.OF_A_PIECE if self._is_piece else budgets.OF_A_FUNCTION if is_brief else budgets.UNLIMITED
        must_pay = self._is_piece or (may_choose and not self._specs)
        request = Request(self._settings, options, self.history, self._specs, self._is_piece, must_pay, budget)
        try:
            entry = compile_call(function, parameters, values, request)
        except RecursionError:
            if not self._is_piece:
                raise
            return PLAIN
        except Refused as refusal:
            declined = Declined(refusal.reason, refusal.source, met_at=refusal.met_at)
            guards = thinned(refusal.trace.guards.steps[: refusal.trace.guards_worth_keeping])
            declined.is_break = not refusal.error or is_suspect(refusal.error)
            if self._settings.strict or (refusal.error and not self._is_piece):
                # The user's code may be at fault, which only a run in Python can show.
                declined.may_run, declined.guards, declined.among = refusal.error is not None, guards, entries
                return declined
            declined.is_break, guards = True, _widened(guards, declined, entries)
            if refusal.is_too_large and is_brief and not self._is_piece:
                entry = self._for_a_while(guards, declined, budgets.CALLS_BEFORE_TRYING_HARDER)
            else:
                entry = plain_entry(guards, declined, self.is_native)
            entry.cost = cost_of_compiling(refusal.trace)
        self._remember(entry, entries, missed)
        self._heavy = max(self._heavy, _HEAVIER * _weight(values))
        return entry

    def _may_choose(self, options: Mapping[str, bool]) -> bool:
        """Whether Python may run a call just because that is faster. It may not if the user has asked for more."""
        settings, asks_for_more = self._settings, any(options[name] for name in _VISIBLE)
        is_plain = not (settings.strict or settings.passes or asks_for_more) and on_cpu(settings.providers)
        return self._is_piece or (self._can_run_plain and is_plain and not self.is_for_the_tape)

    def _pause(self, values: tuple[Any, ...]) -> int:
        """For how many calls nothing more should be traced, since the traces so far have not paid for themselves."""
        calls = self._calls + int(self.native_calls)
        if self._is_piece:
            return self.trace_count >= _MOST_TRACES_OF_A_PIECE and calls < _CALLS_FOR_EACH_TRACE * self.trace_count
        if self.trace_count < FREE_TRACES or _weight(values) >= self._heavy:
            return 0
        saving = max(self._saving / self.trace_count, _LEAST_SAVING)
        # The next trace might save far more than these, so a pause at most doubles the calls so far.
        return min(max(0, math.ceil(self._cost / SHARE_FOR_COMPILING / saving) - calls), max(calls, _FIRST_PAUSE))

    def _for_a_while(self, guards: Guards, declined: Declined, calls: int) -> Entry:
        """An entry that leaves this many calls to Python, and then misses."""
        term = itertools.repeat(True, calls + 1)
        guards.require(Call(next, term, False), "is", True, f"fewer than {calls:,} calls have run in Python")
        self._terms[entry := plain_entry(guards, declined, self.is_native)] = term
        return entry

    def _has_expired(self, entry: Entry) -> bool:
        is_over = entry in self._terms and not operator.length_hint(self._terms[entry])
        self._tries_harder |= is_over and bool(entry.cost)
        return is_over

    def keep(self, declined: Declined) -> None:
        """Caches a refusal whose trace raised an exception, now that the call has returned in Python."""
        if (guards := declined.guards) and (entries := declined.among) is not None:
            declined.guards, declined.among, declined.is_break = None, None, True
            self.last = plain_entry(_widened(guards, declined, entries), declined, self.is_native)
            self._remember(self.last, entries, None)

    def _remember(self, entry: Entry, entries: list[Entry], missed: Guard | None) -> None:
        # In one step, since other threads may be going through the list. A widened entry must not hide a compiled one.
        entries[:] = sorted(
            [entry, *entries[: _MOST_TRACES - 1]], key=lambda entry: not entry.compiled or bool(entry.why_plain)
        )
        self.trace_count += 1
        self._saving, self._cost = self._saving + max(entry.saving, 0), self._cost + entry.cost
        if self.trace_count > 1:
            why = f"it no longer held that {missed.about}" if missed else "no earlier trace applied"
            self.retraces.appendleft(f"trace {self.trace_count}: {why}")


def _weight(values: tuple[Any, ...]) -> int:
    """The largest size or count among the arguments, as a hint of a call's work."""
    return max([x.size if type(x) is np.ndarray else abs(x) if type(x) is int else 0 for x in values], default=0)


def _widened(guards: Guards, declined: Declined, entries: list[Entry]) -> Guards:
    """The guards for calls that are refused like this one. Those of a refusal only save time, so fewer are still right.

    A function that saves to the file `name` is refused for each name, until the guard on `name` is dropped here.
    """
    alike = [x for x in entries if x.declined and x.declined.is_break and x.declined.source == declined.source]
    if len(alike) < _REFUSALS_BEFORE_WIDENING:
        return guards
    common = set.intersection(*({guard[:3] for guard in entry.guards} for entry in alike))
    return Guards(guard for guard in guards.steps if guard[:3] in common)


def after_failed_run(error: RunError, function: object) -> Declined:
    check, reason = error.check, str(error)
    if check and check.attrs["message"] == float_checks.MESSAGE:
        # A float check is meant to send the call to Python.
        return PLAIN
    if check:
        reason = f"a run-time check failed ({reason or check.attrs['error']}) where Python raises nothing"
    if error.is_final:
        reason += ", and the call has had effects, so it cannot start again"
    return Declined(reason, check.source if check else first_line(function), may_run=not error.is_final)
