"""The library calls whose effects we know: random draws, clocks, logs and progress bars."""

from __future__ import annotations

import functools
import inspect
import io
import random
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.control.branches import branch
from tracer.frontend.control.iterables import Counted, counted
from tracer.frontend.control.schemas import number_type
from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import decided, leaves, mapped
from tracer.frontend.core.ownership import is_global_generator
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.values import Traced, TracedArray, TracedNumber, from_dim, new_array
from tracer.frontend.libraries import warning
from tracer.frontend.libraries.draws import simple_draw
from tracer.frontend.libraries.pure_calls import on_samples
from tracer.frontend.numpy.basics.operands import as_dim, as_shape, is_integer, tensor
from tracer.frontend.objects.proxies import Proxy, RuntimeObject
from tracer.frontend.objects.text import Deferred
from tracer.frontend.recording.recording import Recording
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape

_CLOCKS = {
    getattr(time, name + unit) for name in ("time", "perf_counter", "monotonic", "process_time") for unit in ("", "_ns")
}
_LOG_METHODS = frozenset({"debug", "info", "warning", "error", "critical", "log"})
_BAR_METHODS = frozenset({"update", "close", "refresh", "write", "set_description", "set_postfix", "set_postfix_str"})
_NOT_DRAWS = frozenset({"get_state", "set_state", "getstate", "setstate", "spawn", "bytes", "bit_generator"})
_OF_VECTORS = frozenset({"choice", "dirichlet", "multinomial", "multivariate_normal", "multivariate_hypergeometric"})
_BAR_UPDATES = 200


class _MadeAtRunTime(RuntimeObject):
    """The stand-in for a generator or a progress bar, of class `kind`, that each call makes by calling `function`."""

    def __init__(self, trace: Recording, function: Callee, args: Args, kwargs: Kwargs, what: str, kind: type) -> None:
        self._trace, self.stands_for_, self.code = trace, kind, trace.effects.make(function, args, kwargs, what)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (found := method_handler(self._trace, self, self.stands_for_, name)):
            refuse(f"{self.stands_for_.__name__}.{name} cannot be traced")
        return found

    def __enter__(self) -> _MadeAtRunTime:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _method_call(owner: object, name: str, /, *args: object, **kwargs: object) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _is_generator(kind: type) -> bool:
    return kind is random.Random or (
        str(kind.__module__).startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState")
    )


def handler(trace: Recording, function: Callee) -> Callable[..., Any] | None:
    """The function that traces a call of `function` if that is a known effect, and otherwise None."""
    effects, owner = trace.effects, getattr(function, "__self__", None)
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if is_global_generator(owner):
        return _drawing(trace, owner, type(owner), name)
    if module.startswith("numpy.random") and name == "seed":
        return _drawing(trace, np.random.random.__self__, np.random.RandomState, name)  # type: ignore[attr-defined]
    if function in _CLOCKS:
        return functools.partial(effects.read_clock, function)
    if function is warnings.warn:
        return warning.warn
    if module == "logging" and name in _LOG_METHODS:
        return lambda *args, **kwargs: effects.perform(function, args, kwargs, f"{module}.{name}")
    if module.startswith("numpy.random") and name in ("default_rng", "RandomState"):
        kind = np.random.Generator if name == "default_rng" else np.random.RandomState
        return lambda *args, **kwargs: _MadeAtRunTime(trace, function, args, kwargs, f"numpy.random.{name}", kind)
    if module.startswith("tqdm") and (isinstance(function, type) or name == "trange"):
        bar = function if isinstance(function, type) else sys.modules[module].tqdm
        return functools.partial(_progress, trace, bar, name == "trange")
    return None


def method_handler(trace: Recording, owner: object, kind: type, name: str) -> Callable[..., Any] | None:
    """Like `handler`, for the method `name` of `owner`, which stands for an object of class `kind`."""
    if _is_generator(kind):
        return _drawing(trace, owner, kind, name)
    logs = name in _LOG_METHODS and any(base.__module__ == "logging" for base in kind.__mro__)
    shows = name in _BAR_METHODS and str(kind.__module__).startswith("tqdm")
    if logs or shows or (issubclass(kind, io.TextIOBase) and name == "flush"):
        # If the call runs again, it makes a new bar, which starts from the beginning.
        lasts = not (shows and isinstance(owner, _MadeAtRunTime)) or name == "write"
        what = f"{'logging' if logs else kind.__name__}.{name}"
        return lambda *args, **kwargs: trace.effects.perform(
            Deferred(getattr, (owner, name), {}), args, kwargs, what, lasts
        )
    if issubclass(kind, io.TextIOBase) and name == "write":
        return functools.partial(trace.effects.write, owner)
    return None


def _shuffled(generator: Any, target: object, /, **kwargs: object) -> Any:
    generator.shuffle(target, **kwargs)
    return target


def _drawing(trace: Recording, generator: object, kind: type, name: str) -> Callable[..., Any] | None:
    if name in _NOT_DRAWS or not callable(getattr(kind, name, None)):
        return None
    effects, what = trace.effects, f"the random draw {name}"

    def draw(*args: object, **kwargs: object) -> Any:
        stream = effects.stream_of(generator)
        if name == "seed":
            return effects.perform(_method_call, (stream, name, *args), kwargs, what, lasts=False)
        effects.announce(what)
        named = _arguments_by_name(kind, name, args, kwargs)
        if named.get("out") is not None or any(isinstance(leaf, Proxy) for leaf in leaves((args, kwargs))):
            refuse(f"{what} cannot be traced on these arguments")
        if kind is random.Random:
            _require_plain_numbers(name, what, [*args, *kwargs.values()])
        if kwargs.get("size") is not None:
            kwargs["size"] = tuple(map(from_dim, as_shape(kwargs["size"])))
        if (drawn := simple_draw(trace, stream, kind, name, args, kwargs)) is not None:
            return drawn
        if name != "shuffle":
            sample = _sample_draw(trace, kind, name, args, kwargs)
            shape = _shape_of_draw(name, args, named, np.shape(sample))
            return effects.random(_method_call, (stream, name, *args), kwargs, what, sample, shape)
        (target,) = args
        if not isinstance(target, TracedArray) or (kind is random.Random and target.ndim != 1):
            refuse("only an array can be shuffled in a trace")
        shuffled = simple_draw(trace, stream, kind, "permutation", args, kwargs)
        if shuffled is None:
            shuffled = effects.random(_shuffled, (stream, target), kwargs, what, _stand_in_sample(target), target.dims)
        target[...] = shuffled
        return None

    return lambda *args, **kwargs: decided(draw, *mapped(trace.plain, args), **mapped(trace.plain, kwargs))


def _arguments_by_name(kind: type, name: str, args: Args, kwargs: Kwargs) -> dict[Any, Any]:
    try:
        return dict(inspect.signature(getattr(kind, name)).bind(None, *args, **kwargs).arguments)
    except ValueError:
        # A method without a signature, which leaves its positional arguments unnamed.
        return dict(enumerate(args)) | kwargs


def _require_plain_numbers(name: str, what: str, arguments: list[Any]) -> None:
    """Refuses a draw of Python's `random` whose result might not be a number of one type that fits in 64 bits."""
    picks = [x for x in arguments if isinstance(x, list | tuple)]
    if any(len(kinds := set(map(number_type, items))) > 1 or None in kinds for items in picks):
        refuse(f"{what} picks among objects, or numbers of several types")
    limits = [end for x in arguments for end in ((x.start, x.stop) if isinstance(x, range) else [x])]
    is_wide = any(type(x) is int and not number_type(x) for x in limits)
    if is_wide or (name == "getrandbits" and any(int(bits) > 63 for bits in arguments)):
        refuse(f"{what} may give an int that does not fit in 64 bits")


def _shape_of_draw(name: str, args: Args, named: dict[Any, Any], sampled: tuple[int, ...]) -> Shape | None:
    """The shape that NumPy's rules give a draw, or None where we do not know them."""
    traced = [leaf for leaf in leaves(named) if isinstance(leaf, Traced)]
    shapes = {x.dims for x in traced if isinstance(x, TracedArray) and x.dims}
    has_fixed_arrays = not any(dims.symbols(*shape) for shape in shapes)
    if not sampled or (has_fixed_arrays and not any(map(is_integer, traced))):
        return sampled
    if name in ("rand", "randn"):
        return as_shape(args)
    if name in ("permutation", "permuted") and args:
        return (sizes.maximum(as_dim(args[0]), 0),) if is_integer(args[0]) else tensor(args[0]).dims
    if named.get("size") is not None:
        leading = as_shape(named["size"])
        return (*leading, *sampled[len(leading) :]) if has_fixed_arrays or len(leading) == len(sampled) else None
    if not all(isinstance(key, str) for key in named):
        return None
    if has_fixed_arrays:
        return sampled
    # With one array among its parameters, a distribution of one variable gives a number for each element.
    is_elementwise = name not in _OF_VECTORS and not any(isinstance(x, list | tuple) for x in named.values())
    return shapes.pop() if is_elementwise and len(shapes) == 1 else None


def _stand_in_sample(leaf: object) -> Any:
    """A real object with the type and shape of a stand-in, made without evaluating the graph."""
    if not isinstance(leaf, Traced):
        return leaf
    if isinstance(leaf, TracedNumber) and leaf.dim is not None:
        example = sizes.example(leaf.dim)
        return layout.nominal(leaf.dim) if example is None else example
    if isinstance(leaf, TracedArray):
        return np.ones([_stand_in_sample(size) for size in leaf.shape], leaf.dtype)
    return leaf.python_type(1)


def _sample_draw(trace: Recording, kind: type, name: str, args: Args, kwargs: Kwargs) -> Any:
    """A draw from a generator of our own, which shows the type of the real ones."""
    scratch = np.random.default_rng(0) if kind.__name__ == "Generator" else kind(0)
    given, named = mapped(_stand_in_sample, (args, kwargs))
    try:
        return getattr(scratch, name)(*given, **named)
    except ValueError:
        if not any(isinstance(leaf, Traced) for leaf in leaves((args, kwargs))):
            raise
    return on_samples(getattr(scratch, name), args, kwargs, f"the random draw {name}")[0]


def _advance(bar: Any, position: int) -> None:
    bar.update(position - bar.n)


def _progress(trace: Recording, kind: type, is_range: bool, *args: Any, **options: Any) -> Any:
    if is_range:
        args = (trace.library.call(range, args, {}),)
    iterable, *rest = args or [options.pop("iterable", None)]
    if iterable is None:
        return _MadeAtRunTime(trace, kind, args, options, "tqdm", kind)
    if not (source := counted(iterable)):
        items = list(iterable)
        source = Counted(len(items), lambda position: items[sizes.fixed(position)])
    bar = _MadeAtRunTime(trace, kind, (None, *rest), {"total": from_dim(source.count), **options}, "tqdm", kind)
    return _Progress(trace, source, bar)


class _Progress(Counted):
    """A `tqdm` over an iterable. It updates the bar about 200 times in all, since a call into Python is costly."""

    def __init__(self, trace: Recording, source: Counted, bar: _MadeAtRunTime) -> None:
        self._bar, every, reached = bar, source.count // _BAR_UPDATES + 1, new_array(tensor(0).value)

        def advance(position: Dim) -> None:
            trace.effects.perform(_advance, (bar, from_dim(position)), {}, "tqdm", lasts=False)

        def item(position: Dim) -> Any:
            reached[()] = from_dim(position)
            branch(from_dim(position % every) == 0, functools.partial(advance, position), None)
            return source.item(position)

        def finish() -> None:
            # After a `break`, the bar shows the steps that were finished.
            advance(as_dim(branch(self.was_left, lambda: reached[()], lambda: tensor(from_dim(source.count))[()])))
            bar.close()

        super().__init__(source.count, item, finish)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bar if name in _BAR_METHODS else object(), name)
