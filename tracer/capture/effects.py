"""Calls that run in Python from inside the graph: effects such as `print` and random draws, and pure functions."""

from __future__ import annotations

import builtins
import functools
import io
import itertools
import random
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.backends.errors import RunError
from tracer.capture.proxies import Proxy
from tracer.capture.rendering import RaisedInPython, Renderer, RuntimeObject
from tracer.capture.text import Deferred
from tracer.control.branches import branch
from tracer.control.forms import number_type
from tracer.control.iterables import Counted, counted
from tracer.control.state import freeze
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, INT64, DType, TensorType, Value
from tracer.numpy_api.operands import as_dtype, as_shape
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import NoLowering, decided, leaves, mapped
from tracer.tracing.guards import Path
from tracer.tracing.trace import Unsupported, user_frame
from tracer.tracing.values import Tensor, Traced, TracedArray, TracedNumber, TracedScalar, from_dim, new_array

if TYPE_CHECKING:
    from tracer.capture.recording import Recording

_CLOCKS = {
    getattr(time, name + unit) for name in ("time", "perf_counter", "monotonic", "process_time") for unit in ("", "_ns")
}
_LOG_METHODS = frozenset({"debug", "info", "warning", "error", "critical", "log"})
_BAR_METHODS = frozenset({"update", "close", "refresh", "write", "set_description", "set_postfix", "set_postfix_str"})
_NOT_DRAWS = frozenset({"get_state", "set_state", "getstate", "setstate", "spawn", "bytes", "bit_generator"})
_BAR_UPDATES = 200


class HasEffects(BaseException):
    """The trace has to start again, now knowing that a failed call cannot simply be run again in Python."""


def _is_result(leaf: Any) -> bool:
    return type(leaf) in (np.ndarray, bool, int, float, complex) or isinstance(leaf, np.number | np.bool)


def _outline(result: Any) -> list[Any]:
    """All that must be the same in each call's result."""
    return [(type(x), np.asarray(x).dtype, np.ndim(x)) if _is_result(x) else x for x in leaves(result)]


def unpacked(result: Any, outline: list[Any], what: str) -> list[Any]:
    if _outline(result) != outline:
        raise RunError(f"{what} returned another type than it did when it was traced")
    return [leaf for leaf in leaves(result) if _is_result(leaf)]


def _or_run_again(call: Callable[[], Any]) -> Any:
    """Where nothing has had an effect yet, plain Python is the best judge of what an exception leads to."""
    try:
        return call()
    except Exception as error:
        raise RunError(f"a call into Python raised {type(error).__name__}: {error}") from None


def _at_users_line() -> Any:
    """A function that makes calls as if from the present line of the user's, for warnings and logs to name."""
    frame = user_frame()
    template = lambda function, /, *args, **kwargs: function(*args, **kwargs)  # noqa: E731
    if frame is None:
        return template
    name = frame.f_code.co_name
    code = template.__code__.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno, co_name=name)
    return FunctionType(code, {"__name__": frame.f_globals["__name__"], "__builtins__": builtins})


def _sample_of(trace: Recording, function: Any, operands: Sequence[Value], position: int) -> Any:
    return np.asarray(function(*map(trace.sample, operands))[position])


class Effects:
    """`hosts` holds the source of the functions that the graph's `callback` nodes call."""

    def __init__(self, trace: Recording) -> None:
        self._trace = trace
        self.hosts: list[list[str]] = []
        self.count = 0
        self._objects = itertools.count()

    def callback(
        self, renderer: Renderer, body: list[str], what: str, types: Sequence[tuple[DType, Shape]] = ()
    ) -> Sequence[Value]:
        lines = [*renderer.lines(), *body]
        self.hosts.append(
            [f"def host{len(self.hosts)}({', '.join(renderer.names)}):", *(f"    {line}" for line in lines)]
        )
        dtypes, shapes = (tuple(type[part] for type in types) for part in (0, 1))
        attrs: dict[str, Any] = {"what": what, "slot": len(self.hosts) - 1, "dtypes": dtypes, "shapes": shapes}
        return self._trace.node("callback", *renderer.values, **attrs).outputs

    def _begin(self, what: str) -> None:
        if not self._trace.expects_effects:
            raise HasEffects
        self.count += 1

    def note_omission(self) -> None:
        """Stripping a statement counts as an effect, since running the call again in Python would bring it back."""
        self._begin("a stripped statement")

    def perform(self, function: Any, args: Any, kwargs: Any, what: str) -> None:
        """An effect whose result is None."""
        self._begin(what)
        renderer = Renderer(self._trace, "v", keeps_identity=False)
        callee = (
            function if isinstance(function, Deferred) else Proxy(function, Path(renderer.constant(function), what))
        )
        self.callback(renderer, [renderer.call(_at_users_line(), (callee, *args), kwargs), "return ()"], what)

    def append(self, target: Proxy, item: Any) -> None:
        """To a list outside, which keeps the item. So that must not change, and is the one to return or store later."""
        trace, what = self._trace, f"{target.path_.label}.append"
        self._begin(what)
        renderer, reason = Renderer(trace, "v", keeps_identity=True), f"it was appended to {target.path_.label}"
        body = [f"{target.path_.code}.append({renderer.render(item)})"]
        freeze(item, reason)
        for made, name in renderer.made():
            if isinstance(made, TracedArray) and not made.view_of.storage.path:
                made.view_of.storage.escaped = reason
            if not trace.in_region:
                trace.known_objects[id(made)] = made, (code := f"made[{next(self._objects)}]")
                body.append(f"{code} = {name}")
        self.callback(renderer, [*body, "return ()"], what)

    def make(self, function: Any, args: Any, kwargs: Any, what: str, kind: type) -> Made:
        self._begin(what)
        made, renderer = Made(self._trace, kind, f"made[{next(self._objects)}]"), Renderer(self._trace, "v", False)
        self.callback(renderer, [f"{made.code} = {renderer.call(function, args, kwargs)}", "return ()"], what)
        return made

    def _run_first(
        self, renderer: Renderer, call: str, what: str, axes: Sequence[tuple[int, int]]
    ) -> tuple[str, list[Value]]:
        """Makes a call whose results then wait in Python, while the graph learns their sizes and whether it raised.

        Gives the code for the results, and the sizes of the given axes of them.
        """
        trace, kept = self._trace, f"made[{next(self._objects)}]"
        body = [
            f"try: {kept} = {call}",
            f"except Exception as error: {kept} = error; return {[False, *[0] * len(axes)]}",
        ]
        body.append(f"return [True, *({kept}[n].shape[axis] for n, axis in {list(axes)})]")
        succeeded, *counts = self.callback(renderer, body, what, [(BOOL, ()), *[(INT64, ())] * len(axes)])
        trace.samples[succeeded] = np.array(True)
        trace.check(succeeded, RaisedInPython(what, kept))
        return kept, counts

    def _results(
        self, renderer: Renderer, call: str, what: str, types: Sequence[tuple[DType, Shape]]
    ) -> Sequence[Value]:
        trace = self._trace
        if not trace.expects_effects:
            call = f"{renderer.constant(_or_run_again)}(lambda: {call})"
        elif (renderer.values or renderer.varies) and trace.error_needs_care():
            call, renderer = self._run_first(renderer, call, what, ())[0], Renderer(trace, "v", keeps_identity=False)
        return self.callback(renderer, [f"return {call}"], what, types)

    def routine(
        self, function: Any, operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        renderer = Renderer(self._trace, "v", keeps_identity=False)
        call = f"{renderer.constant(function)}({', '.join(map(renderer.value, operands))})"
        results = self._results(renderer, call, what, [type[:2] for type in types])
        for position, result in enumerate(results):
            self._trace.samples[result] = functools.partial(_sample_of, self._trace, function, operands, position)
        return results

    def compute(self, function: Any, args: Any, kwargs: Any, what: str, sample: Any, is_effect: bool) -> Any:
        """A call whose result is like `sample`."""
        if is_effect:
            self._begin(what)
        trace, renderer = self._trace, Renderer(self._trace, "v", keeps_identity=False)
        if not all(_is_result(leaf) or leaf is None for leaf in leaves(sample)):
            raise Unsupported(f"{what} returns a {type(sample).__name__}, which cannot be traced")
        arrays = [np.asarray(leaf) for leaf in leaves(sample) if _is_result(leaf)]
        try:
            dtypes = [as_dtype(array.dtype) for array in arrays]
        except NoLowering as gap:
            raise Unsupported(f"{what} returns {gap}, which cannot be traced") from None
        call = renderer.call(function, args, kwargs)
        if is_effect and _is_result(sample):
            # What a draw returns follows from the types of its arguments, which are guarded.
            call = f"[{call}]"
        else:
            expected = f"{renderer.constant(_outline(sample))}, {renderer.constant(what)}"
            call = f"{renderer.constant(unpacked)}({call}, {expected})"
        # After an effect there is no second try, so only a draw's size is taken on trust.
        guessed = _guessed_sizes(trace, (args, kwargs)) if is_effect or not trace.expects_effects else {}
        unknown = [
            (n, axis) for n, array in enumerate(arrays) for axis, size in enumerate(array.shape) if size not in guessed
        ]
        found: dict[tuple[int, int], Dim] = {}
        if unknown:
            call, counts = self._run_first(renderer, call, what, unknown)
            found = {place: sizes.bind(count, 0, None) for place, count in zip(unknown, counts)}
            renderer = Renderer(trace, "v", keeps_identity=False)
            trace.samples.update((count, np.array(arrays[n].shape[axis])) for (n, axis), count in zip(unknown, counts))
        shapes = [
            tuple(found[n, a] if (n, a) in found else guessed[s] for a, s in enumerate(x.shape))
            for n, x in enumerate(arrays)
        ]
        values = self._results(renderer, call, what, list(zip(dtypes, shapes)))
        trace.samples.update(zip(values, arrays))
        following = iter(values)

        def traced(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray):
                return new_array(next(following), () if leaf.flags.c_contiguous else None)
            return (TracedScalar if isinstance(leaf, np.generic) else TracedNumber)(next(following))

        return mapped(lambda leaf: traced(leaf) if _is_result(leaf) else leaf, sample)


def _guessed_sizes(trace: Recording, arguments: Any) -> dict[int, Dim]:
    """A size of a result that equals just one size of the arguments is taken to be that one. Each call checks it."""
    candidates: dict[int, set[Dim]] = {}
    for leaf in leaves(arguments):
        if isinstance(leaf, TracedNumber) and leaf.kind is int and leaf.dim is None:
            return {}
        own = leaf.dims if isinstance(leaf, Tensor) else [leaf.dim] if isinstance(leaf, TracedNumber) else [leaf]
        for dim in own:
            if type(dim) is int or isinstance(dim, dims.Expr):
                example = sizes.example(dim)
                candidates.setdefault(layout.nominal(dim) if example is None else example, set()).add(dim)
    return {size: options.pop() for size, options in candidates.items() if len(options) == 1}


class Made(RuntimeObject):
    def __init__(self, trace: Recording, kind: type, code: str) -> None:
        self._trace, self._kind, self.code = trace, kind, code

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (found := method_handler(self._trace, self, self._kind, name)):
            raise Unsupported(f"{self._kind.__name__}.{name} cannot be traced")
        return found

    def __enter__(self) -> Made:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


def _method_call(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def is_global_generator(owner: Any) -> bool:
    numpys = sys.modules.get("numpy.random.mtrand")
    return owner is not None and (owner is getattr(numpys, "_rand", None) or owner is random.random.__self__)  # type: ignore[attr-defined]


def _is_generator(kind: type) -> bool:
    return kind is random.Random or (
        kind.__module__.startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState")
    )


def handler(trace: Recording, function: Any) -> Callable[..., Any] | None:
    """What traces a call of `function`, if that is a known effect."""
    effects, name, module = (
        trace.effects,
        getattr(function, "__name__", ""),
        getattr(function, "__module__", None) or "",
    )
    owner = getattr(function, "__self__", None)
    if is_global_generator(owner):
        return _drawing(trace, function, (), type(owner), name)
    if function in _CLOCKS:
        return lambda: effects.compute(function, (), {}, f"time.{name}", function(), is_effect=True)
    is_plain = function in (time.sleep, warnings.warn) or (module == "logging" and name in _LOG_METHODS)
    if is_plain or (module.startswith("numpy.random") and name == "seed"):
        return lambda *args, **kwargs: effects.perform(function, args, kwargs, f"{module}.{name}")
    if module.startswith("numpy.random") and name in ("default_rng", "RandomState"):
        kind = np.random.Generator if name == "default_rng" else np.random.RandomState
        return lambda *args, **kwargs: effects.make(function, args, kwargs, f"numpy.random.{name}", kind)
    if module.startswith("tqdm") and (isinstance(function, type) or name == "trange"):
        bar = function if isinstance(function, type) else sys.modules[module].tqdm
        return functools.partial(_progress, trace, bar, name == "trange")
    return None


def method_handler(trace: Recording, owner: Any, kind: type, name: str) -> Callable[..., Any] | None:
    if _is_generator(kind):
        return _drawing(trace, _method_call, (owner, name), kind, name)
    logs = name in _LOG_METHODS and any(base.__module__ == "logging" for base in kind.__mro__)
    shows = name in _BAR_METHODS and kind.__module__.startswith("tqdm")
    if logs or shows or (issubclass(kind, io.TextIOBase) and name == "flush"):
        return lambda *args, **kwargs: trace.effects.perform(
            Deferred(getattr, (owner, name), {}), args, kwargs, f"{kind.__name__}.{name}"
        )
    if issubclass(kind, io.TextIOBase) and name == "write":
        return lambda text: trace.effects.compute(_method_call, (owner, name, text), {}, "write", 0, is_effect=True)
    return None


def _shuffled(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    function(*args, **kwargs)
    return args[-1]


def _drawing(
    trace: Recording, function: Any, bound: tuple[Any, ...], kind: type, name: str
) -> Callable[..., Any] | None:
    if name in _NOT_DRAWS or not callable(getattr(kind, name, None)):
        return None
    what = f"the random draw {name}"

    def draw(*args: Any, **kwargs: Any) -> Any:
        if name == "seed":
            return trace.effects.perform(function, (*bound, *args), kwargs, what)
        if "out" in kwargs or any(isinstance(leaf, Proxy) for leaf in leaves((args, kwargs))):
            raise Unsupported(f"{what} cannot be traced on these arguments")
        picks = [x for x in (*args, *kwargs.values()) if kind is random.Random and isinstance(x, list | tuple)]
        if any(len(kinds := set(map(number_type, items))) > 1 or None in kinds for items in picks):
            raise Unsupported(f"{what} picks among objects, or numbers of several types")
        if kwargs.get("size") is not None:
            kwargs["size"] = tuple(map(from_dim, as_shape(kwargs["size"])))
        if name != "shuffle":
            return trace.effects.compute(
                function, (*bound, *args), kwargs, what, _sample_draw(trace, kind, name, args, kwargs), True
            )
        (target,) = args
        if not isinstance(target, TracedArray):
            raise Unsupported("only an array can be shuffled in a trace")
        sample = _stand_in_sample(target)
        target[...] = trace.effects.compute(
            functools.partial(_shuffled, function), (*bound, target), kwargs, what, sample, True
        )
        return None

    return lambda *args, **kwargs: decided(draw, *mapped(trace.plain, args), **mapped(trace.plain, kwargs))


def _stand_in_sample(leaf: Any) -> Any:
    """Something of the same type and shape, without running the graph so far."""
    if not isinstance(leaf, Traced):
        return leaf
    if isinstance(leaf, TracedNumber) and leaf.dim is not None:
        example = sizes.example(leaf.dim)
        return layout.nominal(leaf.dim) if example is None else example
    if isinstance(leaf, TracedArray):
        return np.ones([_stand_in_sample(size) for size in leaf.shape], leaf.dtype)
    return leaf.python_type(1)


def _sample_draw(trace: Recording, kind: type, name: str, args: Any, kwargs: Any) -> Any:
    """A draw from a generator of our own, which shows the type of the real ones."""
    scratch = np.random.default_rng(0) if kind.__name__ == "Generator" else kind(0)
    given, named = mapped(_stand_in_sample, (args, kwargs))
    try:
        return getattr(scratch, name)(*given, **named)
    except ValueError:
        given, named = mapped(trace.sampled, (args, kwargs))
        return getattr(scratch, name)(*given, **named)


def _advance(bar: Any, position: int) -> None:
    bar.update(position - bar.n)


def _progress(trace: Recording, kind: type, is_range: bool, *args: Any, **options: Any) -> Any:
    if is_range:
        args = (trace.library.call(range, args, {}),)
    iterable, *rest = args or [options.pop("iterable", None)]
    if iterable is None:
        return trace.effects.make(kind, args, options, "tqdm", kind)
    if not (source := counted(iterable)):
        items = list(iterable)
        source = Counted(len(items), lambda position: items[sizes.fixed(position)])
    bar = trace.effects.make(kind, (None, *rest), {"total": from_dim(source.count), **options}, "tqdm", kind)
    return _Progress(trace, source, bar)


class _Progress(Counted):
    """Tells the bar a few hundred times in all, since a call into Python costs more than many a step."""

    def __init__(self, trace: Recording, source: Counted, bar: Made) -> None:
        self._bar, every = bar, source.count // _BAR_UPDATES + 1

        def advance(position: Dim) -> None:
            trace.effects.perform(_advance, (bar, from_dim(position)), {}, "tqdm")

        def item(position: Dim) -> Any:
            branch(from_dim(position % every) == 0, functools.partial(advance, position), None)
            return source.item(position)

        def finish() -> None:
            advance(source.count)
            bar.close()

        super().__init__(source.count, item, finish)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bar if name in _BAR_METHODS else object(), name)
