"""A trace together with the Python objects around it."""

from __future__ import annotations

import builtins
import contextlib
import operator
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.capture import enums, pure_calls
from tracer.capture.effects import Effects
from tracer.capture.inputs import History, Inputs
from tracer.capture.library import Library, name_of
from tracer.capture.membrane import Membrane
from tracer.capture.objects import real_class
from tracer.capture.overlap import overlap, view_into_owner
from tracer.capture.proxies import Container, LibraryFunction, Proxy
from tracer.capture.pure_functions import is_pure
from tracer.control.iterables import Counted
from tracer.control.state import cell_content
from tracer.ir.graph import Array, Graph, Source, TensorType, Value
from tracer.spec import Spec
from tracer.tracing.dispatch import leaves, mapped
from tracer.tracing.guards import Path
from tracer.tracing.trace import TRACED_CODE, Deoptimize, Journal, Trace, Unsupported, user_line
from tracer.tracing.values import Recipe, Traced, TracedArray

_DATA = (Traced, int, float, complex, str, type, type(None), type(...), np.generic, np.dtype)


class Recording(Trace):
    """`expects_effects` is for a function with lasting effects, where a failed call cannot be run again in Python."""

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
        # The lines inside a `try`, and those among them on which it would act on an interrupt.
        self.protected_lines, self.interruptible_lines = set[tuple[str, int]](), set[tuple[str, int]]()
        # Whether loops hand over their state on an interrupt, and whether floating-point warnings are errors.
        self.lands_interrupts = self.watches_floats = False
        # The errors of branches that no effect came before, though the other side may have had one since.
        self._left_to_python: dict[int, Exception] = {}
        # What `hazards` looks at once the graph is whole.
        self.rare_faults: list[tuple[str, Source | None]] = []
        self.int_limits: dict[Value, tuple[Value, int]] = {}
        self.polls: list[tuple[Graph, Value | None, Source | None]] = []
        # By their code, the outside objects that functions in Python are given, and so read for themselves.
        self.shown_objects: dict[str, Proxy] = {}
        # The outside objects that each call of a cached function reads, and those that all of them here do.
        self._met_by: dict[tuple[int, str], dict[int, Any]] = {}
        self._met_in_advance: dict[int, Any] = {}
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
        return item.real_ if isinstance(item, LibraryFunction) and is_pure(item.real_) else real_class(item)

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
        """Whether no lasting effect can have happened by this point of a call."""
        in_loop = any(region.is_loop for region in self.regions)
        return not self.expects_effects or not (self.effects.has_lasted or in_loop)

    def add_check(self, condition: Value, error: Exception) -> None:
        # Where only Python could go on, there is nothing to raise. `hazards` looks at such a check after an effect.
        if self._can_run_again() or isinstance(error, Deoptimize) or id(error) in self._left_to_python:
            kind = next(base for base in type(error).__mro__ if getattr(builtins, base.__name__, None) is base)
            message = " ".join(x if isinstance(x, str) else "..." for x in error.args)
            self.node("assert", condition, error=kind.__name__, message=message)
            if isinstance(error, Deoptimize) and error.unless_within:
                self.int_limits[condition] = error.unless_within
            return
        region = self.new_region()
        with self.inside(region):
            self.end_in_error(error)
        self.node("cond", condition, regions=[Graph(name="region"), region.graph])

    def _is_on(self, lines: set[tuple[str, int]]) -> bool:
        frames = (frame for frame, _ in traceback.walk_stack(None) if dict.get(frame.f_globals, TRACED_CODE))
        return any((frame.f_code.co_filename, frame.f_lineno) in lines for frame in frames)

    def is_protected(self) -> bool:
        """Whether an exception here would run more of the user's code on its way out."""
        return bool(self.open_contexts) or self._is_on(self.protected_lines)

    def prefer_python(self, reason: str) -> None:
        """For what only Python can get right in a rare case. With `strict`, the function compiles all the same."""
        self.rare_faults.append((reason, user_line()))

    def _changed(self) -> Iterator[Any]:
        """The outside objects, namespaces and variables that the trace has stored in."""
        initial = {id(cell): content for cell, content in self.cells}
        for real, item, _ in self.membrane.met():
            if isinstance(item, Proxy):
                is_changed = type(item).is_changed_(item)
            elif isinstance(item, Journal):
                is_changed = len(item) > len(item.untouched)
            else:
                is_changed = id(item) in initial and cell_content(item) is not initial[id(item)]
            yield from [real] * is_changed

    def has_changes(self) -> bool:
        """Whether any write or store has yet to land."""
        written = any(array.is_written for array in self.inputs.arrays)
        stored = any(len(journal) > len(journal.untouched) for journal in self.journals)
        return (
            written
            or stored
            or bool(self.early_stores)
            or any(cell_content(cell) is not initial for cell, initial in self.cells)
        )

    @contextlib.contextmanager
    def with_buffers_in_place(self) -> Iterator[None]:
        """A loop that swaps arrays works on buffers of its own. In here, the arrays hold what those do."""
        if not self.unswaps:
            yield
            return
        region, touched = self.new_region(), set(self.regions[-1].touched)
        region.graph = self.graph
        try:
            with self.inside(region):
                for unswap in self.unswaps:
                    unswap()
                yield
        finally:
            region.roll_back()
            self.regions[-1].touched = touched

    def error_needs_care(self) -> bool:
        """Whether an exception here has to do more than end the call."""
        return self.has_changes() or bool(self.unswaps) or self.is_protected()

    def end_in_error(self, error: Exception) -> bool:
        if self._can_run_again():
            self._left_to_python[id(error)] = error
            return False
        if self.is_protected():
            raise Unsupported("what may raise inside `try` or `with`, in a function that has effects, cannot be traced")
        self.effects.raise_(error, self._repeatable_call())
        return True

    def _repeatable_call(self) -> tuple[Any, Any, Any] | None:
        """The library call that is being lowered, if Python could make it on copies of its arguments."""
        for function, args, kwargs in self.calls[:1]:
            is_data = all(isinstance(x, _DATA) for x in leaves((args, kwargs)))
            if is_data and (is_pure(function) or function is operator.setitem):
                return function, args, kwargs
        return None

    def after_loop(self, has_state: bool, take_results: Callable[[], AbstractContextManager[None]]) -> None:
        if self.open_contexts or self._is_on(self.interruptible_lines):
            self.prefer_python("if Ctrl-C stopped this loop, the `try` or `with` around it would have to act")
        elif self.lands_interrupts and (has_state or self.has_changes()) and not any(x.is_loop for x in self.regions):
            try:
                with take_results():
                    self.effects.land_if_interrupted()
            except Unsupported as refusal:
                self.refusal = None
                self.prefer_python(f"if Ctrl-C stopped this loop, its work could not be kept: {refusal.reason}")

    def routine(
        self, function: Callable[..., Any], operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        known = [self.evaluate(value, through_loops=False) for value in operands]
        if all(array is not None for array in known):
            return [self.constant(result, type.dtype) for result, type in zip(function(*known), types)]
        return self.effects.routine(function, operands, types, what)

    def call_in_python(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], why: str) -> Any:
        return pure_calls.call(function, args, kwargs, name_of(function), why)

    def require_timeless(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], label: str) -> None:
        """Refuses a function that guards could not call in advance: it has effects, or reads what has been changed.

        It is traced apart to find that out, so it does not run.
        """
        if (key := (id(function), repr((args, kwargs)))) not in self._met_by:
            aside = Recording(label, History(), strict=False, strips_debugging=False)
            aside._met_by, aside.expects_effects = self._met_by, True
            try:
                with aside.activated(), aside.tidying_up():
                    callee, given, named = aside.admit((function, tuple(args), kwargs), Path("", label))
                    callee(*given, **named)
            except Exception as error:
                raise Unsupported(f"tracing {label} raised {type(error).__name__}: {error}") from None
            if aside.refusal or aside.effects.count or aside.has_changes():
                raise aside.refusal or Unsupported(f"{label} has effects when its result is not yet cached")
            self._met_by[key] = {id(real): real for real, _, _ in aside.membrane.met()} | aside._met_in_advance
        self._met_in_advance |= self._met_by[key]
        changed = set(map(id, self._changed()))
        written = [x.memory for x in self.inputs.arrays if x.is_written and x.memory is not None]
        for real in self._met_by[key].values():
            if id(real) in changed or (type(real) is np.ndarray and any(overlap(real, x) for x in written)):
                raise Unsupported(f"{label} is cached, and may read what the function has changed")
