"""Finds the conditions in a function's syntax that may be waiting for another thread, or for a signal handler.

    while not self.stop and step < limit:

`not self.stop` ends the loop by itself, and none of its variables is assigned in the loop. Such a condition is passed
through `hooks.polled`, which learns whether it reads only outside state, and `hazards` whether the loop changes that.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tracer.frontend.syntax.expressions import hook, load, needs_own_frame, thunk
from tracer.frontend.syntax.liveness import assigned, own_nodes


def mark_polls(body: Sequence[ast.stmt]) -> None:
    """Wraps each such condition in the loops of a function's body in `hooks.polled`, in place."""
    seen: set[ast.AST] = set()
    # Outer loops come first, and what they assign changes for the inner ones too.
    for loop in [node for node in own_nodes(body) if isinstance(node, ast.For | ast.While)]:
        nodes = [node for node in own_nodes([loop]) if node not in seen]
        seen.update(nodes)
        _Loop(loop, nodes).mark()


class _Loop:
    def __init__(self, loop: ast.stmt, nodes: list[ast.AST]) -> None:
        self._nodes, self._changing = nodes, assigned([loop])
        self._is_counted = not any(isinstance(node, ast.While) for node in nodes)
        # The loop's own variables that end it, such as `done`, each with the value that does.
        self._deciding: dict[str, bool] = {}

    def mark(self) -> None:
        for node in self._nodes:
            if isinstance(node, ast.While):
                node.test = self._marked(node.test, False, takes_any=True)
            elif isinstance(node, ast.If):
                for leaves_if, block in (True, node.body), (False, node.orelse):
                    if block and isinstance(end := block[-1], ast.Break | ast.Return | ast.Raise):
                        # In a `for` loop or before an error, `if self.dt <= 0` only checks a setting.
                        node.test = self._marked(node.test, leaves_if, not (self._is_counted or type(end) is ast.Raise))
                        break
        for node in self._nodes:
            if isinstance(node, ast.Assign) and (ends_if := self._decided_by(node)) is not None:
                node.value = self._marked(node.value, ends_if, takes_any=False)
            elif isinstance(node, ast.If) and any(self._decided_by(x) is not None for x in node.body):
                node.test = self._marked(node.test, True, takes_any=False)

    def _decided_by(self, statement: ast.stmt) -> bool | None:
        target = statement.targets[0] if isinstance(statement, ast.Assign) else None
        return self._deciding.get(target.id) if isinstance(target, ast.Name) else None

    def _marked(self, test: ast.expr, leaves_if: bool, takes_any: bool) -> ast.expr:
        """`test`, with each part wrapped that can end the loop alone and whose variables the loop does not assign.

        The loop ends when `test` is `leaves_if`. Unless `takes_any`, only parts that look like flags are wrapped.
        """
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._marked(test.operand, not leaves_if, takes_any)
            return test
        if isinstance(test, ast.BoolOp):
            # A part that ends the loop only together with another is a setting, as in `self.early and error < limit`. A
            # periodic part such as `step % 100 == 0` does not count: it only makes the polling less frequent.
            needed = [] if isinstance(test.op, ast.Or) == leaves_if else [x for x in test.values if not _is_periodic(x)]
            test.values = [self._marked(x, leaves_if, takes_any) if len(needed) < 2 else x for x in test.values]
            return test
        names = sorted({node.id for node in ast.walk(test) if isinstance(node, ast.Name)})
        if isinstance(test, ast.Name) and test.id in self._changing:
            self._deciding[test.id] = leaves_if
        if not names or not self._changing.isdisjoint(names) or needs_own_frame(test):
            return test
        if not (takes_any or _is_flag(test)):
            return test
        variables = thunk(ast.Tuple([*map(load, names)], ast.Load()))
        is_shallow = isinstance(test, ast.Compare) and all(
            isinstance(x, ast.Name | ast.Constant) for x in (test.left, *test.comparators)
        )
        return ast.copy_location(
            hook("polled", test, variables, *map(ast.Constant, (self._is_counted, is_shallow))), test
        )


def _is_periodic(test: ast.expr) -> bool:
    return any(isinstance(node, ast.Mod | ast.BitAnd) for node in ast.walk(test))


def _is_flag(test: ast.expr) -> bool:
    """Whether it is like `self.stop`, `stopped()` or `state["mode"] == "off"`."""
    if isinstance(test, ast.Compare):
        is_equality = isinstance(test.ops[0], ast.Is | ast.IsNot | ast.Eq | ast.NotEq)
        return is_equality and isinstance(test.left, ast.Name | ast.Attribute | ast.Subscript)
    if isinstance(test, ast.Call):
        is_of_type = ast.unparse(test.func) in ("isinstance", "hasattr", "callable")
        is_simple = all(isinstance(x, ast.Name | ast.Attribute | ast.Constant) for x in test.args)
        return is_simple and not is_of_type and not any(isinstance(node, ast.Call) for node in ast.walk(test.func))
    return isinstance(test, ast.Name | ast.Attribute | ast.Subscript)
