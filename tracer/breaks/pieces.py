"""What a decorated function keeps for the calls that run in pieces: its drivers, its pieces and its plans."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from tracer.breaks import stretches
from tracer.breaks.driver import Driver
from tracer.breaks.outline import Outline, outline_of
from tracer.breaks.stretches import Stretch
from tracer.compiler.cache import Cache
from tracer.compiler.entry import ALWAYS, PLAIN, Declined, Entry
from tracer.compiler.options import Settings
from tracer.compiler.parameters import Parameters
from tracer.compiler.pipeline import Compiled
from tracer.frontend.core.ownership import is_installed, is_library_function, package_of
from tracer.frontend.core.trace import active
from tracer.frontend.syntax.liveness import assigned
from tracer.ir.graph import Source

# A plan under which nothing ran compiled is left out of up to this many calls, before it is tried again.
_LONGEST_REST = 255


def as_function(
    callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The same call, of the Python function behind a method, a `partial` or a callable object where there is one."""
    if (kind := type(callee)) is FunctionType:
        return callee, args, kwargs
    if kind is MethodType:
        return as_function(callee.__func__, (callee.__self__, *args), kwargs)
    if kind is functools.partial:
        return as_function(callee.func, (*callee.args, *args), callee.keywords | kwargs)
    call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
    return (call, (callee, *args), kwargs) if type(call) is FunctionType else (callee, args, kwargs)


def with_code(function: FunctionType, code: CodeType, closure: Sequence[CellType] = ()) -> FunctionType:
    """A function that has the globals and the defaults of `function`."""
    made = FunctionType(code, function.__globals__, None, function.__defaults__, tuple(closure))
    made.__kwdefaults__ = function.__kwdefaults__
    return made


class Unwritable(Exception):
    """Statements cannot be made into a function of their own, as when they nest deeper than Python allows."""


class Piece:
    """Code that is compiled by itself: a stretch, or a function that a driver calls. `lines` are its first and last."""

    def __init__(self, owner: Pieces, code: CodeType, lines: tuple[int, int]) -> None:
        self.code, self.lines, self._owner = code, lines, owner
        self.cache = Cache(owner.settings, {}, is_piece=True)
        self.last: Entry | None = None
        self.parameters = Parameters(FunctionType(code, {}, None, None, tuple(CellType() for _ in code.co_freevars)))

    @property
    def label(self) -> str:
        first, last = self.lines
        return f"{self.code.co_name}, " + (f"line {first}" if first == last else f"lines {first} to {last}")

    def run(self, function: FunctionType, values: tuple[Any, ...]) -> Any:
        """The result of the compiled call, or a `Declined`."""
        if (entries := self.cache.entries()) is None or active():
            return PLAIN
        owner, start = self._owner, time.perf_counter() - self.cache.seconds_compiling
        result = self.cache.run(entries, function, self.parameters, values)
        if type(result) is not Declined:
            self.last = self.cache.last
            owner.runs[self] += 1
            owner.seconds[self] += time.perf_counter() - self.cache.seconds_compiling - start
        elif not result.may_run:
            raise result.as_error(self.code.co_name)
        return result


class Program:
    """The driver of one function, and the stretches of it that have been tried."""

    def __init__(self, owner: Pieces, outline: Outline, function: FunctionType) -> None:
        self._owner, self.outline, self.driver = owner, outline, Driver(outline, function)
        self._stretches: dict[object, tuple[Stretch, Piece]] = {}
        loops = (
            place.statement for place in outline.places.values() if isinstance(place.statement, ast.For | ast.While)
        )
        # An int that a loop assigns is an input from the first trace on, and not a constant until it is seen to vary.
        self._varying = {stretches.FIRST, *assigned(loops)}

    def _made(self, key: object, write: Callable[[], Stretch]) -> tuple[Stretch, Piece]:
        if key not in self._stretches:
            try:
                stretch = write()
            except (RecursionError, SyntaxError) as error:
                raise Unwritable from error
            first, last = stretch.statements[0], stretch.statements[-1]
            piece = self._owner.new_piece(stretch.code, (first.lineno, last.end_lineno or last.lineno))
            piece.cache.history.varying.update(self._varying)
            self._stretches.setdefault(key, (stretch, piece))
        return self._stretches[key]

    def straight(self, statements: Sequence[ast.stmt]) -> tuple[Stretch, Piece]:
        return self._made(tuple(statements), lambda: stretches.straight(self.outline, statements))

    def native_loop(self, slot: int, exits: Collection[ast.stmt], is_tuple: bool) -> tuple[Stretch, Piece]:
        write = functools.partial(stretches.native_loop, self.outline, self.outline.loops[slot], exits, is_tuple)
        return self._made((slot, frozenset(exits), is_tuple), write)


class Plan:
    """What the calls that one refusal recognises have learned about where the breaks are."""

    def __init__(self, program: Program) -> None:
        self.program, self.switches = program, list(program.driver.switches)
        # By slot: the stretch that starts there, and the branches at which a native loop leaves.
        self.chosen: dict[int, tuple[Stretch, Piece]] = {}
        self.exits: dict[int, frozenset[ast.stmt]] = {}
        self._rest = 0

    def rest_after(self, has_gained: bool) -> int:
        """How many calls should now run as they were written, since the last ones gained nothing from a driver."""
        self._rest = 0 if has_gained else min(4 * self._rest + 3, _LONGEST_REST)
        return self._rest


class Pieces:
    """All that one decorated function has compiled apart. `breaks` has the place and the cause of each break so far.

    `runs` and `seconds` count the compiled calls of each piece, and the time that they took.
    """

    def __init__(self, settings: Settings, function: object, refused_calls: dict[Any, str]) -> None:
        # What stays in Python needs arrays that NumPy can read.
        self.settings = dataclasses.replace(settings, options={**settings.options, "keep_on_device": False})
        self._package = package_of(as_function(function, (), {})[0])
        self._refused_calls = refused_calls
        self.breaks: dict[Source | None, str] = {}
        self.runs, self.seconds, self._all = Counter[Piece](), defaultdict[Piece, float](float), list[Piece]()
        # By the id of their code, which they keep alive.
        self._programs: dict[int, tuple[CodeType, Program | None]] = {}
        self._callees: dict[int, Piece] = {}
        self._plans: weakref.WeakKeyDictionary[Declined, Plan] = weakref.WeakKeyDictionary()

    def new_piece(self, code: CodeType, lines: tuple[int, int]) -> Piece:
        self._all.append(piece := Piece(self, code, lines))
        piece.cache.history.refused_calls = self._refused_calls
        return piece

    def compiled(self) -> list[tuple[Piece, Entry, Compiled]]:
        """Each piece that has run compiled, in the order of their first runs, with its latest such entry."""
        return [(piece, entry, entry.compiled) for piece in list(self.runs) if (entry := piece.last) and entry.compiled]

    @property
    def seconds_compiling(self) -> float:
        return sum(piece.cache.seconds_compiling for piece in self._all)

    def callee(self, function: object) -> Piece | None:
        """The piece for a function that a driver calls, or None if it is not one that can be compiled."""
        if type(function) is not FunctionType:
            return None
        if id(code := function.__code__) not in self._callees:
            if is_library_function(function):
                return None
            last = max(line or 0 for _, _, line in code.co_lines())
            self._callees[id(code)] = self.new_piece(code, (code.co_firstlineno, last))
        return self._callees[id(code)]

    def plan(self, function: object, declined: Declined) -> tuple[Plan | None, bool]:
        """The plan for the calls that `declined` recognises, if `function` can have a driver, and whether it is new."""
        if type(function) is not FunctionType:
            return None, False
        if (plan := self._plans.get(declined)) and plan.program.outline.code is function.__code__:
            return plan, False
        if id(code := function.__code__) not in self._programs:
            self._programs[id(code)] = code, None
            with contextlib.suppress(RecursionError):
                if self._is_own(function) and (outline := outline_of(function)):
                    self._programs[id(code)] = code, Program(self, outline, function)
        if (program := self._programs[id(code)][1]) is None:
            declined.passes = ALWAYS
            return None, False
        plan = self._plans[declined] = Plan(program)
        return plan, True

    def _is_own(self, function: FunctionType) -> bool:
        """Whether it is the user's, or of the decorated function's package. Other packages are mostly C or I/O."""
        is_foreign = is_installed(function.__code__) and package_of(function) != self._package
        return not is_library_function(function) and not is_foreign
