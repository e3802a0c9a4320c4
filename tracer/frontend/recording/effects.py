"""Calls that run in Python from inside the graph: effects such as `print` and random draws, and pure functions.

Each is a `callback` node, with a generated *host* function for it to call. An effect is *lasting* if it cannot be
undone, so that the call can no longer be run again in Python. To *land* the state is to make the trace's writes and
stores so far real. `what` is always the name of the call, for messages.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tracer.backends.errors import RunError
from tracer.frontend.control.branches import raised_at
from tracer.frontend.control.segments import are_values, length
from tracer.frontend.control.snapshots import freeze
from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, leaves, mapped
from tracer.frontend.core.identities import hand_to_list
from tracer.frontend.core.paths import Constant, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import IS_DIFFERENTIATED, Args, Callee, Kwargs
from tracer.frontend.core.user_code import user_frame
from tracer.frontend.core.values import Tensor, TracedArray, TracedNumber, TracedScalar, new_array
from tracer.frontend.numpy.basics.operands import as_dtype
from tracer.frontend.objects.capture import Capture, Collected
from tracer.frontend.objects.proxies import Proxy, RuntimeObject
from tracer.frontend.objects.text import Deferred
from tracer.frontend.recording import rewinding
from tracer.frontend.recording.packed import extension
from tracer.frontend.recording.rendering import RaisedInPython, Renderer
from tracer.frontend.recording.rewinding import LANDED, LASTED, catch_up, may_look, or_run_again
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, INT64, DType, Graph, Source, TensorType, Value
from tracer.ir.primitives import VIEWS, family
from tracer.ir.primitives.routines import Gufunc

# The attributes of a callback that gets the graph's own memory, and copies only the arrays that it needs.
_BORROWING = {"borrows": 1, "is_effect": 1}


class HasEffects(BaseException):
    """The trace has to start again, now knowing that some effect lasts, so that a failed call cannot be run again."""


def _is_result(leaf: object) -> bool:
    """Whether a leaf of a call's result is an array or a number that the graph can hold."""
    if type(leaf) is int:
        return -(2**63) <= leaf < 2**63
    return type(leaf) in (np.ndarray, bool, float, complex) or isinstance(leaf, np.number | np.bool)


def is_plain_data(result: object) -> bool:
    """Whether the containers in `result` have no state apart from their items, unlike SciPy's `OptimizeResult`."""
    if not isinstance(result, list | tuple | dict):
        return True
    is_bare = type(result) in (list, tuple, dict) or (
        hasattr(result, "_make") and not getattr(result, "__dict__", None)
    )
    return is_bare and all(map(is_plain_data, result.values() if isinstance(result, dict) else result))


def _leaf_types(result: object) -> list[Any]:
    """What must be the same in each call: the type, dtype and rank of each array or number, and any other leaf."""
    return [(type(x), np.asarray(x).dtype, np.ndim(x)) if _is_result(x) else x for x in leaves(result)]


def unpacked(result: object, leaf_types: list[Any], what: str) -> list[Any]:
    """At run time, the arrays and numbers of a result. Raises `RunError` if their types are not the traced ones."""
    if not is_plain_data(result) or _leaf_types(result) != leaf_types:
        raise RunError(f"{what} returned another type than it did when it was traced")
    return [leaf for leaf in leaves(result) if _is_result(leaf)]


def _at_users_line(source: Source | None = None) -> Any:
    """A function that makes calls as if from a line of the user's, by default the present one, for logs to name."""
    frame = user_frame()
    template = lambda function, /, *args, **kwargs: function(*args, **kwargs)  # noqa: E731
    if frame is None:
        return template
    source = source or Source(frame.f_code.co_filename, frame.f_lineno)
    code = template.__code__.replace(co_filename=source.file, co_firstlineno=source.line, co_name=frame.f_code.co_name)
    return FunctionType(code, {"__name__": frame.f_globals["__name__"], "__builtins__": builtins})


@contextlib.contextmanager
def filtering(filters: Sequence[Callable[[], None]]) -> Iterator[None]:
    """Within the block, the filters that the traced code had set for warnings are in force."""
    with warnings.catch_warnings() if filters else contextlib.nullcontext():
        for add in filters:
            add()
        yield


def _sample_of(trace: Capture, function: Callee, operands: Sequence[Value], position: int) -> Any:
    return np.asarray(function(*map(trace.sample, operands))[position])


def _raise(error: BaseException, call: Callable[[], Any] | None) -> None:
    """Raises `error` at run time. If given, `call` repeats the library call that failed, to get its own message."""
    try:
        call and call()
    except Exception as own:
        error = own if isinstance(own, type(error)) else error
    raise error


class Effects:
    """Adds the `callback` nodes of one trace. `hosts[slot]` holds the source lines of the function that a node calls.

    `count` counts the effects of all kinds, and `has_lasted` tells whether any so far is lasting.
    """

    # Whether effects are dropped, as they are in an exported model.
    leaves_out = False

    def __init__(self, trace: Capture) -> None:
        self._trace = trace
        self.hosts: list[list[str]] = []
        self.count = 0
        self.has_lasted = False
        # The slots of the effects that last, of the calls that may have to be run again in Python, and of those whose
        # results may have another type than in the trace.
        self.lasting, self.fallible, self.uncertain = set[int](), set[int](), set[int]()
        self._objects = itertools.count()

    def callback(
        self, renderer: Renderer, body: list[str], what: str, types: Sequence[tuple[DType, Shape]] = (), **more: Any
    ) -> Sequence[Value]:
        return self._node([renderer], [*renderer.lines(), *body], what, types, **more)

    def _node(
        self, renderers: list[Renderer], body: list[str], what: str, types: Sequence[tuple[DType, Shape]], **more: Any
    ) -> Sequence[Value]:
        dtypes, shapes = (tuple(type[part] for type in types) for part in (0, 1))
        attrs: dict[str, Any] = {"what": what, "slot": self._host(renderers, body), "dtypes": dtypes, "shapes": shapes}
        return self._trace.node("callback", *(x for each in renderers for x in each.values), **attrs, **more).outputs

    def _host(self, renderers: list[Renderer], body: list[str]) -> int:
        names = ", ".join(name for renderer in renderers for name in renderer.names)
        if filters := self._trace.warning_filters[1]:
            code = self._trace.guards.code
            body = [f"with {code(filtering)}({code(filters)}):", *(f"    {line}" for line in body)]
        self.hosts.append([f"def host{len(self.hosts)}({names}):", *(f"    {line}" for line in body)])
        return len(self.hosts) - 1

    def _begin(self, what: str) -> None:
        self.count += 1

    def _begin_lasting(self, what: str) -> None:
        self._begin(what)
        if not self._trace.expects_effects:
            raise HasEffects
        self.has_lasted = True
        self.hand_over()

    def announce(self, what: str) -> None:
        """Called before the arguments of an effect are traced, so that an export can refuse the effect by its name."""

    def note_omission(self) -> None:
        """Counts a stripped statement as a lasting effect, since running the call again in Python would run it too."""
        self._begin_lasting("a stripped statement")

    def _landing(self, is_last: bool, *results: object, is_exact: bool = True) -> tuple[Renderer, list[str], list[str]]:
        """A renderer, its lines that land the state, and the code for each of `results`.

        `is_last` tells that the graph does not go on afterwards.
        """
        state = Renderer(self._trace, "s", keeps_identity=True, borrows=True)
        with self._trace.with_buffers_in_place():
            state.commit(is_last)
            codes = [*map(state.render, results)]
            return state, state.lines(are_results=is_exact), codes

    def land_if_interrupted(self) -> None:
        """Adds the callback that lands the state after Ctrl-C has stopped a loop."""
        # To be exact about views takes checks, and after an interrupt it is too late to hand the call to Python.
        state, lines, _ = self._landing(is_last=True, is_exact=False)
        # An effect that raised has already landed the state, and knew it better.
        lines = [f"if {LANDED!r} in made: return ()", *lines, "return ()"]
        self._node([state], lines, "storing the state", (), **_BORROWING)

    def raise_(self, error: Exception, call: tuple[Any, Any, Any] | None) -> None:
        """Adds a callback that lands the state and raises `error` from the user's line.

        `call` is the library call that fails, with its arguments, if Python can repeat it.
        """
        (state, landing, (code,)), operands = self._landing(True, error), self.renderer()
        again = f"lambda: {operands.call(*call)}" if call else "None"
        made = ", ".join([state.code(_raise), code, again])
        lines = [
            *landing,
            *operands.lines(),
            f"made[{LANDED!r}] = True",
            f"{state.code(_at_users_line(raised_at(error)[0]))}({made})",
        ]
        self._node([state, operands], lines, f"raise {type(error).__name__}", (), **_BORROWING)

    def _lasting_callback(
        self, renderer: Renderer, body: list[str], what: str, types: Sequence[tuple[DType, Shape]] = ()
    ) -> Sequence[Value]:
        """Adds a lasting effect. The state lands before it if it may run code that looks, and after it if it raises."""
        trace, renderers, lines = self._trace, [renderer], [*renderer.lines(), *body]
        if trace.is_protected() and not what.startswith("logging."):
            trace.prefer_python(f"if {what} raised, the `try` or `with` around it would have to act")
        if (trace.has_changes() or trace.unswaps) and not any(region.runs_later for region in trace.regions):
            state, landing, _ = self._landing(is_last=False)
            renderers.append(state)
            objects = (state.code(item.path_ if isinstance(item, Proxy) else None) for item in renderer.objects)
            looks = f"{state.code(may_look)}({', '.join([state.code(what), *objects])})"
            lines = [
                "def land():",
                *(f"    {line}" for line in [*landing, "pass"]),
                "try:",
                *(f"    {line}" for line in [f"if {looks}: land()", *lines]),
                f"except BaseException: land(); made[{LANDED!r}] = True; raise",
            ]
        self.lasting.add(len(self.hosts))
        return self._node(
            renderers, [f"made[{LASTED!r}] = True; {renderer.code(catch_up)}(made)", *lines], what, types, **_BORROWING
        )

    def renderer(self) -> Renderer:
        """A renderer for the arguments of a lasting effect."""
        renderer = Renderer(self._trace, "v", keeps_identity=False, borrows=True)
        renderer.follows_stores = True
        return renderer

    def _copying_renderer(self) -> Renderer:
        """A renderer for the arguments of any other call, which gets copies of the arrays."""
        return Renderer(self._trace, "v", keeps_identity=False)

    def perform(self, function: object, args: Args, kwargs: Kwargs, what: str, lasts: bool = True) -> None:
        """Adds an effect whose result is None. If `lasts` is false, it must be harmless for the call to run again."""
        (self._begin_lasting if lasts else self._begin)(what)
        self.hand_over()
        renderer = self.renderer() if lasts else self._copying_renderer()
        callee = function if isinstance(function, Deferred) else Proxy(function, Constant(function).named(what))
        call = renderer.call(_at_users_line(), (callee, *args), kwargs)
        if lasts:
            self._lasting_callback(renderer, [call, "return ()"], what)
        else:
            self._results(renderer, f"({call}, ())[1]", what, ())

    def table(self) -> str:
        """The code for the tuple of the host functions so far, which a graph takes after its inputs."""
        return f"({''.join(f'host{slot}, ' for slot in range(len(self.hosts)))})"

    def run(
        self, renderer: Renderer, body: list[str], what: str, types: Sequence[tuple[DType, Shape]]
    ) -> Sequence[Value]:
        """Adds a lasting effect whose code is `body`, which returns an array for each of `types`."""
        self._begin_lasting(what)
        return self._lasting_callback(renderer, body, what, types)

    def collect(self, target: Path, item: object) -> bool:
        """Keeps a number that a loop appends to an outside list in the graph, until the state lands or Python may look.

        Returns False for an item that has to be appended at once.
        """
        trace, known = self._trace, self._trace.collected.get(target)
        # A transform such as `vmap` is a library call, and can carry effects but no list.
        is_transformed = trace.calls or IS_DIFFERENTIATED.get() or any(region.runs_later for region in trace.regions)
        if is_transformed or not (trace.in_loop or (known and known.items)) or not are_values([item]):
            return False
        if known is None:
            known = trace.collected[target] = Collected([], [0])
            trace.own_lists += [(known.items, []), (known.start, [0])]
        self._begin(f"{target.label}.append")
        trace.appended.append(item)
        known.items.append(item)
        return True

    def hand_over(self, only: Path | None = None) -> None:
        """Appends what has been collected for all outside lists, or for the one at `only`."""
        for target, collected in self._trace.collected.items():
            if collected.items and only in (None, target):
                renderer = Renderer(self._trace, "v", keeps_identity=True)
                line = extension(self._trace, target, renderer.render, "made")
                self.callback(renderer, [line, "return ()"], f"{target.label}.append")
                collected.start[0] += length(collected.items)
                collected.items.clear()
                self._trace.has_handed_over = True

    def append(self, target: Path, item: object) -> None:
        """Adds an append to the outside list at `target`.

        The list keeps the item. So the item must not change afterwards, and if it is also returned or stored, that has
        to be the same object.
        """
        trace, what = self._trace, f"{target.label}.append"
        self._begin(what)
        self.hand_over(target)
        trace.appended.append(item)
        renderer, reason = Renderer(trace, "v", keeps_identity=True), f"it was appended to {target.label}"
        body = [f"{renderer.code(rewinding.append)}(made, {renderer.code(target)}, {renderer.render(item)})"]
        renderer.recalls_appended = True
        freeze(item, reason)
        for made, name in renderer.made():
            if isinstance(made, TracedArray) and not made.view_of.storage.path:
                hand_to_list(made.view_of, reason)
            if not trace.in_region:
                trace.known_objects[id(made)] = made, (code := f"made[{next(self._objects)}]")
                body.append(f"{code} = {name}")
        self.callback(renderer, [*body, "return ()"], what)
        if trace.identities and trace.in_loop:
            trace.identities.count_step()

    def make(self, function: Callee, args: Args, kwargs: Kwargs, what: str) -> str:
        """Adds an effect whose result stays in Python, such as a progress bar. Returns the code for that object."""
        self._begin(what)
        key, renderer = next(self._objects), self._copying_renderer()
        self._results(renderer, f"made.update({{{key}: {renderer.call(function, args, kwargs)}}}) or ()", what, ())
        return f"made[{key}]"

    def stream_of(self, generator: object) -> RuntimeObject:
        """A random generator whose state is saved before its first draw, so that the call's draws can be undone.

        `generator` is a stand-in, or one of the global generators.
        """
        renderer = self._copying_renderer()
        is_stand_in = isinstance(generator, Proxy | RuntimeObject)
        stream, owner = RuntimeObject(), (renderer.render if is_stand_in else renderer.code)(generator)
        stream.code = f"{renderer.code(rewinding.drawn_from)}(made, {owner})"
        return stream

    def draw(
        self, stream: RuntimeObject, name: str, parameters: Sequence[Value], dtype: DType, shape: Shape | None
    ) -> Value:
        """Adds a draw that cannot raise, since its parameters are already checked. A back end may make it natively.

        `shape` is None for a draw of Python's own generator, which takes no size.
        """
        trace, what = self._trace, f"the random draw {name}"
        self._begin(what)
        renderer, owner = self._copying_renderer(), stream.code
        arguments = [renderer.value(x) + (".item()" if shape is None else "[()]") for x in parameters]
        if shape is not None:
            sizes = "".join(f"int({renderer.value(trace.size(size))}), " for size in shape)
            arguments.append(sizes if name == "permutation" else f"({sizes})" if shape else "None")
        body, is_pythons, shape = [f"return [{owner}.{name}({', '.join(arguments)})]"], shape is None, shape or ()
        source = self._host([], [f"return {owner}"])
        (value,) = self.callback(renderer, body, what, [(dtype, shape)], draw=name, generator=source)

        def sample() -> Any:
            generator = np.random.default_rng(0) if name == "integers" else np.random.RandomState(0)
            size = [*map(layout.nominal, shape)]
            # The samples of the parameters need not pass the checks on them.
            with contextlib.suppress(ValueError, OverflowError):
                given = *map(trace.sample, parameters), size[0] if name == "permutation" else size
                return np.asarray(getattr(generator, name)(*given), dtype)
            return np.ones(size, dtype)

        trace.samples[value] = np.ones((), dtype) if is_pythons else sample
        return value

    def _run_first(
        self, renderer: Renderer, call: str, what: str, axes: Sequence[tuple[int, int]]
    ) -> tuple[str, list[Value]]:
        """Adds a call whose results are kept in Python, while the graph learns their sizes and whether it raised.

        Returns the code for the results, and a size for each `(result, axis)` in `axes`.
        """
        trace, kept = self._trace, f"made[{next(self._objects)}]"
        body = [
            f"try: {kept} = {renderer.code(or_run_again)}(lambda: {call})",
            f"except {renderer.code(RunError)} as error:",
            f"    {kept} = error.__context__ or error",
            f"    return {[False, *[0] * len(axes)]}",
        ]
        body.append(f"return [True, *({kept}[n].shape[axis] for n, axis in {list(axes)})]")
        succeeded, *counts = self.callback(renderer, body, what, [(BOOL, ()), *[(INT64, ())] * len(axes)])
        trace.samples[succeeded] = np.array(True)
        trace.check(succeeded, RaisedInPython(what, kept))
        return kept, counts

    def _results(
        self, renderer: Renderer, call: str, what: str, types: Sequence[tuple[DType, Shape]], **more: Any
    ) -> Sequence[Value]:
        """Adds a callback for the expression `call`, which gives an array for each of `types` and may raise."""
        trace = self._trace
        if not trace.expects_effects:
            call = f"{renderer.code(or_run_again)}(lambda: {call})"
            self.fallible.add(len(self.hosts))
        elif (renderer.values or renderer.varies) and trace.error_needs_care():
            call, renderer = self._run_first(renderer, call, what, ())[0], self._copying_renderer()
        return self.callback(renderer, [f"return {call}"], what, types, **more)

    def routine(
        self, function: Callee, operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        renderer = self._copying_renderer()
        call = f"{renderer.code(function)}({', '.join(map(renderer.value, operands))})"
        loop = {"gufunc": function.name} if isinstance(function, Gufunc) else {}
        results = self._results(renderer, call, what, [type[:2] for type in types], borrows=1, **loop)
        for position, result in enumerate(results):
            self._trace.samples[result] = functools.partial(_sample_of, self._trace, function, operands, position)
        return results

    def write(self, stream: object, text: object) -> TracedNumber:
        renderer = self.renderer()
        body = [f"return [{renderer.render(stream)}.write({renderer.render(text)})]"]
        (count,) = self.run(renderer, body, "write", [(INT64, ())])
        self._trace.samples[count] = np.zeros((), INT64)
        return TracedNumber(count)

    def read_clock(self, clock: Callable[[], Any]) -> TracedNumber:
        """Adds a reading of a clock. All results so far are its operands, so that no work can move past the reading."""
        trace, what = self._trace, f"time.{clock.__name__}"
        self._begin(what)
        renderer, sample = self._copying_renderer(), np.asarray(clock())
        for value in _latest_results(trace.graph):
            renderer.value(value)
        body = [f"return [{renderer.code(clock)}()]"]
        (reading,) = self.callback(renderer, body, what, [(sample.dtype, ())], **_BORROWING)
        trace.samples[reading] = sample
        return TracedNumber(reading)

    def random(
        self, function: Callee, args: Args, kwargs: Kwargs, what: str, sample: object, shape: Shape | None
    ) -> Any:
        """Adds a draw whose result has the type of `sample`. If `shape` is None, it is found at run time."""
        self._begin(what)
        is_certain = _is_result(sample)
        return self.compute(function, args, kwargs, what, sample, is_certain, [shape] if is_certain else None)

    def compute(
        self,
        function: Callee,
        args: Args,
        kwargs: Kwargs,
        what: str,
        sample: object,
        is_certain: bool,
        known: Sequence[Shape | None] | None = None,
    ) -> Any:
        """Adds a call whose result has the structure and types of `sample`, and returns the stand-in for that result.

        Unless `is_certain`, each call checks the types. `known` has the shapes of the arrays, where a rule gives them.
        """
        trace, renderer = self._trace, self._copying_renderer()
        if not is_plain_data(sample) or not all(_is_result(leaf) or leaf is None for leaf in leaves(sample)):
            refuse(f"{what} returns a {type(sample).__name__}, which cannot be traced")
        arrays = [np.asarray(leaf) for leaf in leaves(sample) if _is_result(leaf)]
        try:
            dtypes = [as_dtype(array.dtype) for array in arrays]
        except NoLowering as gap:
            refuse(f"{what} returns {gap}, which cannot be traced")
        call = renderer.call(function, args, kwargs)
        if renderer.objects:
            self.hand_over()
        if is_certain and _is_result(sample):
            call = f"[{call}]"
        else:
            expected = f"{renderer.code(_leaf_types(sample))}, {renderer.code(what)}"
            call = f"{renderer.code(unpacked)}({call}, {expected})"
        self.uncertain.update([] if is_certain else [len(self.hosts)])
        # A wrong guess makes the call run again in Python, which a lasting effect would prevent.
        guesses = {} if known or trace.expects_effects else _guessed_sizes(trace, (args, kwargs))
        guessed = [
            [*map(guesses.get, array.shape)] if shape is None else shape
            for array, shape in zip(arrays, known or itertools.repeat(None))
        ]
        unknown = [(n, axis) for n, shape in enumerate(guessed) for axis, size in enumerate(shape) if size is None]
        found: dict[tuple[int, int], Dim] = {}
        if unknown:
            call, counts = self._run_first(renderer, call, what, unknown)
            found = {place: sizes.bind(count, 0, None) for place, count in zip(unknown, counts)}
            renderer = self._copying_renderer()
            trace.samples.update((count, np.array(arrays[n].shape[axis])) for (n, axis), count in zip(unknown, counts))
        shapes = [tuple(found[n, a] if s is None else s for a, s in enumerate(x)) for n, x in enumerate(guessed)]
        values = self._results(renderer, call, what, list(zip(dtypes, shapes)))
        trace.samples.update(zip(values, arrays))
        following = iter(values)

        def traced(leaf: object) -> Any:
            if isinstance(leaf, np.ndarray):
                return new_array(next(following), () if leaf.flags.c_contiguous else None)
            return (TracedScalar if isinstance(leaf, np.generic) else TracedNumber)(next(following))

        return mapped(lambda leaf: traced(leaf) if _is_result(leaf) else leaf, sample)


def _latest_results(graph: Graph) -> list[Value]:
    """The computed arrays and numbers that no later computation reads."""
    pending: dict[Value, None] = {}
    for node in graph.nodes:
        if node.op not in VIEWS and node.op not in family("source"):
            for value in node.reads():
                pending.pop(value, None)
                while view := value.made_by(*VIEWS - {"slice"}):
                    pending.pop(value := view.inputs[0], None)
            pending.update(
                (x, None) for x in node.outputs if not x.type.is_stack and node.op not in ("bind", "callback")
            )
    return list(pending)


def _guessed_sizes(trace: Capture, arguments: object) -> dict[int, Dim]:
    """Maps each size in this call to the one size among the arguments that has that value, if there is just one.

    A size of the result that has such a value is guessed to be that size. Each call checks the guess.
    """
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
