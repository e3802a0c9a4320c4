"""Writes a run of statements as a function of its live variables, which is only ever traced.

For `y = x * 2` and `total += y.sum()`, where only `total` is read later, that is:

    def f(total, x):
        y = x * 2
        total += y.sum()
        return <the next slot>, None, (total,)

A variable that a closure holds, or that a handler may read, stays in the driver's cell, and is stored like any state.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Collection, Sequence
from typing import Any

from tracer.breaks.outline import BREAK, CONTINUE, RETURN, Outline
from tracer.frontend.syntax import source
from tracer.frontend.syntax.expressions import function_def, hook, load, thunk
from tracer.frontend.syntax.liveness import SCOPES, Names, assigned, read
from tracer.frontend.syntax.rewriter import assignment, head, jumps_in

_EXIT, _STEP = "_tr_exit", "_tr_step"
# What a native `for` takes after its variables: the positions at which to start and stop, and what gives the items.
FIRST, _COUNT, _PARTS = "_tr_first", "_tr_count", "_tr_parts"


def _tuple(items: Sequence[ast.expr]) -> ast.expr:
    return ast.Tuple(list(items), ast.Load())


def _variables(names: Sequence[str]) -> ast.expr:
    return thunk(_tuple([*map(load, names)]))


def _leaving(slot: int, at: ast.stmt) -> list[ast.stmt]:
    return [ast.copy_location(x, head(at)) for x in (assignment(_EXIT, ast.Constant(slot)), ast.Break())]


class _Jumps(ast.NodeTransformer):
    """Turns each jump out of a stretch into its signal. `exits` has the slots of a native loop's exits, by id."""

    def __init__(self, first_parameter: str | None, exits: dict[int, int]) -> None:
        self._first_parameter, self._exits, self._in_loop = first_parameter, exits, False

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt) and id(node) in self._exits:
            return _leaving(self._exits[id(node)], node)
        return node if isinstance(node, SCOPES) else super().visit(node)

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return ast.copy_location(ast.Return(_tuple([ast.Constant(RETURN), value, _tuple([])])), node)

    def visit_Break(self, node: ast.Break | ast.Continue) -> Any:
        return node if self._in_loop else _leaving(BREAK if isinstance(node, ast.Break) else CONTINUE, node)

    visit_Continue = visit_Break

    def visit_For(self, node: ast.For | ast.While) -> Any:
        # A jump in the `else` belongs to the loop around.
        orelse, node.orelse, around, self._in_loop = node.orelse, [], self._in_loop, True
        self.generic_visit(node)
        self._in_loop = around
        node.orelse = self.block(orelse)
        return node

    visit_While = visit_For

    def visit_Call(self, node: ast.Call) -> Any:
        if getattr(node.func, "id", None) == "super" and not node.args and self._first_parameter:
            node.args = [load("__class__"), load(self._first_parameter)]
        return self.generic_visit(node)

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body


class Stretch:
    """The code for some statements, and the driver's variables that it takes as `inputs` and returns as `outputs`.

    It returns the slot at which to go on or a signal, then the function's result or a native loop's step, and then the
    outputs. Those that nothing reads mostly come back unset, so that their arrays need not be stored.
    """

    def __init__(
        self,
        outline: Outline,
        statements: Sequence[ast.stmt],
        body: list[ast.stmt],
        live: tuple[Names, Names],
        step: ast.expr | None = None,
        extra: Sequence[str] = (),
    ) -> None:
        self.statements, written = statements, assigned(body)
        shared = outline.captured | (written & outline.liveness.rescued[statements[0]] & outline.locals)
        own = outline.locals - shared
        self.inputs = sorted(own & live[0] & (read(*body) | written))
        alive, dead = sorted(own & written & live[1]), sorted((own & written) - live[1])
        self.outputs = [*alive, *dead]
        kinds = (ast.Global, outline.globals), (ast.Nonlocal, shared & written)
        start: list[ast.stmt] = [
            ast.copy_location(kind(sorted(names)), head(statements[0])) for kind, names in kinds if names
        ]
        start.append(ast.copy_location(ast.Expr(hook("unset", _variables(self.inputs))), head(statements[0])))
        result = _tuple(
            [
                load(_EXIT),
                step or ast.Constant(None),
                ast.BinOp(hook("variables", _variables(alive)), ast.Add(), hook("leftovers", _variables(dead))),
            ]
        )
        ending = ast.copy_location(ast.Return(result), head(statements[-1]))
        syntax: Any = function_def("_", [*self.inputs, *extra], [*start, *body, ending])
        # A refusal that has no line of its own gets the function's first, which must not be that of a statement here.
        syntax.lineno = syntax.end_lineno = syntax.col_offset = syntax.end_col_offset = 0
        self.code = source.outlined(syntax, outline.owner, outline.code, sorted(shared))


def _live_before(outline: Outline, statement: ast.stmt) -> Names:
    # `super()` reads the first parameter.
    return outline.liveness.before[statement] | {outline.first_parameter or ""}


def straight(outline: Outline, statements: Sequence[ast.stmt]) -> Stretch:
    """The stretch for statements that follow each other in one block."""
    end = outline.places[outline.slots[statements[-1]]].end
    body = _Jumps(outline.first_parameter, {}).block(copy.deepcopy(list(statements)))
    finished = ast.copy_location(assignment(_EXIT, ast.Constant(end)), head(statements[-1]))
    if jumps_in(statements) - {ast.Return}:
        # `break` leaves this loop of one step by way of any `finally` or `with`.
        once = ast.For(ast.Name(_STEP, ast.Store()), _tuple([ast.Constant(0)]), body, [finished])
        body = [ast.copy_location(once, head(statements[0]))]
    else:
        body.append(finished)
    return Stretch(outline, statements, body, (_live_before(outline, statements[0]), outline.live_after(statements)))


def native_loop(outline: Outline, loop: ast.For | ast.While, exits: Collection[ast.stmt], is_tuple: bool) -> Stretch:
    """The stretch that runs a loop until it ends, or reaches one of `exits`, each the first statement of a branch.

    A `for` starts with the step that the driver has just begun. `is_tuple` tells that an item has one of each part.
    """
    copies: dict[int, Any] = {}
    made: Any = copy.deepcopy(loop, copies)
    slots = {id(copies[id(statement)]): outline.slots[statement] for statement in exits}
    for branch in (x for x in ast.walk(made) if isinstance(x, ast.If)):
        branch.body, branch.orelse = (x[:1] if x and id(x[0]) in slots else x for x in (branch.body, branch.orelse))
    _Jumps(outline.first_parameter, slots).visit(made)
    start = [assignment(_EXIT, ast.Constant(BREAK)), assignment(_STEP, ast.Constant(0))]
    if isinstance(loop, ast.For):
        taken: ast.stmt = ast.Assign([made.target], hook("item_at", load(_PARTS), load(_STEP), ast.Constant(is_tuple)))
        made.target, made.iter = ast.Name(_STEP, ast.Store()), hook("positions", load(FIRST), load(_COUNT))
    else:
        taken = ast.AugAssign(ast.Name(_STEP, ast.Store()), ast.Add(), ast.Constant(1))
    made.body.insert(0, ast.copy_location(taken, head(loop)))
    liveness = outline.liveness
    before = _live_before(outline, loop) if isinstance(loop, ast.While) else _live_before(outline, loop.body[0])
    after = liveness.after[loop].union(*(liveness.before[statement] for statement in exits))
    if isinstance(loop, ast.For):
        before -= assigned([loop.target])
    body = [*(ast.copy_location(x, head(loop)) for x in start), made]
    return Stretch(
        outline, [loop], body, (before, after), load(_STEP), [FIRST, _COUNT, _PARTS] * isinstance(loop, ast.For)
    )
