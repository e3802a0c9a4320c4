"""The library calls whose effects we know: random draws, clocks, logs and progress bars."""

from __future__ import annotations

import functools
import io
import random
import sys
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.capture.draws import simple_draw
from tracer.capture.proxies import Proxy
from tracer.capture.rendering import RuntimeObject
from tracer.capture.text import Deferred
from tracer.control.branches import branch
from tracer.control.forms import number_type
from tracer.control.iterables import Counted, counted
from tracer.ir.dims import Dim
from tracer.numpy_api.operands import as_shape
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import decided, leaves, mapped
from tracer.tracing.trace import Unsupported
from tracer.tracing.values import Traced, TracedArray, TracedNumber, from_dim

if TYPE_CHECKING:
    from tracer.capture.recording import Recording

_CLOCKS = {
    getattr(time, name + unit) for name in ("time", "perf_counter", "monotonic", "process_time") for unit in ("", "_ns")
}
_LOG_METHODS = frozenset({"debug", "info", "warning", "error", "critical", "log"})
_BAR_METHODS = frozenset({"update", "close", "refresh", "write", "set_description", "set_postfix", "set_postfix_str"})
_NOT_DRAWS = frozenset({"get_state", "set_state", "getstate", "setstate", "spawn", "bytes", "bit_generator"})
_BAR_UPDATES = 200


class Made(RuntimeObject):
    """The object of class `kind` that a call of `function` makes."""

    def __init__(self, trace: Recording, function: Any, args: Any, kwargs: Any, what: str, kind: type) -> None:
        self._trace, self._kind, self.code = trace, kind, trace.effects.make(function, args, kwargs, what)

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
        str(kind.__module__).startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState")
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
        return lambda *args, **kwargs: Made(trace, function, args, kwargs, f"numpy.random.{name}", kind)
    if module.startswith("tqdm") and (isinstance(function, type) or name == "trange"):
        bar = function if isinstance(function, type) else sys.modules[module].tqdm
        return functools.partial(_progress, trace, bar, name == "trange")
    return None


def method_handler(trace: Recording, owner: Any, kind: type, name: str) -> Callable[..., Any] | None:
    if _is_generator(kind):
        return _drawing(trace, _method_call, (owner, name), kind, name)
    logs = name in _LOG_METHODS and any(base.__module__ == "logging" for base in kind.__mro__)
    shows = name in _BAR_METHODS and str(kind.__module__).startswith("tqdm")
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
        generator = bound[0] if bound else function.__self__
        in_loop = any(region.is_loop for region in trace.regions)
        if in_loop and (drawn := simple_draw(trace, generator, kind, name, args, kwargs)) is not None:
            return drawn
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
        return Made(trace, kind, args, options, "tqdm", kind)
    if not (source := counted(iterable)):
        items = list(iterable)
        source = Counted(len(items), lambda position: items[sizes.fixed(position)])
    bar = Made(trace, kind, (None, *rest), {"total": from_dim(source.count), **options}, "tqdm", kind)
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
