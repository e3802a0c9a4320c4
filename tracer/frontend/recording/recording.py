"""A trace that also records effects, and decides how each error that may come at run time is raised."""

from __future__ import annotations

import builtins
import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.paths import NOWHERE, Path
from tracer.frontend.core.pure_functions import is_pure
from tracer.frontend.core.refusals import (
    Deoptimize,
    Unsupported,
    forget_refusals,
    raise_swallowed,
    refusal_count,
    refuse,
)
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import Traced
from tracer.frontend.objects.boundary import Library
from tracer.frontend.objects.capture import Capture
from tracer.frontend.objects.distinctness import Overlapping
from tracer.frontend.objects.inputs import History
from tracer.frontend.objects.overlap import overlap
from tracer.frontend.recording.effects import Effects
from tracer.frontend.recording.packed import guard_columns
from tracer.ir.graph import Graph, Source, TensorType, Value

_DATA = (Traced, int, float, complex, str, type, type(None), type(...), np.generic, np.dtype)


class Recording(Capture):
    """A complete trace. With `strict`, a function that has no lowering is refused, and not called in Python."""

    def __init__(self, name: str, library: Library, history: History, strict: bool, strips_debugging: bool) -> None:
        super().__init__(name, library, history)
        self.strict, self.strips_debugging = strict, strips_debugging
        self.effects = Effects(self)
        self.final_checks.append(self._guard_columns)
        # Whether loops hand over their state on an interrupt, and whether floating-point warnings are errors.
        self.lands_interrupts = self.watches_floats = False
        # By id, the errors raised by a branch before any lasting effect. They stay plain checks even if the branch's
        # other side has had such an effect since.
        self._left_to_python: dict[int, Exception] = {}
        # What `hazards` looks at once the graph is whole: the checks that bound an int, and the conditions of loops.
        self.int_limits: dict[Value, tuple[Value, int]] = {}
        self.polls: list[tuple[Graph, Value | None, Source | None]] = []
        # By id, the outside objects that each call of a cached function reads, and that all such calls read.
        self._met_by: dict[tuple[int, str], dict[int, Any]] = {}
        self._met_in_advance: dict[int, Any] = {}
        # The calls that run in Python for want of a lowering.
        self.fallbacks: dict[tuple[Source | None, str], None] = {}

    def append(self, target: Path, item: object) -> None:
        # Only a graph that hands over its state on Ctrl-C may keep the items to itself for a while.
        if not (self.lands_interrupts and self.effects.collect(target, item)):
            self.effects.append(target, item)

    def read_through_columns(self, label: str) -> None:
        if not self.is_read_through_columns(label):
            raise Overlapping({label})

    def _guard_columns(self) -> None:
        if self._met_in_advance and any(getattr(column, "is_written", False) for column in self.columns):
            refuse("a cached function may read what is changed in a long container")
        guard_columns(self)

    @contextlib.contextmanager
    def for_the_stripper(self) -> Iterator[None]:
        """Wraps a statement that the debug stripper will remove, so a failure to trace it is ignored."""
        self.effects.note_omission()
        fallbacks, refusals = dict(self.fallbacks), refusal_count()
        try:
            yield
        except (Exception, Unsupported):
            forget_refusals(refusals)
        self.fallbacks = fallbacks

    def _can_run_again(self) -> bool:
        """Whether no lasting effect can have happened by this point of a call."""
        return not self.expects_effects or not (self.effects.has_lasted or self.in_loop)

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

    def end_in_error(self, error: Exception) -> bool:
        if self._can_run_again():
            self._left_to_python[id(error)] = error
            return False
        if self.is_protected():
            refuse("what may raise inside `try` or `with`, in a function that has effects, cannot be traced")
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
        elif self.lands_interrupts and (has_state or self.collected or self.has_changes()) and not self.in_loop:
            refusals = refusal_count()
            try:
                with take_results():
                    self.effects.land_if_interrupted()
            except Unsupported as refusal:
                forget_refusals(refusals)
                self.prefer_python(f"if Ctrl-C stopped this loop, its work could not be kept: {refusal.reason}")

    def routine(
        self, function: Callee, operands: Sequence[Value], types: Sequence[TensorType], what: str
    ) -> Sequence[Value]:
        known = [self.evaluate(value, through_loops=False) for value in operands]
        if all(array is not None for array in known):
            return [self.constant(result, type.dtype) for result, type in zip(function(*known), types)]
        return self.effects.routine(function, operands, types, what)

    def call_in_python(self, function: Callee, args: Args, kwargs: Kwargs, why: str) -> Any:
        return self.library.call_pure(function, args, kwargs, why)

    def require_cacheable(self, function: Callee, args: Args, kwargs: Kwargs, label: str) -> None:
        """Refuses a cached function that guards cannot call before the graph runs.

        That is one that has effects, or reads something that this trace has changed. To find out, the function is
        traced into a separate trace, and not run.
        """
        if (key := (id(function), repr((args, kwargs)))) not in self._met_by:
            aside = Recording(label, self.library, History(), strict=False, strips_debugging=False)
            aside._met_by, aside.expects_effects, aside.may_pack_objects = self._met_by, True, False
            refusals = refusal_count()
            try:
                with aside.activated(), aside.tidying_up():
                    callee, given, named = aside.admit((function, tuple(args), kwargs), NOWHERE.named(label))
                    callee(*given, **named)
            except Exception as error:
                refuse(f"tracing {label} raised {type(error).__name__}: {error}")
            raise_swallowed(refusals)
            if aside.effects.count or aside.has_changes():
                refuse(f"{label} has effects when its result is not yet cached")
            self._met_by[key] = {id(real): real for real, _, _ in aside.membrane.met()} | aside._met_in_advance
        self._met_in_advance |= self._met_by[key]
        changed = set(map(id, self.changed()))
        written = [x.memory for x in self.inputs.arrays if x.is_written and x.memory is not None]
        for real in self._met_by[key].values():
            if id(real) in changed or (type(real) is np.ndarray and any(overlap(real, x) for x in written)):
                refuse(f"{label} is cached, and may read what the function has changed")


# The trace that this thread is making. Every whole trace is a `Recording`.
recording = cast("Callable[[], Recording]", current)
