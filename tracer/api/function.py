"""A decorated function: its calls, its methods, and the fallback to Python."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.api import pickling
from tracer.api.explaining import Report, explain
from tracer.backends.errors import RunError
from tracer.breaks.pieces import Pieces, as_function
from tracer.breaks.running import in_pieces
from tracer.compiler import export
from tracer.compiler.cache import COMPILING, FREE_TRACES, RECORDING, Cache, after_failed_run
from tracer.compiler.entry import ALWAYS, MISS, PLAIN, Declined, Entry
from tracer.compiler.options import GLOBAL, Settings
from tracer.compiler.parameters import Parameters
from tracer.compiler.pipeline import Compiled, Graphs
from tracer.errors import FallbackWarning, RetraceWarning, TraceError, located, warn_at
from tracer.frontend.attempt import collector_paused, first_line
from tracer.frontend.core.dispatch import leaves, mapped
from tracer.frontend.core.ownership import Decorated, own_attributes
from tracer.frontend.core.spec import Spec
from tracer.frontend.core.trace import active
from tracer.ir.graph import Source

if TYPE_CHECKING:
    import onnx

    from tracer.viewer import Comparison
    from tracer.viewer.profile import Profile

_FREE_SIZE, _MOST_BREAKS_TOLD = 64, 5
# The special attributes that a decorated function shares with its Python function.
_OF_FUNCTIONS = frozenset({"__code__", "__defaults__", "__kwdefaults__", "__globals__", "__closure__"})


def _takes_attributes(function: object) -> bool:
    """Whether attributes that are set on the decorated function can be passed on to `function`."""
    return hasattr(function, "__dict__") and not isinstance(function, types.MethodType | np.ufunc | type(np.sum) | type)


class Function(Decorated):
    """What `tracer.function` returns: a function that is traced, compiled and cached for each kind of call.

    Its methods take the arguments of a call, and a `Spec` may stand for any array among them. They leave those
    arguments, captured state and random streams as they were.

    Attributes:
        python_function: The undecorated function.

    Example:
        >>> double = tracer.function(lambda x: x * 2, strict=True)
        >>> double(np.arange(3)), double.python_function(np.arange(3))
        (array([0, 2, 4]), array([0, 2, 4]))
        >>> double.trace_count
        1
    """

    # Each instance has its own, which is `_call` at first, and the native dispatcher once that can serve.
    __slots__ = ("__call__",)
    __call__: Callable[..., Any]

    def __init__(self, python_function: Callable[..., Any], settings: Settings) -> None:
        self._settings = settings
        self._name: str = getattr(python_function, "__name__", type(python_function).__name__)
        self._parameters = Parameters(python_function)
        self._specs = _specs_by_name(self._name, self._parameters.names, settings.input_signature)
        self._cache = Cache(settings, self._specs, self._can_run_plain)
        # How many traces have been looked at for what they should warn of, and the places that have been warned of.
        self._told, self._warned = 0, set[Any]()
        self._pieces: Pieces | None = None
        # Why calls that started compiled were run again in Python, by line.
        self._reruns: dict[Source | None, str] = {}
        # The traces that other copies of an unpickled function had made when this one arrived.
        self._inherited = 0
        # What the dispatcher was made for.
        self._dispatched: tuple[object, object] = None, None
        functools.update_wrapper(self, python_function, updated=())
        # Last, since from here on new attributes go to the Python function.
        self.python_function = python_function

    _can_run_plain = True
    # Makes a call while `RECORDING` is set. `tracer.autograd` supplies it.
    _call_on_tape: Callable[..., Any]
    # The function that the tape calls in place of this one.
    _recorded: Function | None = None

    @property
    def trace_count(self) -> int:
        """How many traces have been made, or found in the disk cache."""
        return self._cache.trace_count - self._inherited

    @property
    def _last(self) -> Entry | None:
        return self._cache.last

    def _call(self, outcome: Any, /, *args: object, **kwargs: object) -> Any:
        """Goes on with a call from its `outcome` so far: `MISS` if no entry has served it, or why its entry did not."""
        function, parameters, cache = self.python_function, self._parameters, self._cache
        if outcome is MISS:
            plain = not kwargs and len(args) == parameters.plain_count
            values = args if plain else (parameters := self._current_parameters()).bind(*args, **kwargs)
            if (entries := cache.entries()) is None or active():
                if RECORDING.get() and not cache.is_for_the_tape and not active():
                    return self._call_on_tape(args, kwargs)
                return function(*args, **kwargs)
            if GLOBAL.listener:
                GLOBAL.listener(self, args, kwargs)
            if self._specs:
                values = self._conformed(values)
            outcome = cache.run(entries, function, parameters, values)
            if cache.trace_count != self._told or self._dispatched[0] is not parameters:
                self._dispatch_natively()
                self._warn_of_traces(cache.last)
            if type(outcome) is not Declined:
                return outcome
            if self._specs:
                args, kwargs = parameters.call(lambda *args, **kwargs: (args, kwargs), values)
        declined = after_failed_run(outcome, function) if isinstance(outcome, RunError) else outcome
        if not declined.may_run:
            raise declined.as_error(self._name)
        if declined.is_break and not self._settings.strict:
            function, args, kwargs = as_function(function, args, kwargs)
            function = in_pieces(self._known_pieces(), function, declined)
        try:
            # If the user's code is at fault, NumPy now raises its own error from the user's line, after earlier writes.
            result = function(*args, **kwargs)
        except Exception:
            if declined.is_break and not declined.guards:
                self._warn_of(declined)
            raise
        if declined.reason:
            if self._settings.strict:
                raise declined.as_error(self._name)
            self._cache.keep(declined)
            self._warn_of(declined)
            if not declined.is_break:
                declined.passes, self._reruns[declined.source] = ALWAYS, declined.reason
        return result

    def _dispatch_natively(self) -> None:
        """From here on, a call that some entry serves runs no Python of ours."""
        parameters, cache = self._parameters, self._cache
        if self._dispatched == (parameters, True):
            return
        self._dispatched = parameters, (is_native := cache.is_native)
        if not is_native:
            return
        from tracer.backends.dispatch import cpython, native

        if cpython.HAS_GIL:
            arity = (None,) * parameters.plain_count if parameters.plain_count >= 0 and not self._specs else None
            calling = self.python_function, arity, parameters.bind_while_current(self._specs)
            finding = cache.shared, cache.native_calls
            state = native.Dispatch(*calling, *finding, self._call, MISS, Declined, RunError)
            self.__call__ = native.dispatcher(state)
            cpython.call_methods_unbound(type(self))

    def _known_pieces(self) -> Pieces:
        self._pieces = self._pieces or Pieces(self._settings, self.python_function, self._cache.history.refused_calls)
        return self._pieces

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
            if name == "python_function":
                self.__call__, self._dispatched = types.MethodType(self._call, MISS), (None, None)
        else:
            setattr(self.python_function, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name) if name in own_attributes(self) else delattr(self.python_function, name)

    def _conformed(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments, checked against `input_signature` and converted to its dtypes."""
        sizes: dict[str, int] = {}
        pairs = zip(self._parameters.names, values)
        return tuple(self._specs[name].conformed(x, name, sizes) if name in self._specs else x for name, x in pairs)

    def _warn_of_traces(self, entry: Entry | None) -> None:
        cache, told, self._told = self._cache, self._told, self._cache.trace_count
        if told < FREE_TRACES <= cache.trace_count:
            message = f"{self._name} keeps being traced ({cache.retraces[0]}). Its `explain()` lists every cause."
            message += " See docs/retracing.md."
            warn_at(message, first_line(self.python_function), RetraceWarning)
        for source, reason in entry.fallbacks if entry else ():
            self._warn_once(
                f"{reason}, so it runs in Python\n{PLAIN.advice}", source or first_line(self.python_function)
            )

    def _warn_once(self, message: str, source: Source | None) -> None:
        if (key := source or message) not in self._warned:
            self._warned.add(key)
            warn_at(message, source, FallbackWarning)

    def _warn_of(self, declined: Declined) -> None:
        """Tells what stayed in Python. That is known only once the call has found its breaks."""
        if declined.source in self._warned:
            return
        if not (self._pieces and self._pieces.runs and declined.is_break):
            self._warn_once(f"{self._name} runs as plain NumPy: {declined.reason}\n{declined.advice}", declined.source)
            return
        breaks = self._pieces.breaks or {declined.source: declined.reason}
        (source, reason), *others = breaks.items()
        more = [f"\n{place}: {why}" for place, why in others[:_MOST_BREAKS_TOLD]]
        more += ["\nIts `explain()` lists the rest."] * (len(others) > _MOST_BREAKS_TOLD)
        message = f"{self._name} is compiled in pieces, and this stays in Python: {reason}"
        self._warned.update([*breaks, declined.source])
        warn_at(
            message + ". So do these:" * bool(more) + "".join(more) + f"\n{declined.advice}", source, FallbackWarning
        )

    def _traced_entry(self, values: tuple[Any, ...]) -> Entry:
        found = self._cache.entry_for(self.python_function, self._parameters, self._conformed(values), True)
        self._warn_of_traces(found if isinstance(found, Entry) else None)
        if isinstance(found, Declined):
            raise found.as_error(self._name)
        return found

    def _compiled(self, entry: Entry) -> Compiled:
        if entry.compiled is None:
            raise (entry.declined or PLAIN).as_error(self._name)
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
        with COMPILING.lock, collector_paused():
            return export.trace_standalone(
                self.python_function,
                self._parameters,
                values,
                given,
                self._cache.options(),
                self._settings.passes,
                **how,
            )

    def get_concrete_function(self, /, *args: object, **kwargs: object) -> ConcreteFunction:
        """Traces the function for one kind of call, without running it.

        Args:
            *args: The arguments of a call.
            **kwargs: Its keyword arguments.

        Returns:
            A `ConcreteFunction`, which has the graphs.

        Raises:
            TraceError: The function cannot be compiled whole.
        """
        values, given = self._examples(args, kwargs)
        if _has_specs(values):
            return ConcreteFunction(self, values, given, self._standalone(values, given))
        return ConcreteFunction(self, values, given, self._compiled(self._traced_entry(values)))

    def compare(self, /, *args: object, **kwargs: object) -> Comparison:
        """Shows the traced graph against the optimized one, and which rule made each change.

        With a `Spec` among the arguments, the graph is the one that `export` writes, which has no kernels to show. A
        function that has breaks shows the pieces that its calls so far have compiled.

        Args:
            *args: The arguments of a call. Without any, the last call is taken.
            **kwargs: Its keyword arguments.

        Returns:
            A `Comparison`, to print or to save as a page.

        Raises:
            TraceError: No part of the function is compiled.
        """
        from tracer.viewer.comparison import compare_standalone

        names = self._parameters.names
        if self._last and not args and not kwargs:
            return self._compared(self._last)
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
        return self._compared(self._traced_entry(values))

    def _compared(self, entry: Entry) -> Comparison:
        from tracer.viewer.comparison import compare_compiled
        from tracer.viewer.pieces import compare_pieces

        if entry.why_plain and not entry.compiled:
            raise TypeError(f"compare needs the arguments of {self._name}, which was not traced: {entry.why_plain}")
        if entry.declined and self._pieces and self._pieces.compiled():
            return compare_pieces(self._name, self._pieces)
        if entry.declined and not self._pieces:
            advice = "Call it once, so that the pieces around this break are found."
            raise TraceError(f"{entry.declined.as_error(self._name)}\n{advice}")
        return compare_compiled(self._compiled(entry), self._parameters.names, passes=self._settings.passes)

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
        native: bool = False,
        **kwargs: object,
    ) -> None:
        """Writes an ONNX file, once the file is seen to agree with the function.

        Arrays and numbers among the arguments become inputs. Globals, attributes and defaults become constants, unless
        the function changes them. docs/export.md explains how to ship the file.

        Each result is an output. So is each argument, or item of one, that the function writes to, as `<name>_out`. An
        output whose name an input has gets `_out` added, and a function with no results has one output, `done`.
        Branches and loops may nest 31 deep.

        Args:
            path: The file to write. One that is there is replaced whole or not at all, and keeps its permissions.
            *args: The arguments of an example call. An array fixes the sizes of its input, unless `dynamic` or
                `input_signature` frees them.
            dynamic: The axes that may have any size, by input, as in `{"x": {0: "batch"}}`. Axes with one name must
                have one size.
            static: The names of arguments that are fixed at their values, and are no inputs.
            output_names: The names of the outputs. By default they are the result's keys or fields, or else `output`.
            opset: ONNX's operator set, from 18 to the newest that onnx and onnxruntime know. The default is 21, or that
                of a loaded model if it is later.
            check: Whether to run the file beside the function first, on the examples and at a second size.
            native: Whether the file calls fused kernels, whose library is written beside it. That takes a C compiler.
            **kwargs: The keyword arguments of the example call.

        Raises:
            TraceError: Some line has no form in ONNX, or the file and the function disagree. Nothing is written.

        Example:
            >>> scaled = tracer.function(lambda x, rate: x * rate)
            >>> scaled.export("scaled.onnx", np.ones(4), 0.5, dynamic={"x": {0: "n"}})
            >>> tracer.load("scaled.onnx")(np.ones(2), 3.0)
            array([3., 3.])
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"the first argument of export is the path of the file, not {type(path).__name__}")
        fixed = [static] if isinstance(static, str) else static
        standalone = self._standalone(*self._examples(args, kwargs), static=fixed, dynamic=dynamic, native=native)
        export.write(standalone, path, output_names, opset, check)

    def explain(self, /, *args: object, **kwargs: object) -> Report:
        """Says what was fused, what stays in Python, what each call checks, and why each retrace happened.

        Args:
            *args: The arguments of a call. Without any, the last call is taken.
            **kwargs: Its keyword arguments.

        Returns:
            The report, as a string.

        Example:
            >>> norm = tracer.function(lambda x: np.sqrt((x * x).sum()))
            >>> "Fused into 1 kernel" in norm.explain(np.ones(1000))
            True
        """
        bind = self._current_parameters().bind
        entry = self._traced_entry(_with_arrays(bind(*args, **kwargs))) if args or kwargs else self._last
        is_off = self._cache.entries() is None and not RECORDING.get()
        return explain(self._name, entry, self._cache.retraces, self._pieces, self._reruns, is_off)

    def profile(self, /, *args: object, **kwargs: object) -> Profile:
        """Times a call, line by line, beside the undecorated function.

        The call is repeated for about a second. What it changes is put back each time, and nothing is printed or
        logged. If it writes to a file, those writes are skipped and NumPy is not timed. A `Spec` stands for an array of
        ones, or of zeros if it holds integers, with 64 for a free size.

        A function that has breaks is called just once, for real, since what Python does in them cannot be undone.

        Args:
            *args: The arguments of a call.
            **kwargs: Its keyword arguments.

        Returns:
            A `Profile`, to print or to save.

        Raises:
            TraceError: The call fails.
        """
        from tracer.api.profiling import profile, profile_in_pieces

        function = self.python_function
        values = self._conformed(_with_arrays(self._current_parameters().bind(*args, **kwargs)))
        entry = self._traced_entry(values)
        if entry.declined:
            return profile_in_pieces(
                self._name, self._known_pieces(), functools.partial(self._parameters.call, self, values)
            )
        try:
            plain = functools.partial(self._parameters.call, function, values)
            return profile(self._name, entry, self._compiled(entry), function, values, plain, self._parameters.names)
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

    __slots__ = ("__call__",)
    __call__: Callable[..., Any]

    def __init__(self, function: Function, instance: object) -> None:
        self.__func__, self.__self__, self.__doc__ = function, instance, function.__doc__
        self.__call__ = types.MethodType(function, instance)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundFunction) and self.__func__ is other.__func__ and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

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
    """A function for arrays of given shapes and dtypes. Calling it with others raises `TypeError`.

    Attributes:
        traced: The `Graph` that tracing gave.
        optimized: The `Graph` that the passes left.

    Example:
        >>> twice = tracer.function(lambda x: np.exp(x) + np.exp(x))
        >>> concrete = twice.get_concrete_function(tracer.Spec(("n",), np.float64))
        >>> concrete.traced.op_counts()["exp"], concrete.optimized.op_counts()["exp"]
        (2, 1)
        >>> concrete(np.zeros(2))
        array([2., 2.])
    """

    def __init__(self, function: Function, values: tuple[Any, ...], given: list[str], graphs: Graphs) -> None:
        self._function, self._values, self._given = function, export.described(values), given
        self.traced, self.optimized = graphs.written.traced, graphs.optimized
        self._bound: tuple[Any, ...] = ()

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        parameters, sizes = self._function._parameters, dict[str, int]()
        values = list(parameters.bind(*self._bound, *args, **kwargs))
        for position, (name, wanted) in enumerate(zip(parameters.names, self._values)):
            if isinstance(wanted, Spec):
                values[position] = wanted.conformed(values[position], name, sizes)
        return parameters.call(self._function, values)

    def to_onnx(self, *, opset: int | None = None) -> onnx.ModelProto:
        """Makes the model that `export` would write, without comparing it with the function.

        Args:
            opset: ONNX's operator set, as for `export`.

        Returns:
            An `onnx.ModelProto`.
        """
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
