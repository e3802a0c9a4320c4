"""Finds the conditions in a function's syntax that may be waiting for another thread, or for a signal handler.

    while not self.stop and step < limit:

`not self.stop` ends the loop by itself, and none of its variables is assigned in the loop. Such a condition is passed
through `hooks.polled`, which learns whether it reads only outside state, and `hazards` whether the loop changes that.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tracer.capture.expressions import hook, load, needs_own_frame, thunk
from tracer.capture.liveness import Names, assigned, own_nodes


def mark_polls(body: Sequence[ast.stmt]) -> None:
    seen: set[ast.AST] = set()
    for loop in [node for node in own_nodes(body) if isinstance(node, ast.For | ast.While)]:
        # Outer loops come first, and what they assign changes for the inner ones too.
        changing, tests = assigned([loop]), [x for x in own_nodes([loop]) if isinstance(x, ast.If | ast.While)]
        is_counted = not any(isinstance(node, ast.While) for node in tests)
        for node in (node for node in tests if node not in seen):
            seen.add(node)
            if isinstance(node, ast.If) and _ends_with(node.body, ast.Break, ast.Return, ast.Raise):
                node.test = _marked(node.test, True, changing, is_counted)
            elif isinstance(node, ast.While) or _ends_with(node.orelse, ast.Break, ast.Return):
                node.test = _marked(node.test, False, changing, is_counted)


def _ends_with(block: Sequence[ast.stmt], *kinds: type) -> bool:
    return bool(block) and isinstance(block[-1], kinds)


def _marked(test: ast.expr, leaves_if: bool, changing: Names, is_counted: bool) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test.operand = _marked(test.operand, not leaves_if, changing, is_counted)
        return test
    if isinstance(test, ast.BoolOp):
        # Of conditions that must all hold, an early one is a setting, as in `if self.early and error < limit`.
        first = 0 if isinstance(test.op, ast.Or) == leaves_if else -1
        test.values[first:] = [_marked(value, leaves_if, changing, is_counted) for value in test.values[first:]]
        return test
    names = sorted({node.id for node in ast.walk(test) if isinstance(node, ast.Name)})
    if not names or not changing.isdisjoint(names) or needs_own_frame(test):
        return test
    variables = thunk(ast.Tuple([*map(load, names)], ast.Load()))
    return ast.copy_location(hook("polled", test, variables, ast.Constant(is_counted)), test)
