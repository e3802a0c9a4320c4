"""`tracer.function`: the cache of a function's compiled entries, the dispatch of calls, and the fallback to Python."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
import sys
import types
import warnings
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from tracer.api import pickling
from tracer.api.explaining import Report, explain
from tracer.backends.errors import RunError
from tracer.backends.forking import HeldOverFork
from tracer.backends.providers import listed as listed_providers
from tracer.compiler import export
from tracer.compiler.calls import WARNINGS_RAISE, compile_call
from tracer.compiler.entry import MISS, PLAIN, Entry, plain_entry
from tracer.compiler.options import GLOBAL, SCOPED, Providers, Settings, checked, get_options, set_options
from tracer.compiler.parameters import Parameters
from tracer.compiler.pipeline import Compiled, Graphs
from tracer.errors import FallbackWarning, RetraceWarning, TraceError, located, warn_at
from tracer.frontend.attempt import Refused, collector_paused, first_line
from tracer.frontend.core.dispatch import leaves, mapped
from tracer.frontend.core.guards import Guards
from tracer.frontend.core.ownership import Decorated, own_attributes
from tracer.frontend.core.spec import Spec
from tracer.frontend.core.trace import active
from tracer.frontend.objects.inputs import History
from tracer.ir.graph import Source
from tracer.ir.passes import Pass
from tracer.ir.passes.builtin import float_checks

if TYPE_CHECKING:
    import onnx

    from tracer.viewer import Comparison
    from tracer.viewer.profile import Profile

_Listener = Callable[["Function", tuple[Any, ...], dict[str, Any]], None]
_MOST_TRACES, _RETRACE_STORM, _FREE_SIZE = 64, 10, 64
# NumPy keeps `errstate` in a context variable. Its identity tells far faster than `np.geterr` that nothing changed.
_ERROR_STATE = getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", None)
_error_state: Callable[[], Any] = _ERROR_STATE.get if isinstance(_ERROR_STATE, contextvars.ContextVar) else object
_filters: Callable[[], Any] = (
    warnings._get_filters  # type: ignore[attr-defined, unused-ignore]
    if getattr(sys.flags, "context_aware_warnings", False)
    else functools.partial(getattr, warnings, "filters")
)
# Why a call falls back if its guards fail right after it was traced.
_UNSTABLE = "what it reads changes with every look"
# The special attributes that a decorated function shares with its Python function.
_OF_FUNCTIONS = frozenset({"__code__", "__defaults__", "__kwdefaults__", "__globals__", "__closure__"})


def _warnings_raise() -> bool:
    """Whether some `RuntimeWarning` would be an error."""
    for action, message, category, module, line in _filters():
        covers = issubclass(RuntimeWarning, category)
        if action == "error" and (covers or issubclass(category, RuntimeWarning)):
            return True
        if covers and not (message or module or line):
            break
    return False


# One for the process: tracing holds the GIL anyway, and a function's trace may call another function.
_COMPILING = HeldOverFork()


def _takes_attributes(function: object) -> bool:
    """Whether attributes that are set on the decorated function can be passed on to `function`."""
    return hasattr(function, "__dict__") and not isinstance(function, types.MethodType | np.ufunc | type(np.sum) | type)


class _Calls:
    """Tells a listener of each call. Calls take their slow path while there is one, so the fast path has no test."""

    listener: _Listener | None = None

    def listen(self, listener: _Listener | None) -> None:
        self.listener = listener
        # Equal options in a new object send every function's next call down that path.
        set_options()


CALLS = _Calls()
# Whether `autograd.record()` is on. Whoever sets it also opens a scope of options, so that calls notice.
RECORDING = contextvars.ContextVar("recording", default=False)


class _Failure(NamedTuple):
    """Why a call did not run compiled.

    `may_run` says whether Python may run it instead. `guards` recognise later calls that would fail in the same way.
    """

    reason: str
    source: Source | None
    may_run: bool = True
    guards: Guards | None = None


class Function(Decorated):
    """A function that is traced, compiled and cached for each kind of call that it gets."""

    def __init__(self, python_function: Callable[..., Any], settings: Settings) -> None:
        self._settings, self.trace_count = settings, 0
        self._name: str = getattr(python_function, "__name__", type(python_function).__name__)
        self._parameters = Parameters(python_function)
        self._specs = _specs_by_name(self._name, self._parameters.names, settings.input_signature)
        self._caches: dict[tuple[bool, ...], list[Entry]] = {}
        # The options, NumPy's error state and the filters of the last call, and the entries for them (None: run plain).
        self._recent: tuple[Any, Any, Any, Any, list[Entry] | None] = None, None, None, None, None
        self._history, self._last = History(), None
        self._retraces: deque[str] = deque(maxlen=_MOST_TRACES)
        self._warned: set[Any] = set()
        functools.update_wrapper(self, python_function, updated=())
        # Last, since from here on new attributes go to the Python function.
        self.python_function = python_function

    _last: Entry | None
    _can_run_plain = True
    # Makes a call while `RECORDING` is set. `tracer.autograd` supplies it.
    _call_on_tape: Callable[..., Any]
    # The function that the tape calls in place of this one. That function's `_recorded` is itself.
    _recorded: Function | None = None

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        function, parameters = self.python_function, self._parameters
        plain = not kwargs and len(args) == parameters.plain_count
        values = args if plain else (parameters := self._current_parameters()).bind(*args, **kwargs)
        options, scoped, errors, filters, entries = self._recent
        if (
            options is not GLOBAL.values
            or scoped is not SCOPED.get()
            or errors is not _error_state()
            or filters != _filters()
        ):
            entries = self._entries()
            if (listener := CALLS.listener) and entries is not None and not active():
                listener(self, args, kwargs)
        if entries is None or active():
            if self._is_on_tape() and not active():
                return self._call_on_tape(args, kwargs)
            return function(*args, **kwargs)
        if self._specs:
            values = self._conformed(values)
        try:
            for entry in entries:
                if (result := entry.call(function, values)) is not MISS:
                    break
            else:
                entry = self._entry_for(values)
                result = entry.call(function, values)
            if entry is not self._last:
                self._last = entry
            if result is not PLAIN and result is not MISS:
                return result
            failure = None if result is PLAIN else _Failure(_UNSTABLE, first_line(function))
        except Refused as refusal:
            failure = _Failure(refusal.reason, refusal.source, refusal.error is not None, refusal.trace.guards)
        except RunError as error:
            failure = self._after_failed_run(error)
        if failure and not failure.may_run:
            raise self._refusal(failure.reason, failure.source)
        # If the user's code is at fault, NumPy now raises its own error, from the user's line, after earlier writes.
        result = parameters.call(function, values) if self._specs else function(*args, **kwargs)
        if failure:
            self._fall_back(failure, entries)
        return result

    def _refusal(self, reason: str, source: Source | None) -> TraceError:
        return TraceError(located(f"{self._name} cannot be compiled: {reason}", source))

    def _options(self) -> dict[str, bool]:
        # A user's pass may change results on purpose, so such a function never goes to Python for a warning.
        watches = self._can_run_plain and not self._settings.passes and _warnings_raise()
        return get_options() | dict(self._settings.options) | {WARNINGS_RAISE: watches}

    def _current_parameters(self) -> Parameters:
        """The function's code and defaults can be replaced, as a notebook's autoreload does."""
        if not self._parameters.are_current():
            self._parameters = Parameters(self.python_function)
        return self._parameters

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """The attributes of the Python function are its own, such as the `terminal` of an event for `solve_ivp`."""
        return vars(self.python_function) if _takes_attributes(self.python_function) else {}

    def __getattr__(self, name: str) -> Any:
        if name == "__signature__":
            with contextlib.suppress(ValueError):
                return inspect.signature(self.python_function)
        if (name.startswith("__") and name not in _OF_FUNCTIONS) or "python_function" not in own_attributes(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.python_function, name)

    def __setattr__(self, name: str, value: object) -> None:
        own = own_attributes(self)
        is_ours = name in own or hasattr(type(self), name) or (name.startswith("__") and name not in _OF_FUNCTIONS)
        if is_ours or not _takes_attributes(own.get("python_function")):
            object.__setattr__(self, name, value)
        else:
            setattr(self.python_function, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name) if name in own_attributes(self) else delattr(self.python_function, name)

    def _is_on_tape(self) -> bool:
        return self._recorded is not self and RECORDING.get()

    def _entries(self) -> list[Entry] | None:
        """The cached entries for the options and the error state in force, or None if calls are to run in Python."""
        state, options = (GLOBAL.values, SCOPED.get(), _error_state(), list(_filters())), self._options()
        errors = np.geterr()
        is_plain = options["eager"] or self._is_on_tape() or not set(errors.values()) <= {"ignore", "warn"}
        # Compiled float checks do not detect underflow.
        is_plain = is_plain or (options[WARNINGS_RAISE] and errors["under"] == "warn")
        entries = None if is_plain else self._caches.setdefault(tuple(options.values()), [])
        if not CALLS.listener:
            self._recent = *state, entries
        return entries

    def _conformed(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments, checked against `input_signature` and converted to its dtypes."""
        sizes: dict[str, int] = {}
        pairs = zip(self._parameters.names, values)
        return tuple(self._specs[name].conformed(x, name, sizes) if name in self._specs else x for name, x in pairs)

    def _entry_for(self, values: tuple[Any, ...]) -> Entry:
        """The entry whose guards hold, compiled now if there is none."""
        function, options = self.python_function, self._options()
        with _COMPILING.lock, collector_paused():
            entries = self._caches.setdefault(tuple(options.values()), [])
            misses = []
            for entry in entries:
                if (guard := entry.failing_guard(function, values)) is None:
                    return entry
                misses.append((entry.guards.index(guard), guard.about))
            try:
                entry = compile_call(
                    function, self._parameters, values, self._settings, options, self._history, self._specs
                )
            except Refused as refusal:
                if refusal.error or self._settings.strict:
                    raise
                entry = plain_entry(refusal.trace.guards, refusal.reason, refusal.source)
            self._remember(entry, entries, max(misses)[1] if misses else None)
        for source, reason in entry.fallbacks:
            self._warn_once(f"{reason}, so it runs in Python" if entry.compiled else self._falling_back(reason), source)
        return entry

    def _remember(self, entry: Entry, entries: list[Entry], failed_guard: str | None) -> None:
        # In one step, since other threads may be going through the list.
        entries[:] = [entry, *entries[: _MOST_TRACES - 1]]
        self.trace_count += 1
        if self.trace_count > 1:
            why = f"it no longer held that {failed_guard}" if failed_guard else "no earlier trace applied"
            self._retraces.appendleft(f"trace {self.trace_count}: {why}")
        if self.trace_count == _RETRACE_STORM:
            message = f"{self._name} keeps being traced ({self._retraces[0]}). Its `explain()` lists every cause."
            warn_at(message, first_line(self.python_function), RetraceWarning)

    def _falling_back(self, reason: str) -> str:
        return f"{self._name} runs as plain NumPy: {reason}"

    def _warn_once(self, message: str, source: Source | None) -> None:
        if (key := source or message) not in self._warned:
            self._warned.add(key)
            warn_at(message, source, FallbackWarning)

    def _fall_back(self, failure: _Failure, entries: list[Entry]) -> None:
        """Warns of a call that failed when traced or compiled but ran in Python, or with `strict` raises."""
        if self._settings.strict:
            raise self._refusal(failure.reason, failure.source)
        if failure.guards:
            self._last = plain_entry(failure.guards, failure.reason, failure.source)
            self._remember(self._last, entries, None)
        self._warn_once(self._falling_back(failure.reason), failure.source)

    def _after_failed_run(self, error: RunError) -> _Failure | None:
        """Why a compiled run failed. None for a float check, which is meant to send the call to Python."""
        check, reason = error.check, str(error)
        if check and check.attrs["message"] == float_checks.MESSAGE:
            return None
        if check:
            reason = f"a run-time check failed ({reason or check.attrs['error']}), yet Python goes on"
        if error.is_final:
            reason += ", and the call has had effects, so it cannot start again"
        return _Failure(reason, check.source if check else first_line(self.python_function), not error.is_final)

    def _traced_entry(self, values: tuple[Any, ...]) -> Entry:
        try:
            return self._entry_for(self._conformed(values))
        except Refused as refusal:
            raise self._refusal(refusal.reason, refusal.source) from None

    def _compiled(self, entry: Entry) -> Compiled:
        if entry.compiled is None:
            ((source, reason),) = entry.fallbacks
            raise self._refusal(reason, source)
        return entry.compiled

    def _examples(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], list[str]]:
        """A value or a `Spec` for each parameter, and the names of those that did not take their defaults."""
        given = dict(self._current_parameters().signature.bind_partial(*args, **kwargs).arguments)
        for name in self._specs.keys() & given.keys():
            if not isinstance(given[name], Spec):
                self._specs[name].conformed(given[name], name, {})
        given |= {name: spec for name, spec in self._specs.items() if not isinstance(given.get(name), Spec)}
        bound = self._parameters.signature.bind_partial()
        bound.arguments.update(given)
        return self._parameters.bind(*bound.args, **bound.kwargs), list(given)

    def _standalone(self, values: tuple[Any, ...], given: Collection[str], **how: Any) -> export.Standalone:
        with _COMPILING.lock, collector_paused():
            return export.trace_standalone(
                self.python_function, self._parameters, values, given, self._options(), self._settings.passes, **how
            )

    def get_concrete_function(self, /, *args: object, **kwargs: object) -> ConcreteFunction:
        """The function for one kind of call. A `Spec` may stand for any array."""
        values, given = self._examples(args, kwargs)
        if _has_specs(values):
            return ConcreteFunction(self, values, given, self._standalone(values, given))
        return ConcreteFunction(self, values, given, self._compiled(self._traced_entry(values)))

    def compare(self, /, *args: object, **kwargs: object) -> Comparison:
        """The traced graph against the optimized one, pass by pass; by default, those of the last call."""
        from tracer.viewer.comparison import compare_compiled, compare_standalone

        names, passes = self._parameters.names, self._settings.passes
        if self._last and not args and not kwargs:
            return compare_compiled(self._compiled(self._last), names, passes=passes)
        try:
            examples, given = self._examples(args, kwargs)
        except TypeError:
            if args or kwargs:
                raise
            raise TypeError(f"{self._name} has not been called yet, so compare needs its arguments") from None
        # Arrays that `input_signature` describes are still arrays, for which there are kernels to show.
        passed = self._parameters.signature.bind_partial(*args, **kwargs).arguments
        values = tuple(
            passed[name] if name in self._specs and name in passed else x for name, x in zip(names, examples)
        )
        if _has_specs(values):
            return compare_standalone(self._standalone(examples, given), names)
        return compare_compiled(self._compiled(self._traced_entry(values)), names, passes=passes)

    def export(
        self,
        path: str | os.PathLike[str],
        /,
        *args: object,
        dynamic: Mapping[str, Any] | None = None,
        static: Collection[str] | str = (),
        output_names: Sequence[str] | str | None = None,
        opset: int | None = None,
        check: bool = True,
        **kwargs: object,
    ) -> None:
        """Writes a standard ONNX file, once it is seen to agree with the function. docs/export.md has the rules."""
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"the first argument of export is the path of the file, not {type(path).__name__}")
        fixed = [static] if isinstance(static, str) else static
        standalone = self._standalone(*self._examples(args, kwargs), static=fixed, dynamic=dynamic)
        export.write(standalone, path, output_names, opset, check)

    def explain(self, /, *args: object, **kwargs: object) -> Report:
        """What was fused, what fell back, what is guarded and why it was retraced; by default, in the last call."""
        bind = self._current_parameters().bind
        entry = self._traced_entry(_with_arrays(bind(*args, **kwargs))) if args or kwargs else self._last
        return explain(self._name, entry, self._retraces) if entry else Report(f"{self._name} has not been called yet.")

    def profile(self, /, *args: object, **kwargs: object) -> Profile:
        """Where a call spends its time. It is made many times, and what it changes is put back after each."""
        from tracer.api.profiling import profile

        function = self.python_function
        values = self._conformed(_with_arrays(self._current_parameters().bind(*args, **kwargs)))
        entry = self._traced_entry(values)
        try:
            plain = functools.partial(self._parameters.call, function, values)
            return profile(self._name, entry, self._compiled(entry), function, values, plain)
        except RunError as error:
            source = error.check.source if error.check else first_line(function)
            raise TraceError(located(f"{self._name} fails, so it has no profile: {error}", source)) from None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundFunction(self, instance)

    def __repr__(self) -> str:
        return f"<tracer.function {getattr(self, '__qualname__', self._name)}>"

    def __reduce__(self) -> Any:
        return pickling.reduced(self)


class BoundFunction(Decorated):
    """A decorated method of one instance."""

    def __init__(self, function: Function, instance: object) -> None:
        self.__func__, self.__self__, self.__doc__ = function, instance, function.__doc__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundFunction) and self.__func__ is other.__func__ and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "__signature__":
            return inspect.signature(self.python_function)
        return getattr(self.__func__, name)

    def __reduce__(self) -> Any:
        return BoundFunction, (self.__func__, self.__self__)

    @property
    def python_function(self) -> Any:
        return types.MethodType(self.__func__.python_function, self.__self__)

    __wrapped__ = python_function

    def get_concrete_function(self, /, *args: object, **kwargs: object) -> ConcreteFunction:
        concrete = self.__func__.get_concrete_function(self.__self__, *args, **kwargs)
        concrete._bound = (self.__self__,)
        return concrete

    def export(self, path: str | os.PathLike[str], /, *args: object, **kwargs: Any) -> None:
        self.__func__.export(path, self.__self__, *args, **kwargs)

    def compare(self, /, *args: object, **kwargs: object) -> Comparison:
        is_of_last_call = self.__func__._last and not args and not kwargs
        return self.__func__.compare(*(() if is_of_last_call else (self.__self__, *args)), **kwargs)

    def profile(self, /, *args: object, **kwargs: object) -> Profile:
        return self.__func__.profile(self.__self__, *args, **kwargs)

    def explain(self, /, *args: object, **kwargs: object) -> Report:
        return self.__func__.explain(*((self.__self__, *args) if args or kwargs else ()), **kwargs)


class ConcreteFunction:
    """A function for arrays of given shapes and dtypes, with its graphs before and after the passes."""

    def __init__(self, function: Function, values: tuple[Any, ...], given: list[str], graphs: Graphs) -> None:
        self._function, self._values, self._given = function, export.described(values), given
        self.traced, self.optimized = graphs.traced, graphs.optimized
        self._bound: tuple[Any, ...] = ()

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        parameters, sizes = self._function._parameters, dict[str, int]()
        values = list(parameters.bind(*self._bound, *args, **kwargs))
        for position, (name, wanted) in enumerate(zip(parameters.names, self._values)):
            if isinstance(wanted, Spec):
                values[position] = wanted.conformed(values[position], name, sizes)
        return parameters.call(self._function, values)

    def to_onnx(self, *, opset: int | None = None) -> onnx.ModelProto:
        return export.to_model(self._function._standalone(self._values, self._given), opset=opset)


def _has_specs(tree: object) -> bool:
    return any(isinstance(leaf, Spec) for leaf in leaves(tree))


def _with_arrays(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Makes up an array for each `Spec`: integer zeros, which are safe indices, or else ones, safe to divide by."""

    def made_up(x: object) -> object:
        if not isinstance(x, Spec):
            return x
        return np.full([n if isinstance(n, int) else _FREE_SIZE for n in x.shape], x.dtype.kind not in "iu", x.dtype)

    return tuple(mapped(made_up, x) if _has_specs(x) else x for x in values)


def _specs_by_name(function: str, names: list[str], signature: tuple[Spec | None, ...] | None) -> dict[str, Spec]:
    names = names[1:] if names[:1] in (["self"], ["cls"]) else names
    if signature is not None and len(signature) > len(names):
        raise TypeError(f"input_signature has {len(signature)} entries, but {function} has {len(names)} parameters")
    for spec in signature or ():
        if not isinstance(spec, Spec | None):
            raise TypeError(f"input_signature holds a tracer.Spec for each argument, not {spec!r}")
    return {name: spec for name, spec in zip(names, signature or ()) if spec}


@overload
def function(fn: Callable[..., Any], **settings: Any) -> Function: ...
@overload
def function(fn: None = None, **settings: Any) -> Callable[[Callable[..., Any]], Function]: ...
def function(  # type: ignore[misc]
    fn: Callable[..., Any] | None = None,
    *,
    input_signature: Sequence[Spec | None] | Spec | None = None,
    strict: bool = False,
    providers: Providers = None,
    options: Mapping[str, bool] | None = None,
    passes: Sequence[Pass | str] | Pass | str = (),
) -> Any:
    """Compiles a function of NumPy code. With `strict`, what would fall back to Python raises `TraceError`."""
    settings = Settings(
        None if input_signature is None else _listed(input_signature, Spec),
        strict,
        listed_providers(providers),
        checked(options, {}),
        _listed(passes, str | Pass),
    )
    for item in settings.passes:
        if not isinstance(item, str | Pass):
            raise TypeError(f"a pass is a registered name or an instance of tracer.Pass, not {item!r}")

    def decorate(target: object) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if not callable(target):
            raise TypeError(f"tracer.function takes a function, not {type(target).__name__}")
        return Function(target.python_function if isinstance(target, Decorated) else target, settings)

    return decorate if fn is None else decorate(fn)


def _listed(given: Any, single: type | types.UnionType) -> tuple[Any, ...]:
    return (given,) if isinstance(given, single) else tuple(given)
