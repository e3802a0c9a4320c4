"""Rewrites a generator function so that a loop over it can be traced together with the generator's own loops.

The function gets two versions. The *pulling* one is the ordinary generator. The *pushing* one takes `consume`, which
runs the body of the loop over the generator and tells whether that loop has ended:

    yield x    becomes    if consume(x): return
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from tracer.frontend.syntax.expressions import function_def, hook, load
from tracer.frontend.syntax.liveness import own_nodes

_PULLING, _PUSHING, _CONSUME, _ITEM = "_tr_pulling", "_tr_pushing", "_tr_consume", "_tr_yielded"
# What follows a `yield` is nested one level deeper.
_MOST_YIELDS = 16


def wrapped(function: ast.FunctionDef) -> list[ast.stmt]:
    """The new body of a generator function, which defines its versions and calls them. Other bodies are unchanged."""
    nodes, given = list(own_nodes(function.body)), function.args
    yields = {node for node in nodes if isinstance(node, ast.Yield | ast.YieldFrom)}
    if not yields or function.name == _PULLING:
        return function.body
    names = [x.arg for x in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if x]
    blocks = own_nodes(node for node in nodes if isinstance(node, ast.Try | ast.TryStar | ast.With))
    cleans_up, statements = not yields.isdisjoint(blocks), {node.value for node in nodes if isinstance(node, ast.Expr)}
    body = [function_def(_PULLING, names, function.body)]
    made = hook("held", ast.Call(load(_PULLING), list(map(load, names)), []), ast.Constant(cleans_up))
    # In the pushing version, a `try` or `with` around a `yield` would catch the errors of the consumer.
    if not cleans_up and yields <= statements and len(yields) <= _MOST_YIELDS:
        pushing = [_Pushes().visit(statement) for statement in copy.deepcopy(function.body)]
        body.append(function_def(_PUSHING, [*names, _CONSUME], pushing))
        made = hook("yielded", made, *map(load, [_PUSHING, *names]))
    body.append(ast.Return(made))
    return [_placed(statement, function.body[0]) for statement in body]


def _placed(made: ast.stmt, original: ast.stmt) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(made, original))


def _push(item: ast.expr) -> ast.stmt:
    return ast.If(ast.Call(load(_CONSUME), [item], []), [ast.Return(None)], [])


class _Pushes(ast.NodeTransformer):
    """Turns the `yield` statements of one function into calls of the consumer."""

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef

    def visit_Expr(self, node: ast.Expr) -> Any:
        if isinstance(node.value, ast.Yield):
            return _placed(_push(node.value.value or ast.Constant(None)), node)
        if isinstance(node.value, ast.YieldFrom):
            return _placed(ast.For(ast.Name(_ITEM, ast.Store()), node.value.value, [_push(load(_ITEM))], []), node)
        return node
