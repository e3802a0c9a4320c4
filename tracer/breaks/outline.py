"""The statements of a function as a driver sees them: numbered, and each with the variables that are live around it."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import NamedTuple

from tracer.frontend.syntax import source
from tracer.frontend.syntax.liveness import Exits, Liveness, Names, assigned, own_nodes, read

# What a stretch returns in place of the slot at which the driver goes on.
RETURN, BREAK, CONTINUE = -1, -2, -3
# These look at their caller's variables, as `breakpoint()` and `frame.query(text)` do.
_READING_FRAMES = frozenset("breakpoint set_trace embed eval exec evaluate query _getframe currentframe".split())
# Called with no arguments, these would list the driver's own variables too.
_LISTING_VARIABLES = frozenset({"locals", "vars", "dir"})
_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RESCUING = ast.With, ast.Try, ast.TryStar


class Place(NamedTuple):
    """Where a statement stands. `end` is the first slot past it and all that is inside it."""

    block: Sequence[ast.stmt]
    position: int
    end: int

    @property
    def statement(self) -> ast.stmt:
        return self.block[self.position]


class _Liveness(Liveness):
    """Also knows what is live `before` each statement, and what is `rescued`: read after an exception has left it."""

    def __init__(self, body: Sequence[ast.stmt], kept: Names) -> None:
        self.before: dict[ast.AST, Names] = {}
        self.rescued: dict[ast.AST, Names] = {}
        self._rescuing: Names = frozenset()
        super().__init__(body, kept)

    def _statement(self, node: ast.stmt, live: Names, exits: Exits) -> Names:
        self.rescued[node] = around = self._rescuing
        before = super()._statement(node, live, exits)
        if isinstance(node, _RESCUING):
            # A handler, or a context manager that swallows the exception, goes on from any point of the body.
            self._rescuing |= self.after[node] | read(*getattr(node, "handlers", ()), *getattr(node, "finalbody", ()))
            inner = exits._replace(always=exits.always | self._rescuing)
            later = self._block(getattr(node, "orelse", ()), live, inner)
            before = self._block(node.body, later, inner) | read(*getattr(node, "items", ()))
            self._rescuing = around
        self.before[node] = before | exits.always
        return before


class Outline:
    """One function that can have a driver.

    A *slot* is the number of something that the driver can switch off: a statement at which a stretch may start, a loop
    that may run natively between its breaks, or the calls in an expression. `driver.Writer` hands them out in order.
    """

    def __init__(self, function: FunctionType, syntax: ast.FunctionDef, owner: str | None) -> None:
        self.code, self.syntax, self.owner = function.__code__, syntax, owner
        nodes = list(own_nodes(syntax.body))
        self.globals = frozenset(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
        self.nonlocals = frozenset(name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names)
        parameters = [node.arg for node in ast.walk(syntax.args) if isinstance(node, ast.arg)]
        self.first_parameter = next((x.arg for x in (*syntax.args.posonlyargs, *syntax.args.args)), None)
        self.locals = assigned(syntax.body).union(parameters) - self.globals - self.nonlocals
        self.liveness = _Liveness(syntax.body, self._read_unseen(nodes))
        # The variables that closures hold. Code other than the driver's reads and writes them at any time.
        self.captured = (self.liveness.captured & set(self.code.co_cellvars)).union(self.code.co_freevars)
        self.places: dict[int, Place] = {}
        self.slots: dict[ast.stmt, int] = {}
        # By slot, the loops that may run natively.
        self.loops: dict[int, ast.For | ast.While] = {}

    def _read_unseen(self, nodes: list[ast.AST]) -> Names:
        """The variables that may be needed though no statement reads them, and so count as always live."""
        if any((getattr(node, "id", None) or getattr(node, "attr", None)) in _READING_FRAMES for node in nodes):
            return self.locals
        # A formula or a query may name a variable. One that nothing reads may be there to keep an object alive.
        given = (
            x for node in nodes if isinstance(node, ast.Call) for x in (*node.args, *(y.value for y in node.keywords))
        )
        texts = (x.value for x in given if isinstance(x, ast.Constant) and isinstance(x.value, str))
        stored = (x for node in nodes if isinstance(node, ast.Assign) for x in node.targets if isinstance(x, ast.Name))
        return self.locals & ({*re.findall(r"\w+", " ".join(texts))} | (assigned(stored) - read(*self.syntax.body)))

    def live_after(self, statements: Sequence[ast.stmt]) -> Names:
        """What is live past the last of some statements, or where a jump out of any of them leads."""
        return self.liveness.after[statements[-1]].union(*map(self.liveness.at_jumps.__getitem__, statements))


def holding(statements: Iterable[ast.stmt], line: int | None) -> ast.stmt | None:
    """The first of the statements that has this line."""
    return next((x for x in statements if line is not None and x.lineno <= line <= (x.end_lineno or x.lineno)), None)


def outline_of(function: FunctionType) -> Outline | None:
    """None for a function that can have no driver: a generator, one without source, or one that lists its variables."""
    code = function.__code__
    if code.co_flags & _SUSPENDING or not (found := source.syntax_of(function)):
        return None
    node, owner = found
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        node = ast.copy_location(ast.FunctionDef(name="_", args=node.args, body=body, decorator_list=[]), node)
    for inner in own_nodes(node.body):
        if isinstance(inner, ast.Call) and not inner.args and getattr(inner.func, "id", None) in _LISTING_VARIABLES:
            return None
    outline = Outline(function, node, owner)
    # In a class, the compiler gives private variables other names.
    is_mangled = any(name.startswith("__") and not name.endswith("__") for name in read(node) | outline.locals)
    return None if owner and is_mangled else outline
