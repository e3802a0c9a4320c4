"""Traces `for` and `while`: as loop nodes if it can, which `loop_nodes` makes.

If the first steps differ from the rest, as when `total = 0` becomes an array, up to two are *peeled*: traced apart,
before the loop. A loop that is very short, or that cannot be traced as a node, is unrolled.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, TypeAlias

from tracer.frontend.control.aliasing import SharedWrite
from tracer.frontend.control.branches import (
    Truth,
    as_reason,
    branch,
    is_suspect,
    negated,
    raised_at,
    truth,
)
from tracer.frontend.control.iterables import Generated, Pushing, counted, has_pure_steps, invalidate, started
from tracer.frontend.control.lists import item_of
from tracer.frontend.control.loop_nodes import MOST_PEELS, Loop, LoopTracer, OnlyConstants, Unsettled, has_step
from tracer.frontend.control.precedents import Visit, nesting
from tracer.frontend.control.segments import has_segments, length
from tracer.frontend.control.snapshots import UNBOUND, Holder, Snapshot, cells_named
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Undecided
from tracer.frontend.core.refusals import Opaque, TooLarge, Unsupported, forget_refusals, refusal_count, refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.user_code import user_line
from tracer.frontend.numpy.basics import indexing
from tracer.frontend.numpy.basics.operands import as_dim
from tracer.ir.dims import Dim

# Tells whether the body has left the loop. None for a body that has no `break` or `return`.
_Stopped: TypeAlias = Callable[[], Truth] | None
# Up to these counts a loop is unrolled: any loop, and one that computes on constants.
_ALWAYS_UNROLLED, _UNROLLED_IF_CONSTANT = 3, 256
# Unrolling multiplies the code at each level, so a short loop with more levels inside it is first tried as a node.
_MOST_LEVELS_IN_UNROLLED = 3
# Unrolled, a loop may never reach a call that cannot be traced. A longer one than this gets a break instead.
_UNROLLED_IF_OPAQUE = 16
_MOST_UNROLLED, _NODES_BEFORE_FORECAST = 1_000_000, 1000


def for_loop(
    iterable: Any,
    body: Callable[[Any], None],
    stopped: _Stopped,
    dead: Collection[str] = (),
    read_after: Collection[str] = (),
) -> None:
    """Traces `for item in iterable: body(item)`. `stopped()` tells whether the body has left the loop.

    `dead` names the variables that nothing reads after a step, and `read_after` those read only after the loop.
    """
    if isinstance(iterable, Undecided):
        iterable.apply(lambda option: for_loop(option, body, stopped, dead, read_after))
        return
    if isinstance(iterable, Pushing):
        _consume(iterable, body, stopped, dead)
        return
    if isinstance(iterable := started(iterable), Generated) and (inner := iterable.take_source()) is not None:
        for_loop(inner, _Clauses(iterable, body, stopped, dead), stopped, dead)
        return
    source = None if type(iterable) is list and current().follows_lists else counted(iterable)
    if source is None:
        _over_objects(iterable, body, stopped, dead)
        return

    def step(position: Dim) -> Any:
        body(source.item(position))
        return negated(stopped()) if stopped else True

    _run(Loop(step, getattr(source, "steps", source.count), [body, stopped], dead, read_after), True)
    source.was_left = stopped() if stopped else False
    source.finish()


class _Clauses(Holder):
    """The body of a loop over a `Generated`, as a body for the loop over its source: it filters and maps each item."""

    def __init__(self, made: Generated, body: Callable[[Any], None], stopped: _Stopped, dead: Collection[str]) -> None:
        self._parts, self._is_nested = (made.test, made.element), made.is_nested
        self._body, self._stopped, self._dead = body, stopped, dead

    def _held_(self) -> list[Any]:
        body = type(self._body)._held_(self._body) if isinstance(self._body, Holder) else [self._body]
        return [*body, self._stopped, self._parts]

    def __call__(self, item: object) -> None:
        test, element = self._parts

        def go_on() -> None:
            if self._is_nested:
                for_loop(element(item), self._body, self._stopped, self._dead)
            else:
                self._body(element(item))

        branch(True if test is None else test(item), _Closure(go_on, [*self._held_(), (item,)]), None, self._dead)


def _consume(source: Pushing, body: Callable[[Any], None], stopped: _Stopped, dead: Collection[str]) -> None:
    """Traces a loop over a generator, by running the generator's pushing version with the body as its consumer."""

    def forget() -> None:
        # The generator's own loops cannot know that these need not be carried.
        for slot in cells_named([body], dead):
            slot.set(UNBOUND)

    def consume(item: object) -> Any:
        body(item)
        forget()
        return stopped() if stopped else False

    forget()
    try:
        source.run(consume)
    except StopIteration:
        refuse("a StopIteration is raised inside a loop over a generator")


def _over_objects(iterable: Any, body: Callable[[Any], None], stopped: _Stopped, dead: Collection[str]) -> None:
    """Unrolls a loop by Python's own iteration. If a list gains a segment meanwhile, the rest becomes a `while`."""
    going: Any = True
    is_list, forecast = type(iterable) is list, _Forecast(0 if stopped else operator.length_hint(iterable))
    taken, may_have_stopped = 0, False
    for item in () if is_list and has_segments(iterable) else iterable:
        branch(going, _Closure(functools.partial(body, item), [body, (item,)]), None, dead)
        going, taken = negated(stopped()) if stopped else True, taken + 1
        if going is False or (is_list and has_segments(iterable)):
            break
        may_have_stopped |= going is not True
        if may_have_stopped and not has_pure_steps(iterable):
            refuse("a loop over an iterator stops on a run-time value")
        forecast.after_step()
    if may_have_stopped:
        invalidate(iterable)
    if is_list and going is not False and has_segments(iterable):
        _over_live_list(iterable, taken, going, body, stopped, dead)


def _over_live_list(
    items: list[Any], start: int, going: Truth, body: Callable[[Any], None], stopped: _Stopped, dead: Collection[str]
) -> None:
    """Traces a loop over a list from `start` on as a `while`, which reads the length at each step as Python does."""
    place = [start]

    def has_more() -> Any:
        return truth(place[0] < length(items))

    def step(_: Dim) -> Any:
        item = item_of(items, indexing.position(place[0], as_dim(length(items)), IndexError()))
        place[0] += 1
        body(item)
        return has_more() & (negated(stopped()) if stopped else True)

    _run(Loop(step, None, [body, stopped, (items, place)], dead, ()), going & has_more())


class _Forecast:
    """Refuses a loop that is being unrolled as soon as it is plain that it will pass the limit."""

    def __init__(self, steps: int) -> None:
        self._left, self._done, self._start = steps, 0, current().count
        self._require_steps(steps)

    @staticmethod
    def _require_steps(steps: int) -> None:
        if steps > current().steps_left:
            refuse("tracing each step of this loop would take longer than running it", kind=TooLarge)

    def after_step(self) -> None:
        trace = current()
        self._left, self._done = self._left - 1, self._done + 1
        trace.steps_left -= 1
        self._require_steps(0)
        if (used := trace.count - self._start) > _NODES_BEFORE_FORECAST and self._done > 1:
            # Steps may grow shorter, as over a triangle.
            trace.require_room(used / self._done * self._left / 2)


def while_loop(
    test: Callable[[], Any],
    body: Callable[[], None],
    stopped: _Stopped,
    dead: Collection[str] = (),
    read_after: Collection[str] = (),
) -> None:
    def step(position: Dim) -> Any:
        body()
        return branch(stopped() if stopped else False, lambda: False, lambda: truth(test()))

    _run(Loop(step, None, [test, body, stopped], dead, read_after), truth(test()))


def _run(loop: Loop, going: Truth, may_be_constant: bool = True) -> None:
    """Traces the steps from `loop.start` on, as a node if possible. `going` tells whether the loop is still running."""
    count = loop.count
    left = None if count is None else count - loop.start
    if going is False:
        return
    is_short = isinstance(left, int) and left <= _ALWAYS_UNROLLED
    if is_short and not (isinstance(left, int) and left > 1 and nesting(loop.functions[0]) > _MOST_LEVELS_IN_UNROLLED):
        _unroll(loop, going)
        return
    visit = Visit(loop.functions, loop.dead, loop.start)
    if is_short and visit.precedent.is_unrolled:
        _unroll(loop, going)
        return
    refusals = refusal_count()
    try:
        snapshot = Snapshot(loop.functions, loop.dead)
        loop = replace(loop, first_snapshot=loop.first_snapshot or snapshot)
        if visit.precedent.is_peeled:
            raise Unsettled
        brief = left is None or (isinstance(left, int) and left <= _UNROLLED_IF_CONSTANT)
        LoopTracer(loop, going, snapshot, visit).trace(may_be_constant and brief and going is True)
        return
    except TooLarge:
        raise
    except (Exception, Unsupported) as caught:
        problem = caught
        if (
            isinstance(caught, Opaque)
            and current().can_break
            and not (isinstance(left, int) and left <= _UNROLLED_IF_OPAQUE)
        ):
            raise
    forget_refusals(refusals)
    refusal = problem if isinstance(problem, Unsupported) else None
    if isinstance(problem, OnlyConstants):
        _run_constant(loop)
    elif isinstance(problem, Unsettled | SharedWrite) and loop.start < MOST_PEELS:
        visit.precedent.is_peeled = isinstance(problem, Unsettled)
        _peel(loop, going, _run, loop.dead)
    elif is_short:
        visit.precedent.is_unrolled = True
        _unroll(loop, going)
    elif isinstance(problem, Exception):
        _after_error(loop, going, problem)
    else:
        _unroll(loop, going, refusal)


def _peel(loop: Loop, going: Truth, trace_rest: Callable[[Loop, Any], None], dead: Collection[str] = ()) -> None:
    """Traces the next step by itself, if there is one, and then the remaining steps with `trace_rest`."""
    rest = replace(loop, start=loop.start + 1)
    steps = _Closure(lambda: trace_rest(rest, loop.step(loop.start)), loop.functions)
    branch(has_step(loop, going), steps, None, dead)


def _run_constant(loop: Loop) -> None:
    """Runs steps during tracing while the loop is known to go on, up to a limit, and then traces the rest."""
    going, position = True, loop.start
    while going is True and position != loop.count and position < loop.start + _UNROLLED_IF_CONSTANT:
        going, position = loop.step(position), position + 1
    _run(replace(loop, start=0 if loop.count is None else position), going, may_be_constant=False)


def _after_error(loop: Loop, going: Truth, error: Exception) -> None:
    """Unrolls a loop whose body raised when it was traced as a node.

    Either the first step raises in Python too, or the body cannot take a symbolic index or a carried value.
    """
    refusal = Unsupported(
        as_reason(error).replace("tracing it", "tracing the loop", 1), raised_at(error)[0] or user_line()
    )
    if is_suspect(error):
        _unroll(loop, going, refusal)
    else:
        _peel(loop, going, functools.partial(_unroll, refusal=refusal))


def _unroll(loop: Loop, going: Truth, refusal: Unsupported | None = None) -> None:
    """Traces each step in turn. `refusal` is why the loop could not be a node, which is reported if this fails too."""
    try:
        count = _MOST_UNROLLED if loop.count is None else sizes.fixed(loop.count)
        forecast = _Forecast(0 if loop.count is None or loop.functions[-1] else count - loop.start)
        for position in range(loop.start, count):
            if going is False:
                return
            if loop.count is None and going is not True:
                refuse("a `while` on a run-time value cannot be unrolled")
            step = _Closure(functools.partial(loop.step, position), loop.functions)
            going = truth(branch(going, step, lambda: False, loop.dead))
            forecast.after_step()
        if loop.count is None:
            refuse("a `while` does not end while it is unrolled", kind=TooLarge)
    except TooLarge as problem:
        if refusal:
            refuse(f"{refusal.reason}, and {problem.reason}", refusal.source, TooLarge)
        raise
    except Unsupported:
        if refusal and (loop.count is None or sizes.example(loop.count) is None):
            refuse(refusal.reason, refusal.source)
        raise


class _Closure(Holder):
    """A function, together with the objects that it can reach, so that a `Snapshot` finds those."""

    def __init__(self, function: Callable[[], Any], reached: list[Any]) -> None:
        self._function, self._reached = function, reached

    def __call__(self) -> Any:
        return self._function()

    def _held_(self) -> list[Any]:
        return self._reached
