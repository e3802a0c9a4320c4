"""Rewrites a function's syntax so that its control flow goes through `hooks`.

The bodies of `if`, `for` and `while` become nested functions that share the variables as `nonlocal`. `break`,
`continue` and `return` set flags, and whatever follows one is conditional on the flag.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Sequence

from tracer.frontend.core.user_code import LOOP_ITEM
from tracer.frontend.syntax import generators
from tracer.frontend.syntax.expressions import ExpressionRewriter, function_def, hook, load, thunk, unpacked
from tracer.frontend.syntax.liveness import Liveness, Names, assigned, own_nodes
from tracer.frontend.syntax.polling import mark_polls

_JUMPED, _RETURNED, _RESULT = "_tr_jumped", "_tr_returned", "_tr_result"
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def rewrite_function(node: ast.FunctionDef | ast.Lambda) -> None:
    """Changes the function, and those inside it, in place."""
    arguments = [*node.args.posonlyargs, *node.args.args]
    expressions = ExpressionRewriter(arguments[0].arg if arguments else None, rewrite_function)
    if isinstance(node, ast.Lambda):
        node.body = expressions.visit(node.body)
        return
    node.returns = None
    for argument in (inner for inner in ast.walk(node.args) if isinstance(inner, ast.arg)):
        argument.annotation = None
    node.body = generators.wrapped(node)
    nodes = list(own_nodes(node.body))
    finals = (inner for outer in nodes if isinstance(outer, ast.Try) for inner in own_nodes(outer.finalbody))
    # A generator's statements have to stay in its own frame, and a jump in `finally` would override the flags.
    keeps_statements = any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in nodes) or any(
        isinstance(inner, _JUMPS) for inner in finals
    )
    liveness = Liveness(node.body)
    if not keeps_statements:
        mark_polls(node.body)
    node.body = [expressions.visit(statement) for statement in node.body]
    if not keeps_statements:
        node.body = _Statements(node, liveness).function_body()
        return
    for inner in list(own_nodes(node.body)):
        if isinstance(inner, ast.If | ast.While | ast.Assert):
            inner.test = hook("truth", inner.test)
        elif isinstance(inner, ast.For):
            inner.iter = hook("stepped", inner.iter)
        elif isinstance(inner, ast.YieldFrom):
            inner.value = hook("stepped", inner.value)


def assignment(name: str, value: ast.expr | bool | None) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value if isinstance(value, ast.expr) else ast.Constant(value))


def jumps_in(statements: Sequence[ast.stmt]) -> set[type]:
    """The jumps that leave these statements."""
    found: set[type] = set()
    pending: list[tuple[ast.AST, bool]] = [(statement, False) for statement in statements]
    while pending:
        node, in_loop = pending.pop()
        if isinstance(node, ast.Return) or (isinstance(node, _JUMPS) and not in_loop):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            pending += [(inner, True) for inner in node.body] + [(inner, in_loop) for inner in node.orelse]
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            pending += [(inner, in_loop) for inner in ast.iter_child_nodes(node)]
    return found


def _always_leaves(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return isinstance(last, (*_JUMPS, ast.Raise))


class _Statements:
    """Rewrites the statements of one function. Methods that take `out` append the new statements to it."""

    def __init__(self, function: ast.FunctionDef, liveness: Liveness) -> None:
        self._function, self._liveness = function, liveness
        nodes = list(own_nodes(function.body))
        self._globals = frozenset(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
        self._nonlocals = frozenset(name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names)
        self._numbers = itertools.count()
        self._stops: list[str] = []
        self._shared: set[str] = set()

    def function_body(self) -> list[ast.stmt]:
        body = self._function.body
        ending = ast.copy_location(ast.Return(ast.Constant(None)), body[-1])
        self._liveness.after[ending] = self._liveness.at_jumps[body[-1]]
        block = self._block([*body, ending])
        # An assignment that never runs still makes a name local, which `nonlocal` needs.
        local = [assignment(name, None) for name in sorted(self._shared - self._globals - self._nonlocals)]
        start = [assignment(_JUMPED, False), assignment(_RETURNED, False), assignment(_RESULT, hook("ABSENT"))]
        unreached = [ast.If(ast.Constant(False), local, [])] if local else []
        return [
            *self._declarations(self._nonlocals | self._globals),
            *unreached,
            *start,
            *block,
            ast.Return(load(_RESULT)),
        ]

    def _declarations(self, names: Names) -> list[ast.stmt]:
        nonlocals = sorted(names - self._globals)
        return [ast.Global(sorted(self._globals))] * bool(self._globals) + [ast.Nonlocal(nonlocals)] * bool(nonlocals)

    def _define(self, out: list[ast.stmt], body: list[ast.stmt], *parameters: str) -> ast.expr:
        """Defines a nested function with this body, and returns its name. An empty body gives the constant None."""
        if not body:
            return ast.Constant(None)
        name = f"_tr_block{next(self._numbers)}"
        shared = frozenset(name for name in assigned(body) if not name.startswith("_tr_block")).difference(parameters)
        self._shared |= shared
        out.append(function_def(name, parameters, [*self._declarations(shared), *body]))
        return load(name)

    def _names(self, statements: Sequence[ast.stmt], live: Names) -> ast.expr:
        """A tuple of the names of the variables that these statements assign and that are not in `live`."""
        return ast.Tuple(
            [ast.Constant(name) for name in sorted(assigned(statements) - live - self._nonlocals)], ast.Load()
        )

    def _block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for position, statement in enumerate(block):
            rest, start = block[position + 1 :], len(out)
            jumps = bool(rest) and bool(jumps_in([statement]))
            if jumps and isinstance(statement, ast.If) and any(map(_always_leaves, (statement.body, statement.orelse))):
                # What follows belongs to the side that goes on, so no flag needs testing.
                sides = [
                    side if _always_leaves(side) else [*side, *rest] for side in (statement.body, statement.orelse)
                ]
                self._branch(out, statement.test, sides[0], sides[1], self._live_after([statement, *rest]))
            else:
                self._statement(out, statement)
                if jumps and not isinstance(statement, _JUMPS):
                    self._branch(out, load(_JUMPED), [], rest, self._live_after([statement, *rest]))
            for made in out[start:]:
                ast.copy_location(made, made if hasattr(made, "lineno") else head(statement))
            if jumps:
                break
        return out

    def _live_after(self, statements: Sequence[ast.stmt]) -> Names:
        """What is live past the last of some statements, or where a jump out of any of them leads."""
        return self._liveness.after[statements[-1]].union(*map(self._liveness.at_jumps.__getitem__, statements[:-1]))

    def _branch(
        self, out: list[ast.stmt], test: ast.expr, yes: Sequence[ast.stmt], no: Sequence[ast.stmt], live: Names
    ) -> None:
        dead = self._names([*yes, *no], live)
        sides = [self._define(out, self._block(side)) for side in (yes, no)]
        out.append(ast.Expr(hook("branch", test, *sides, dead)))

    def _statement(self, out: list[ast.stmt], node: ast.stmt) -> None:
        if isinstance(node, ast.If):
            self._branch(out, node.test, node.body, node.orelse, self._liveness.after[node])
        elif isinstance(node, ast.For | ast.While):
            self._loop(out, node)
        elif isinstance(node, ast.Return):
            out.append(assignment(_RESULT, node.value))
            out += [assignment(flag, True) for flag in (_RETURNED, _JUMPED, *self._stops)]
        elif isinstance(node, ast.Break | ast.Continue):
            out += [assignment(flag, True) for flag in (_JUMPED, *self._stops[-1:] * isinstance(node, ast.Break))]
        elif isinstance(node, ast.Assert) and __debug__:
            error = ast.Call(hook("AssertionError"), [node.msg] if node.msg else [], [])
            aside = thunk(copy.deepcopy(node.test))
            test = ast.BoolOp(ast.Or(), [ast.Call(hook("is_stripped"), [aside], []), node.test])
            self._branch(out, test, [], [ast.copy_location(ast.Raise(error, None), node)], frozenset())
        elif isinstance(node, ast.AnnAssign):
            out.append(ast.Assign([node.target], node.value) if node.value else ast.Pass())
        elif isinstance(node, ast.Global | ast.Nonlocal):
            out.append(ast.Pass())
        else:
            self._compound(node)
            out.append(node)

    def _compound(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Try):
            skips_else, otherwise = jumps_in(node.body) and node.orelse, node.orelse
            node.orelse = [] if skips_else else self._block(otherwise)
            if skips_else:
                self._branch(node.orelse, load(_JUMPED), [], otherwise, self._liveness.after[otherwise[-1]])
            node.finalbody = self._block(node.finalbody)
        parts = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        for part in [node, *parts] if isinstance(node, ast.Try | ast.With) else parts:
            part.body = self._block(part.body)

    def _loop(self, out: list[ast.stmt], node: ast.For | ast.While) -> None:
        jumps, stop = jumps_in(node.body), f"_tr_stop{next(self._numbers)}"
        at_head, after = self._liveness.at_head[node], self._liveness.after[node]
        names = self._names([node], at_head | after), self._names([node], at_head | (assigned([node]) - after))
        self._stops.append(stop)
        body = self._block(node.body) + [assignment(_JUMPED, False)] * bool(jumps)
        self._stops.pop()
        stops = bool(jumps - {ast.Continue})
        out += [assignment(stop, False)] * stops
        stopped = thunk(load(stop)) if stops else ast.Constant(None)
        if isinstance(node, ast.For):
            take_item = ast.Assign([node.target], unpacked(load(LOOP_ITEM), node.target))
            step = self._define(out, [ast.copy_location(take_item, node.target), *body], LOOP_ITEM)
            out.append(ast.Expr(hook("for_loop", node.iter, step, stopped, *names)))
        else:
            test = self._define(out, [ast.copy_location(ast.Return(node.test), node.test)])
            out.append(ast.Expr(hook("while_loop", test, self._define(out, body), stopped, *names)))
        out += [assignment(_JUMPED, load(_RETURNED))] * (ast.Return in jumps)
        if node.orelse:
            self._branch(out, load(stop) if stops else ast.Constant(False), [], node.orelse, after)
        # The flag has done its work, and must not become something that an outer loop carries.
        out += [ast.Delete([ast.Name(stop, ast.Del())])] * stops


def head(statement: ast.stmt) -> ast.AST:
    """A location on the statement's first line alone, so that code generated for the statement reports that line."""
    return ast.Pass(lineno=statement.lineno, end_lineno=statement.lineno, col_offset=0, end_col_offset=0)
