"""One call of a driver, and the search for its stretches.

At each statement the longest stretch is tried first. Its refusal names a line, whose statement becomes a break, and the
statements before that one are tried next. A compound statement that is a break offers its own statements in turn.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from tracer.breaks.driver import CALL, CHANCES
from tracer.breaks.outline import RETURN, holding
from tracer.breaks.pieces import Piece, Pieces, Plan, Unwritable, as_function, with_code
from tracer.breaks.stretches import Stretch
from tracer.compiler.entry import Declined
from tracer.frontend.core.ownership import module_of
from tracer.frontend.python.outlined import UNSET
from tracer.frontend.syntax.liveness import read
from tracer.ir.graph import Source

# Each try rewrites all its statements, so a long function with many breaks would take quadratic time.
_LONGEST_STRETCH = 48
# A native loop is given up once it has been entered this often, unless it ran this many steps each time on average.
_ENTRIES_BEFORE_JUDGING, FEWEST_STEPS = 4, 32
# The packages that only call the functions that they are given, so that they can get a compiled one instead.
_SOLVERS = tuple(f"scipy.{x}" for x in "optimize integrate differentiate stats ndimage sparse.linalg spatial".split())


def in_pieces(pieces: Pieces, function: Any, declined: Declined, caller: Call | None = None) -> Callable[..., Any]:
    """The driver for one call of `function`, which `declined` refused. If that can gain nothing, `function` itself."""
    plan, is_new = (None, False) if next(declined.passes, False) else pieces.plan(function, declined)
    if plan is None:
        return function  # type: ignore[no-any-return]
    call = Call(pieces, plan, declined, function, caller)
    if is_new:
        call.break_at(plan.program.outline.syntax.body, declined)
    cells = call.cells | {CALL: CellType(call)}
    return with_code(function, code := plan.program.driver.code, [cells[name] for name in code.co_freevars])


class _Steps:
    """The iterator of a `for` over ranges and arrays. A native run starts from its `position`, and moves that on."""

    def __init__(self, parts: Sequence[Any], is_tuple: bool) -> None:
        self._parts, self.is_tuple, self.count = parts, is_tuple, min(map(len, parts))
        self.described = tuple((x.start, x.step) if type(x) is range else x for x in parts)
        self.position = self.entries = self.steps = 0

    def __iter__(self) -> Iterator[Any]:
        parts, first = self._parts, self._parts[0]
        try:
            while self.position < self.count:
                yield tuple([part[self.position] for part in parts]) if self.is_tuple else first[self.position]
                self.position += 1
        finally:
            self._parts = self.described = ()


class Call:
    """The state of one call of a driver. Its switches start as the plan's, and more go off for this call alone."""

    def __init__(
        self, pieces: Pieces, plan: Plan, declined: Declined, function: FunctionType, caller: Call | None
    ) -> None:
        self._declined = declined
        self._pieces, self._plan, self._globals, self._caller = pieces, plan, function.__globals__, caller
        self._program, self._outline, self._on = plan.program, plan.program.outline, list(plan.switches)
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        self._steps: dict[int, _Steps] = {}
        self._watched: set[int] = set()
        self.result: Any = None
        self.has_gained = False

    def begin(self, reader: FunctionType) -> list[int]:
        self.cells.update(zip(reader.__code__.co_freevars, reader.__closure__ or ()))
        return self._on

    def end(self) -> None:
        # The variables' objects must die with the frame, even if a generator or a solver still holds this call.
        self.cells, self._steps, self.result = {}, {}, None
        self._declined.passes = itertools.repeat(True, self._plan.rest_after(self.has_gained))
        if self._caller and self.has_gained:
            self._caller.has_gained = True

    def _gain(self, slot: int) -> None:
        self.has_gained = True
        self._keep_watching(slot)

    def _keep_watching(self, slot: int) -> None:
        """The loops around `slot` count down to running as they were written. From below zero, they never get there."""
        if slot not in self._watched:
            self._watched.add(slot)
            for loop, end in self._program.driver.spans.items():
                self._on[loop] = -1 if loop < slot < end and self._on[loop] else self._on[loop]

    def _switch_off(self, start: int, end: int, for_good: bool) -> None:
        for switches in [self._on, self._plan.switches][: 1 + for_good]:
            switches[start:end] = [0] * (end - start)
            for slot, last in reversed(self._program.driver.spans.items()):
                if slot < start < last and not any(switches[slot + 1 : last]):
                    switches[slot] = 0

    def break_at(self, statements: Sequence[ast.stmt], declined: Declined) -> bool:
        """Leaves the statements that `declined` blames to Python. Returns False if it blames none of these."""
        lines = declined.lines_in(self._outline.code.co_filename)
        blamed = _mentioning(statements, re.findall(r"\w+", declined.changing))
        blamed += list(filter(None, (holding(statements, line) for line in lines)))[:1]
        for statement in blamed:
            self._break(statement, declined, declined.source)
        return bool(blamed)

    def _break(self, statement: ast.stmt, declined: Declined, source: Source | None) -> None:
        slot = self._outline.slots[statement]
        self._switch_off(slot, slot + 1, for_good=True)
        self._pieces.breaks.setdefault(
            source or Source(self._outline.code.co_filename, statement.lineno), declined.reason
        )

    def run(self, slot: int) -> int:
        """Runs the piece that starts at `slot`. Returns the slot at which to go on, or a signal for a jump."""
        try:
            return self._run_loop(slot) if slot in self._outline.loops else self._run_straight(slot)
        except Unwritable:
            self._switch_off(slot, slot + 1, for_good=True)
            return slot

    def _run_straight(self, slot: int) -> int:
        plan, places = self._plan, self._outline.places
        stretch, piece = plan.chosen.get(slot) or self._program.straight(self._longest(slot))
        while type(outcome := self._run(stretch, piece)) is Declined:
            statements = stretch.statements
            if not outcome.is_break:
                self._switch_off(slot, places[self._outline.slots[statements[-1]]].end, for_good=False)
                return slot
            if self.break_at(statements, outcome):
                statements = list(itertools.takewhile(self._is_on, statements))
            elif not (statements := statements[: len(statements) // 2]):
                # A refusal with no line, as for a result that cannot leave a trace, was narrowed down by halves.
                self._break(stretch.statements[0], outcome, None)
            if not statements:
                return slot
            stretch, piece = self._program.straight(statements)
        plan.chosen[slot] = stretch, piece
        self._gain(slot)
        following: int = outcome[0]
        return following

    def _is_on(self, statement: ast.stmt) -> bool:
        return bool(self._plan.switches[self._outline.slots[statement]])

    def _longest(self, slot: int) -> Sequence[ast.stmt]:
        block, position, _ = self._outline.places[slot]
        return [block[position], *itertools.takewhile(self._is_on, block[position + 1 : position + _LONGEST_STRETCH])]

    def _run(self, stretch: Stretch, piece: Piece, *extra: object) -> Any:
        """Runs a stretch on the driver's variables, and assigns those that it returns."""
        cells, values = self.cells, []
        for name in stretch.inputs:
            try:
                values.append(cells[name].cell_contents)
            except ValueError:
                values.append(UNSET)
        closure = tuple([cells[name] for name in stretch.code.co_freevars])
        outcome = piece.run(FunctionType(stretch.code, self._globals, None, None, closure), (*values, *extra))
        if type(outcome) is not Declined:
            self.result = outcome[1] if outcome[0] == RETURN else None
            # After a `return` there are none. What a `finally` may still read has been stored in its cell.
            for name, value in zip(stretch.outputs, outcome[2]):
                if value is UNSET:
                    del cells[name].cell_contents
                else:
                    cells[name].cell_contents = value
        return outcome

    def iterate(self, slot: int, function: Any, /, *args: Any) -> Any:
        """The iterable of the loop in `slot`: `function(*args)`, or with no function the one argument."""
        self._steps.pop(slot, None)
        with contextlib.suppress(OverflowError):
            is_known = function is None or function is zip or (function is enumerate and len(args) == 1)
            if is_known and args and all(type(x) is range or (type(x) is np.ndarray and x.ndim) for x in args):
                parts = [range(len(args[0])), *args] if function is enumerate else args
                self._steps[slot] = _Steps(parts, function is not None)
                return self._steps[slot]
        return args[0] if function is None else function(*args)

    def _run_loop(self, slot: int) -> int:
        loop, plan = self._outline.loops[slot], self._plan
        steps = (
            self._steps.get(slot)
            if isinstance(loop, ast.For)
            else self._steps.setdefault(slot, _Steps([range(0)], False))
        )
        while steps:
            exits = plan.exits.get(slot, frozenset())
            extra = (steps.position, steps.count, steps.described) if isinstance(loop, ast.For) else ()
            outcome = self._run(*self._program.native_loop(slot, exits, steps.is_tuple), *extra)
            if type(outcome) is not Declined:
                self._gain(slot)
                return self._after_steps(slot, steps, outcome)
            lines = outcome.lines_in(self._outline.code.co_filename) if outcome.is_break else ()
            found = next(filter(None, (_branch_with(loop.body, line) for line in lines)), None)
            if found is None or found in exits:
                self._switch_off(slot, slot + 1, for_good=outcome.is_break)
                return slot
            self._pieces.breaks.setdefault(outcome.source, outcome.reason)
            plan.exits[slot] = frozenset({found, *exits})
        self._switch_off(slot, slot + 1, for_good=False)
        return slot

    def _after_steps(self, slot: int, steps: _Steps, outcome: tuple[int, Any, Any]) -> int:
        following, step, _ = outcome
        if following >= 0:
            steps.entries, steps.steps = steps.entries + 1, steps.steps + step - steps.position
            steps.position = step if steps.count else 0
            if steps.entries >= _ENTRIES_BEFORE_JUDGING and steps.steps < FEWEST_STEPS * steps.entries:
                self._switch_off(slot, slot + 1, for_good=False)
        return following

    def prepare(self, slot: int, callee: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """A function that finishes the call `callee(*args, **kwargs)`, which may have been made already, compiled.

        The driver calls that itself, so that a callee which runs in Python sees its true caller.
        """
        finish, is_hopeful = self.prepared(callee, args, kwargs)
        if is_hopeful:
            self._on[slot] = self._program.driver.switches[slot]
            self._keep_watching(slot)
        elif self._on[slot] > 1:
            self._on[slot] -= 1
        else:
            self._switch_off(slot, slot + 1, for_good=False)
        return finish

    def prepared(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Callable[[], Any], bool]:
        """As `prepare`. It also tells whether any of the call ran, or may yet run, compiled."""
        function, given, named = as_function(callee, args, kwargs)
        if (piece := self._pieces.callee(function)) is None or self._is_inside(piece.code):
            if is_solver := callable(callee) and module_of(callee).startswith(_SOLVERS):
                args, kwargs = tuple(map(self._handed, args)), {key: self._handed(x) for key, x in kwargs.items()}
            return _finishing(callee, args, kwargs), is_solver
        try:
            values = with_code(function, piece.parameters.bind.__code__)(*given, **named)
        except TypeError:
            return _finishing(callee, args, kwargs), False
        if type(result := piece.run(function, values)) is not Declined:
            self.has_gained = True
            return [result].pop, True
        driver = in_pieces(self._pieces, function, result, self) if result.is_break else function
        return _finishing(driver, given, named), driver is not function

    def _is_inside(self, code: CodeType) -> bool:
        """Whether a call of this code is under way. A recursion goes on in plain Python, which needs less stack."""
        return self._outline.code is code or bool(self._caller and self._caller._is_inside(code))

    def _handed(self, item: object) -> object:
        # A solver may ask a callable object what it is, as `gmres` does.
        is_function = type(item) in (FunctionType, MethodType, functools.partial)
        return _Handed(item, self) if is_function and self._pieces.callee(as_function(item, (), {})[0]) else item


def _finishing(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
    # Both are written in C, so they add no frame. `call` gives Python's error for what is not callable.
    return functools.partial(operator.call, callee, *args, **kwargs)


class _Handed:
    """A function of the user's as a solver gets it. It is compiled when it is called, and is otherwise the same."""

    def __init__(self, function: Any, call: Call) -> None:
        self.__wrapped__, self._tr_call, self._tr_chances = function, call, CHANCES

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._tr_chances:
            return self.__wrapped__(*args, **kwargs)
        finish, is_hopeful = self._tr_call.prepared(self.__wrapped__, args, kwargs)
        self._tr_chances = CHANCES if is_hopeful else max(0, self._tr_chances - 1)
        return finish()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)


def _mentioning(statements: Sequence[ast.stmt], words: Sequence[str]) -> list[ast.stmt]:
    """The statements that have all the words of an expression. Failing that, the first that reads its variable."""
    readers = [x for x in statements if words and words[0] in read(x)]
    return [x for x in readers if set(words) <= set(re.findall(r"\w+", ast.unparse(x)))] or readers[:1]


def _branch_with(block: Sequence[ast.stmt], line: int) -> ast.stmt | None:
    """The first statement of the innermost branch that has this line, if only branches lie between it and `block`."""
    statement = holding(block, line)
    for side in (statement.body, statement.orelse) if isinstance(statement, ast.If) else ():
        if holding(side, line):
            return _branch_with(side, line) or side[0]
    return None
