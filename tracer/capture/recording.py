"""A trace together with the Python objects around it."""

from __future__ import annotations

import builtins
import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.capture import enums
from tracer.capture.effects import Effects
from tracer.capture.functions import Foreign, LibraryFunction
from tracer.capture.inputs import History, Inputs
from tracer.capture.library import Library, name_of
from tracer.capture.membrane import Membrane
from tracer.capture.objects import MadeObject, real_class
from tracer.capture.overlap import view_into_owner
from tracer.capture.proxies import Container, Proxy
from tracer.capture.rendering import Renderer
from tracer.capture.text import Deferred
from tracer.control.iterables import Counted
from tracer.control.runs import Spill
from tracer.control.state import cell_content
from tracer.errors import TraceError
from tracer.ir.graph import Array, Graph, Source, TensorType, Value
from tracer.numpy_api import numbers
from tracer.numpy_api.operands import tensor
from tracer.spec import Spec
from tracer.tracing.dispatch import NoLowering, StandIn, leaves, mapped
from tracer.tracing.guards import Path
from tracer.tracing.storage import may_alias
from tracer.tracing.trace import TRACED_CODE, Deoptimize, Trace, Unsupported, user_line
from tracer.tracing.values import Recipe, Traced, TracedArray


class Recording(Trace):
    """`expects_effects` is for a function with effects, where a failed call cannot be run again in Python."""

    has_guards = True

    def __init__(self, name: str, history: History, strict: bool, strips_debugging: bool) -> None:
        super().__init__(name)
        self.strict, self.strips_debugging, self.expects_effects = strict, strips_debugging, False
        self.inputs, self.library, self.effects = Inputs(self, history), Library(self), Effects(self)
        self.membrane = Membrane(self)
        self.admit, self.admit_fixed = self.membrane.admit, self.membrane.admit_fixed
        # Whether lists may be turned into runs where they need not be, and whether one was.
        self.may_pack, self.has_packed = True, False
        self.specs: Mapping[str, Spec] = {}
        # The labels of arrays that an earlier attempt found to share memory with one that is written to.
        self.overlapping: set[str] = set()
        self.open_contexts = 0
        # Whether each has a `yield` inside `try` or `with`.
        self.generators: dict[Any, bool] = {}
        self.real_members: list[Any] = []
        # By the id of a stand-in: it, and the code for the real object that each call already has.
        self.known_objects: dict[int, tuple[Any, str]] = {}
        # The ids of the stand-ins whose identity the code has looked at.
        self.compared: set[int] = set()
        self.protected_lines: set[tuple[str, int]] = set()
        # The calls that run in Python for want of a lowering.
        self.fallbacks: dict[tuple[Source | None, str], None] = {}

    @contextlib.contextmanager
    def tidying_up(self) -> Iterator[None]:
        """However the trace ends, it leaves nothing behind."""
        try:
            yield
            if any(cleans_up and generator.gi_suspended for generator, cleans_up in self.generators.items()):
                raise Unsupported("a generator is left unfinished inside its `try` or `with`")
        finally:
            for generator in list(self.generators):
                with contextlib.suppress(BaseException):
                    generator.close()
            enums.undo_stores(self.real_members)

    def packs_lists(self) -> bool:
        """Runs keep a trace small, but cannot do all that lists can. A trace that fails is made again without them."""
        self.has_packed = self.may_pack
        return self.may_pack

    def recall_at_top(self, key: Any, make: Callable[[], Any]) -> Any:
        with self.at_top():
            return self.recall(key, make)

    def admit_array(self, array: Any, path: Path) -> TracedArray:
        if isinstance(array, DeviceArray):
            traced = self.inputs.device_array(array, path, self._spec_of(path))
            self.known_objects[id(traced)] = traced, path.code
            return traced
        with self.at_top():
            view = view_into_owner(self, array, path) if path.label in self.overlapping else None
        return self.inputs.array(array, path, self._spec_of(path)) if view is None else view

    def _spec_of(self, path: Path) -> Spec | None:
        return self.specs.get(path.label) if path.parameter else None

    def declared_array(self, array: Array, path: Path) -> TracedArray | None:
        """The stand-in for an array that is only an example, of which neither contents nor identity matter."""
        return None

    def admit_spec(self, spec: Spec, path: Path) -> TracedArray:
        raise Unsupported(f"{path.label} is a Spec, which describes an array but has no values to compute with")

    def call_on_host(self, recipe: Recipe) -> Any:
        """A number that guards compute before the graph runs. None where there will be no guards."""
        return self.admit(recipe.example, Path(recipe.code, recipe.label))

    def admit_number(self, number: Any, path: Path) -> Any:
        if isinstance(number, int | np.integer) and not self._spec_of(path):
            return self.inputs.integer(number, path)
        return self.inputs.number(number, path)

    def integer(self, code: str, label: str, example: int) -> Any:
        return self.admit(example, Path(code, label))

    def plain(self, item: Any) -> Any:
        if isinstance(item, Container) and type(item.real_) in (list, dict):
            return item.as_run_() or mapped(self.plain, item.plain_())
        if isinstance(item, Counted):
            return list(item)
        return (
            item.real_ if isinstance(item, LibraryFunction) and self.library.is_pure(item.real_) else real_class(item)
        )

    @contextlib.contextmanager
    def for_the_stripper(self) -> Iterator[None]:
        """Traces a statement that the debug stripper will remove. If it cannot be traced, it is left out already."""
        self.effects.note_omission()
        fallbacks = dict(self.fallbacks)
        try:
            yield
        except (Exception, Unsupported):
            self.refusal = None
        self.fallbacks = fallbacks

    def _can_run_again(self) -> bool:
        """Whether no effect can have happened by this point of a call."""
        return not self.expects_effects or not (self.effects.count or any(region.is_loop for region in self.regions))

    def add_check(self, condition: Value, error: Exception) -> None:
        if self._can_run_again():
            kind = next(base for base in type(error).__mro__ if getattr(builtins, base.__name__, None) is base)
            message = " ".join(x if isinstance(x, str) else "..." for x in error.args)
            self.node("assert", condition, error=kind.__name__, message=message)
            return
        region = self.new_region()
        with self.inside(region):
            self.end_in_error(error)
        self.node("cond", condition, regions=[Graph(name="region"), region.graph])

    def _is_protected(self) -> bool:
        """Whether an exception here would run more of the user's code on its way out."""
        frames = (frame for frame, _ in traceback.walk_stack(None) if dict.get(frame.f_globals, TRACED_CODE))
        return bool(self.open_contexts) or any(
            (f.f_code.co_filename, f.f_lineno) in self.protected_lines for f in frames
        )

    def error_needs_care(self) -> bool:
        """Whether an exception here has to do more than end the call."""
        written = any(array.is_written for array in self.inputs.arrays)
        stored = any(len(journal) > len(journal.untouched) for journal in self.journals)
        rebound = any(cell_content(cell) is not initial for cell, initial in self.cells)
        return written or stored or rebound or self._is_protected()

    def end_in_error(self, error: Exception) -> bool:
        if self._can_run_again():
            return False
        if self._is_protected():
            raise Unsupported("what may raise inside `try` or `with`, in a function that has effects, cannot be traced")
        if isinstance(error, Deoptimize):
            error = TraceError(f"{user_line()}: {error}. The call has had effects, so it cannot start again as NumPy.")
        renderer = Renderer(self, "v", keeps_identity=True)
        renderer.commit()
        self.effects.callback(renderer, [f"raise {renderer.render(error)}"], f"raise {type(error).__name__}")
        return True

    def routine(
        self, function: Callable[..., Any], operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        known = [self.evaluate(value, through_loops=False) for value in operands]
        if all(array is not None for array in known):
            return [self.constant(result, type.dtype) for result, type in zip(function(*known), types)]
        return self.effects.routine(function, operands, types, what)

    def sampled(self, item: Any) -> Any:
        """The real object that a stand-in is in this call."""
        if isinstance(item, Foreign):
            return item.real_
        if not isinstance(item, Traced):
            return item
        array = self.sample(item.value)
        return _read_only(array) if isinstance(item, TracedArray) else item.python_type(array[()])

    def call_in_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> Any:
        what, given = name_of(function), list(leaves((args, kwargs)))
        outside = [leaf for leaf in given if isinstance(leaf, Proxy)]
        self.library.require_values(outside)
        others = [
            x
            for x in given
            if isinstance(x, Spill | MadeObject)
            or (callable(x) and not isinstance(x, Proxy | type) and not self.library.owns(x))
        ]
        if others or not self.library.is_pure(function):
            raise Unsupported(f"{what} {why}, and cannot run in Python from inside the graph")
        traced = [leaf for leaf in given if isinstance(leaf, StandIn)]
        fixed = all(isinstance(x, Deferred) or self._is_fixed(x) for x in traced)
        if fixed and all(map(self.library.is_helper, outside)):
            real = mapped(
                lambda x: _read_only(x.known()) if isinstance(x, StandIn) else self.sampled(x), (args, kwargs)
            )
            return self._imported(_run_pure(function, real, what, why), args, real[0])
        recipe = None if kwargs or self.in_region or outside else numbers.recipe(function, *args)
        if recipe and np.isscalar(recipe.example) and (number := self.call_on_host(recipe)) is not None:
            return number
        if self.strict:
            raise Unsupported(f"{what} {why}")
        real = mapped(self.sampled, (args, kwargs))
        sample = _run_pure(function, real, what, why)
        result = self.effects.compute(function, args, kwargs, what, sample, is_effect=False)
        self._note_views(result, sample, args, real[0])
        self.fallbacks[user_line(), f"{what} {why}"] = None
        return result

    def _is_fixed(self, item: Any) -> bool:
        return isinstance(item, Traced) and not item.recipe and self.is_constant(item.value)

    def _imported(self, result: Any, args: Any, real_args: Any) -> Any:
        def constant(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) and type(leaf) is not np.ndarray:
                raise Unsupported(f"a {type(leaf).__name__} cannot be traced")
            try:
                return tensor(leaf) if isinstance(leaf, np.ndarray) else leaf
            except NoLowering as gap:
                raise Unsupported(f"{gap} cannot be traced") from None

        imported = mapped(constant, result)
        self._note_views(imported, result, args, real_args)
        return imported

    def _note_views(self, result: Any, real_result: Any, args: Any, real_args: Any) -> None:
        for made, real in zip(leaves(result), leaves(real_result)):
            for given, real_given in zip(leaves(args), leaves(real_args)):
                if (
                    isinstance(made, TracedArray)
                    and isinstance(given, TracedArray)
                    and np.may_share_memory(real, real_given)
                ):
                    may_alias(made.view_of, given.view_of, "a function that ran in Python returned a view")


def _read_only(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        item = item.view()
        item.flags.writeable = False
    return item


def _global_random_state() -> Any:
    state = sys.modules.get("numpy.random") and np.random.get_state(legacy=True)
    return state and (state[1].tobytes(), *state[2:])  # type: ignore[index]


def _run_pure(function: Any, arguments: Any, what: str, why: str) -> Any:
    """Calls a function that should change nothing, on read-only arrays, and refuses it if it tries to."""
    saved = np.random.get_state() if "numpy.random" in sys.modules and what.startswith("scipy") else None
    before = saved and _global_random_state()
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*arguments[0], **arguments[1])
    except ValueError as error:
        if "read-only" in str(error):
            raise Unsupported(f"{what} {why}, and writes to its argument") from None
        raise
    if saved and before != _global_random_state():
        np.random.set_state(saved)
        raise Unsupported(f"{what} draws random numbers, which cannot be traced")
    return result
