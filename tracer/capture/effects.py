"""Calls that run in Python from inside the graph: effects such as `print` and random draws, and pure functions."""

from __future__ import annotations

import builtins
import functools
import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.backends.errors import RunError
from tracer.capture.proxies import Proxy
from tracer.capture.rendering import RaisedInPython, Renderer, RuntimeObject
from tracer.capture.text import Deferred
from tracer.control.state import freeze
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, INT64, DType, TensorType, Value
from tracer.numpy_api.operands import as_dtype
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import NoLowering, leaves, mapped
from tracer.tracing.guards import Path
from tracer.tracing.trace import Unsupported, user_frame
from tracer.tracing.values import Tensor, TracedArray, TracedNumber, TracedScalar, new_array

if TYPE_CHECKING:
    from tracer.capture.recording import Recording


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
        self.appended: list[Any] = []
        self._objects = itertools.count()

    def callback(
        self, renderer: Renderer, body: list[str], what: str, types: Sequence[tuple[DType, Shape]] = (), **more: Any
    ) -> Sequence[Value]:
        dtypes, shapes = (tuple(type[part] for type in types) for part in (0, 1))
        attrs: dict[str, Any] = {"what": what, "slot": self._host(renderer, body), "dtypes": dtypes, "shapes": shapes}
        return self._trace.node("callback", *renderer.values, **attrs, **more).outputs

    def _host(self, renderer: Renderer, body: list[str]) -> int:
        lines = [f"    {line}" for line in [*renderer.lines(), *body]]
        self.hosts.append([f"def host{len(self.hosts)}({', '.join(renderer.names)}):", *lines])
        return len(self.hosts) - 1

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

    def can_call_python(self, what: str) -> bool:
        """False where effects are left out, as in an exported model, which then says that this one is."""
        if type(self).perform is not Effects.perform:
            self.perform(None, (), {}, what)
            return False
        return True

    def run(
        self, renderer: Renderer, body: list[str], what: str, types: Sequence[tuple[DType, Shape]]
    ) -> Sequence[Value]:
        """An effect that is given as lines of code, which return an array for each type."""
        self._begin(what)
        return self.callback(renderer, body, what, types)

    def append(self, target: Proxy, item: Any) -> None:
        """To a list outside, which keeps the item. So that must not change, and is the one to return or store later."""
        trace, what = self._trace, f"{target.path_.label}.append"
        self._begin(what)
        self.appended.append(item)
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

    def make(self, function: Any, args: Any, kwargs: Any, what: str) -> str:
        """An effect whose result stays in Python. Gives the code that names it."""
        self._begin(what)
        made, renderer = f"made[{next(self._objects)}]", Renderer(self._trace, "v", keeps_identity=False)
        self.callback(renderer, [f"{made} = {renderer.call(function, args, kwargs)}", "return ()"], what)
        return made

    def draw(self, generator: Any, name: str, parameters: Sequence[Value], dtype: DType, shape: Shape) -> Value:
        """A draw that cannot raise. `generator` stands for one, or is NumPy's global one."""
        trace, what = self._trace, f"the random draw {name}"
        self._begin(what)
        finder, renderer = (Renderer(trace, "v", keeps_identity=False) for _ in range(2))
        owner = finder.render(generator) if isinstance(generator, Proxy | RuntimeObject) else finder.constant(generator)
        arguments = [f"{renderer.value(x)}[()]" for x in parameters]
        sizes = "".join(f"int({renderer.value(trace.size(size))}), " for size in shape)
        body = [f"return [{owner}.{name}({', '.join([*arguments, f'({sizes})' if shape else 'None'])})]"]
        source = self._host(finder, [f"return {owner}"])
        (value,) = self.callback(renderer, body, what, [(dtype, shape)], draw=name, generator=source)
        trace.samples[value] = lambda: np.ones([layout.nominal(size) for size in shape], dtype)
        return value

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
        self, renderer: Renderer, call: str, what: str, types: Sequence[tuple[DType, Shape]], **more: Any
    ) -> Sequence[Value]:
        trace = self._trace
        if not trace.expects_effects:
            call = f"{renderer.constant(_or_run_again)}(lambda: {call})"
        elif (renderer.values or renderer.varies) and trace.error_needs_care():
            call, renderer = self._run_first(renderer, call, what, ())[0], Renderer(trace, "v", keeps_identity=False)
        return self.callback(renderer, [f"return {call}"], what, types, **more)

    def routine(
        self, function: Any, operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        renderer = Renderer(self._trace, "v", keeps_identity=False)
        call = f"{renderer.constant(function)}({', '.join(map(renderer.value, operands))})"
        results = self._results(renderer, call, what, [type[:2] for type in types], borrows=1)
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
