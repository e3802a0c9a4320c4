"""Writes the driver of a function: its own code, in which each statement first offers to start a stretch.

The statement in slot 7, with slots up to 9 inside it, becomes:

    if _tr_on[7] and _tr_at <= 7:
        _tr_at = _tr_call.run(7)    # The slot after the stretch that ran, or 7 if none did.
    if _tr_at < 10:
        statement

So one frame runs all that stays in Python, on the user's own lines and with the user's own variables.
"""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tracer.breaks.outline import BREAK, CONTINUE, RETURN, Outline, Place
from tracer.frontend.core.ownership import is_stable
from tracer.frontend.syntax import source
from tracer.frontend.syntax.expressions import load, thunk
from tracer.frontend.syntax.liveness import SCOPES
from tracer.frontend.syntax.rewriter import head, jumps_in

# The driver's free variable that holds the `Call`.
CALL = "_tr_call"
# A call in an expression is no longer offered for compiling once it has been declined this many times in a row.
CHANCES = 8
# A loop in which nothing has run compiled after this many steps goes on as it was written.
_IDLE_STEPS = 2000
_JUMPS = {
    ast.Return: (RETURN, f"return {CALL}.result"),
    ast.Break: (BREAK, "break"),
    ast.Continue: (CONTINUE, "continue"),
}


def _code(text: str, at: ast.stmt) -> list[Any]:
    """Statements of our own, which report the first line of the user's statement `at`."""
    made = ast.parse(text).body
    for node in (node for statement in made for node in ast.walk(statement)):
        ast.copy_location(node, head(at))
    return made


def _on(slot: int) -> ast.expr:
    return ast.Subscript(load("_tr_on"), ast.Constant(slot), ast.Load())


def _method(name: str, *args: ast.expr, keywords: Sequence[ast.keyword] = ()) -> ast.Call:
    return ast.Call(ast.Attribute(load(CALL), name, ast.Load()), list(args), list(keywords))


class _Undeclared(ast.NodeTransformer):
    """Removes `global` and `nonlocal`, which must come before any use of their names, and so move to the top."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Global | ast.Nonlocal):
            return ast.copy_location(ast.Pass(), node)
        return node if isinstance(node, SCOPES) else self.generic_visit(node)


def _as_written(node: Any) -> Any:
    return _Undeclared().visit(copy.deepcopy(node))


class Driver:
    """The code of a driver. `switches` is what `_tr_on` holds at first, and `variables` are the function's locals.

    A loop has a slot that is off once it should run as it was written. `spans` maps that to the end of its slots.
    """

    def __init__(self, outline: Outline, function: FunctionType) -> None:
        self._outline, self._globals = outline, function.__globals__
        self.switches: list[int] = []
        self.spans: dict[int, int] = {}
        self.variables = sorted(outline.locals)
        syntax = copy.copy(outline.syntax)
        syntax.args, first = copy.deepcopy(syntax.args), syntax.body[0]
        start, guarded = _code(f"_tr_on, _tr_at = {CALL}.begin(), 0\ntry: pass\nfinally: {CALL}.end()", first)
        # The closure of this function has the cells of all variables, through which stretches reach them.
        start.value.elts[0].args = [thunk(ast.Tuple([*map(load, self.variables)], ast.Load()))]
        guarded.body = self._block(syntax.body)
        kinds = (ast.Global, outline.globals), (ast.Nonlocal, outline.nonlocals)
        syntax.body = [*(kind(sorted(names)) for kind, names in kinds if names), start, guarded]
        self.code: CodeType = source.compiled(syntax, outline.owner, outline.code, [*outline.code.co_freevars, CALL])

    def _slot(self, switch: int = 1) -> int:
        self.switches.append(switch)
        return len(self.switches) - 1

    def _offer(self, slot: int, at: ast.stmt, jumps: set[type]) -> Any:
        """The statement that runs the piece in `slot`, and follows any jump with which that ends."""
        (offer,) = _code(f"if _tr_on[{slot}] and _tr_at <= {slot}: _tr_at = {CALL}.run({slot})", at)
        for kind, (signal, jump) in _JUMPS.items():
            offer.body += _code(f"if _tr_at == {signal}: {jump}", at) if kind in jumps else []
        return offer

    def _block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        jumps = [jumps_in([statement]) for statement in block]
        for position, statement in enumerate(block):
            self._outline.slots[statement] = slot = self._slot()
            made = self._statement(statement, slot)
            self._outline.places[slot] = Place(block, position, len(self.switches))
            (unless_skipped,) = _code(f"if _tr_at < {len(self.switches)}: pass", statement)
            unless_skipped.body = [made]
            out += [self._offer(slot, statement, set().union(*jumps[position:])), unless_skipped]
        return out

    def _statement(self, node: ast.stmt, slot: int) -> ast.stmt:
        if isinstance(node, ast.For | ast.While):
            return self._loop(node)
        if not isinstance(node, ast.If | ast.With | ast.Try | ast.TryStar | ast.Match):
            simple: ast.stmt = self._with_calls(node)
            return simple
        made: Any = copy.copy(node)
        if isinstance(node, ast.If):
            test, made.body = self._with_calls(node.test), self._block(node.body)
            # A native loop that left at this branch has already made the test.
            (resuming,) = _code(f"_tr_at < {len(self.switches)} if _tr_at > {slot} else 0", node)
            made.test, resuming.value.orelse, made.orelse = resuming.value, test, self._block(node.orelse)
        elif isinstance(node, ast.With):
            made.items, made.body = [*map(self._with_calls, node.items)], self._block(node.body)
        elif isinstance(node, ast.Match):
            made.subject = self._with_calls(node.subject)
            made.cases = [
                ast.match_case(_as_written(x.pattern), copy.deepcopy(x.guard), self._block(x.body)) for x in node.cases
            ]
        else:
            # A trace would not see the exception that is being handled.
            made.handlers, made.finalbody = [*map(_as_written, node.handlers)], [*map(_as_written, node.finalbody)]
            made.body, made.orelse = self._block(node.body), self._block(node.orelse)
        compound: ast.stmt = made
        return compound

    def _loop(self, node: ast.For | ast.While) -> ast.stmt:
        made: Any = copy.copy(node)
        heading = self._with_calls(node.iter if isinstance(node, ast.For) else node.test)
        self.spans[watched := self._slot(_IDLE_STEPS)] = 0
        (step,), start = _code(f"if _tr_on[{watched}]: _tr_on[{watched}] -= 1; _tr_at = 0", node), list[ast.stmt]()
        if _may_run_natively(node):
            self._outline.loops[slot := self._slot()] = node
            start = [self._offer(slot, node, {ast.Break} | (jumps_in(node.body) & {ast.Return}))]
            if isinstance(node, ast.For):
                heading = self._resumable(slot, heading, node)
            else:
                (ending,) = _code(f"if _tr_at <= {slot} and not 0: break", node)
                ending.test.values[1].operand, heading = heading, ast.Constant(True)
                start.append(ending)
                step.orelse = _code("if not 0: break", node)
                step.orelse[0].test.operand = _as_written(node.test)
        step.body += [*start, *self._block(node.body)]
        step.orelse += map(_as_written, node.body)
        self.spans[watched] = len(self.switches)
        setattr(made, "iter" if isinstance(node, ast.For) else "test", heading)
        made.body, made.orelse = [step], self._block(node.orelse)
        loop: ast.stmt = made
        return loop

    def _resumable(self, slot: int, iterable: ast.expr, loop: Any) -> ast.expr:
        """Lets the `Call` make the loop's iterator, so that a native run can start from its position and move it on."""
        written = loop.iter
        is_call = isinstance(written, ast.Call) and getattr(written.func, "id", None) in ("enumerate", "zip")
        is_call = is_call and not written.keywords
        parts = (
            [_as_written(written.func), *map(self._with_calls, written.args)]
            if is_call
            else [ast.Constant(None), iterable]
        )
        resumable = ast.copy_location(_method("iterate", ast.Constant(slot), *parts), written)
        return ast.copy_location(ast.IfExp(_on(slot), resumable, copy.deepcopy(iterable)), written)

    def _with_calls(self, node: Any) -> Any:
        """A copy in which `f(x)` is `_tr_call.prepare(slot, f, x)()` while its slot is on, so `f` may run compiled."""
        return _Calls(self).visit(_as_written(node))

    def may_compile(self, call: ast.Call) -> bool:
        """False for a call that is plainly of a built-in or of NumPy, and so is not worth a look."""
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self._outline.locals | self._outline.captured:
            return True
        if root.id not in self._globals:
            return not hasattr(builtins, root.id)
        return not (isinstance(module := self._globals[root.id], ModuleType) and is_stable(module))


class _Calls(ast.NodeTransformer):
    """Gives each outermost call a slot, which the calls inside it share. Nested functions stay as they were written."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._slot: int | None = None

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, SCOPES):
            return node
        if not isinstance(node, ast.Call) or not self._driver.may_compile(node):
            return self.generic_visit(node)
        if self._slot is not None:
            self.generic_visit(node)
            self._driver.switches[self._slot] += CHANCES
            prepared = _method("prepare", ast.Constant(self._slot), node.func, *node.args, keywords=node.keywords)
            return ast.copy_location(ast.Call(ast.copy_location(prepared, node), [], []), node)
        slot = self._slot = self._driver._slot(0)
        offered, self._slot = self.visit(copy.deepcopy(node)), None
        return ast.copy_location(ast.IfExp(_on(slot), offered, node), node)


def _may_run_natively(loop: ast.For | ast.While) -> bool:
    """Whether the loop has a branch at which a native run could leave it, and is simple enough to be entered midway."""
    targets = ast.walk(loop.target) if isinstance(loop, ast.For) else ()
    assigns_names = all(isinstance(x, ast.Name | ast.Tuple | ast.List | ast.Store) for x in targets)
    return assigns_names and not loop.orelse and any(isinstance(x, ast.If) for x in loop.body)
