"""Rewrites the expressions that Python gives no method for: `and`, `or`, `not`, `is`, f-strings and the like."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence
from typing import Any

from tracer.frontend.syntax.liveness import HOOKS, own_nodes

# The list methods that depend on positions. Python's own would count a segment as one item.
_POSITIONAL_METHODS = frozenset({"pop", "insert", "reverse", "index", "count", "sort", "remove"})
# The methods of dicts and sets that hash keys, or give something that does.
_KEYED_METHODS = frozenset(
    """get setdefault keys copy update add discard union intersection difference difference_update issubset issuperset
    isdisjoint""".split()
)
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_OPERATOR_HOOKS = {ast.Is: "same", ast.IsNot: "not_same", ast.In: "within", ast.NotIn: "not_within"}


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def hook(name: str, *args: ast.expr) -> ast.expr:
    """The syntax for a call of `hooks.name` on `args`. With no arguments, it is just the attribute, and not a call."""
    function = ast.Attribute(load(HOOKS), name, ast.Load())
    return ast.Call(function, list(args), []) if args else function


def _parameters(names: Sequence[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr, *parameters: str) -> ast.expr:
    """The syntax for `lambda parameters: body`."""
    return ast.Lambda(_parameters(parameters), body)


def function_def(name: str, parameters: Sequence[str], body: list[ast.stmt]) -> ast.stmt:
    return ast.FunctionDef(name=name, args=_parameters(parameters), body=body, decorator_list=[])


def unpacked(value: ast.expr, *targets: ast.expr) -> ast.expr:
    """Wraps a value that is assigned to tuple or list targets in the hook that expands its segments."""
    depth, level = 0, list(targets)
    while level := [part for x in level if isinstance(x, ast.Tuple | ast.List) for part in x.elts]:
        depth += 1
    return hook("unpacked", value, ast.Constant(depth)) if depth else value


def needs_own_frame(*nodes: ast.AST) -> bool:
    """Whether the syntax has `:=`, `yield` or `await`, and so cannot be moved into a lambda."""
    return any(isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for node in own_nodes(nodes))


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _are_literals(nodes: Sequence[ast.expr]) -> bool:
    return not any(isinstance(inner, ast.Name) for node in nodes for inner in ast.walk(node))


class ExpressionRewriter(ast.NodeTransformer):
    """Replaces expressions by calls of hooks. Statements are changed in place, so `Liveness` still finds them."""

    def __init__(self, first_parameter: str | None, rewrite_function: Callable[[Any], None]) -> None:
        self._first_parameter, self._rewrite_function = first_parameter, rewrite_function

    def visit(self, node: ast.AST) -> Any:
        made = super().visit(node)
        return made if made is node else ast.copy_location(made, node)

    def _test(self, node: ast.expr) -> ast.expr:
        """Rewrites a condition. Only its truth matters, so `a and b` becomes one bool whatever types the two have."""
        if isinstance(node, ast.BoolOp) and not needs_own_frame(node):
            node.values = [
                ast.copy_location(hook("truth", value), value) if not isinstance(value, ast.BoolOp) else value
                for value in node.values
            ]
        tested: ast.expr = self.visit(node)
        return tested

    def visit_If(self, node: ast.If | ast.While | ast.Assert) -> ast.AST:
        test, node.test = self._test(node.test), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_While = visit_Assert = visit_If

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        node.args.defaults = [self.visit(default) for default in node.args.defaults]
        self._rewrite_function(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        for handler in node.handlers:
            handler.type = hook("catching", handler.type or hook("BaseException"))
        return node

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        self.generic_visit(node)
        node.context_expr = hook("managed", node.context_expr)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        node.value = unpacked(node.value, *node.targets)
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        node.subject = hook("matchable", node.subject)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if not needs_own_frame(*node.values[1:]):
            return _chain(isinstance(node.op, ast.And), node.values)
        node.values[:-1] = [hook("unpacked", value) for value in node.values[:-1]]
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return hook("negated", self._test(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if needs_own_frame(node.body, node.orelse):
            self.generic_visit(node)
            node.test = hook("truth", node.test)
            return node
        return hook("branch", self._test(node.test), thunk(self.visit(node.body)), thunk(self.visit(node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return _comparison(node.left, node.ops[0], node.comparators[0])
        if needs_own_frame(node):
            return node
        # Each operand is evaluated once, as the argument of a function that holds the rest of the chain.
        names = [f"_tr_operand{position}" for position in range(len(node.ops))]
        rest = _comparison(load(names[-1]), node.ops[-1], node.comparators[-1])
        for position in reversed(range(1, len(names))):
            link = _comparison(load(names[position - 1]), node.ops[position - 1], load(names[position]))
            rest = ast.Call(thunk(_chain(True, [link, rest]), names[position]), [node.comparators[position - 1]], [])
        return ast.Call(thunk(rest, names[0]), [node.left], [])

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = ast.copy_location(hook("indexable", node.value), node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in _POSITIONAL_METHODS and isinstance(node.ctx, ast.Load):
            return hook("positional_method", node.value, ast.Constant(node.attr))
        if node.attr in _KEYED_METHODS and isinstance(node.ctx, ast.Load):
            return hook("keyed_method", node.value, ast.Constant(node.attr))
        # Private names are mangled by the compiler, and hooks need no help.
        is_private = node.attr.startswith("__") and not node.attr.endswith("__")
        # `visit_Call` looks for these two on a literal string.
        makes_text = _is_text(node.value) and node.attr in ("join", "format")
        is_hook = getattr(node.value, "id", None) == HOOKS
        if isinstance(node.ctx, ast.Load) and not (is_private or makes_text or is_hook):
            return hook("attribute", node.value, ast.Constant(node.attr))
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc, node.cause = (x and ast.copy_location(hook("raised", x), x) for x in (node.exc, node.cause))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "super" and not node.args and self._first_parameter:
            node.args = [load("__class__"), load(self._first_parameter)]
        generated = {n: self._generated(x) for n, x in enumerate(node.args) if isinstance(x, ast.GeneratorExp)}
        node.args = [ast.Constant(None) if generated.get(n) else x for n, x in enumerate(node.args)]
        self.generic_visit(node)
        node.args = [generated.get(n) or x for n, x in enumerate(node.args)]
        for starred in (arg for arg in node.args if isinstance(arg, ast.Starred)):
            starred.value = hook("unpacked", starred.value)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "join" and _is_text(node.func.value):
            node.args, node.func = [node.func.value, *node.args], hook("joined")
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "format" and _is_text(node.func.value):
            node.func, node.args = hook("text"), [node.func, *node.args]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod) and _is_text(node.left):
            return hook("text", ast.Attribute(node.left, "__mod__", ast.Load()), node.right)
        if isinstance(node.op, ast.Mult) and isinstance(node.left, ast.List):
            return hook("repeated", node.left, node.right)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts: list[ast.expr] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                spec = self.visit(part.format_spec) if part.format_spec else ast.Constant("")
                part = ast.Tuple([self.visit(part.value), ast.Constant(part.conversion), spec], ast.Load())
            parts.append(part)
        return hook("text", hook("interpolate"), *parts)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        made = self._generated(node)
        return hook("listed", made) if made else self.generic_visit(node)

    def visit_SetComp(self, node: ast.SetComp) -> ast.AST:
        made = self._generated(node)
        return hook("new_set", made) if made else hook("displayed", self._in_place(node))

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        pairs = ast.GeneratorExp(ast.Tuple([node.key, node.value], ast.Load()), node.generators)
        made = self._generated(ast.copy_location(pairs, node))
        return hook("new_dict", made) if made else hook("displayed", self._in_place(node))

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        if _are_literals(node.elts) or any(isinstance(item, ast.Starred) for item in node.elts):
            return hook("displayed", node)
        return hook("new_set", ast.List(node.elts, ast.Load()))

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        self.generic_visit(node)
        keys = [key for key in node.keys if key]
        if len(keys) < len(node.keys) or _are_literals(keys):
            return hook("displayed", node)
        return hook(
            "new_dict", ast.List([ast.Tuple([*pair], ast.Load()) for pair in zip(keys, node.values)], ast.Load())
        )

    def _in_place(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = hook("stepped", node.iter)
        node.ifs = [hook("truth", test) for test in node.ifs]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard = hook("truth", self.visit(node.guard)) if node.guard else None
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def _generated(self, original: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> ast.expr | None:
        """Rewrites a comprehension as a `Comprehension`, or returns None if it cannot be traced as a loop.

        `(f(x) for x in xs if p(x))` becomes `Comprehension(xs, lambda x: p(x), lambda x: f(x), False)`.
        """
        node = copy.deepcopy(original)
        targets = [x.target.elts if isinstance(x.target, ast.Tuple) else [x.target] for x in node.generators]
        names = [[target.id for target in own if isinstance(target, ast.Name)] for own in targets]
        # A closure would see the variables as the last item left them.
        closes = any(isinstance(inner, ast.Lambda) for inner in ast.walk(node.elt))
        if closes or needs_own_frame(node) or len({x for own in names for x in own}) < sum(map(len, targets)):
            return None
        made, is_nested = self.visit(node.elt), False
        for loop, own in zip(reversed(node.generators), reversed(names)):
            test = self._test(ast.BoolOp(ast.And(), [ast.Constant(True), *loop.ifs])) if loop.ifs else None
            functions = [thunk(body, *own) for body in (test, made) if body]
            functions = [hook("unpacking", x) if isinstance(loop.target, ast.Tuple) else x for x in functions]
            parts = [ast.Constant(None), *functions][-2:]
            made = ast.copy_location(
                hook("Comprehension", self.visit(loop.iter), *parts, ast.Constant(is_nested)), original
            )
            is_nested = True
        return made  # type: ignore[no-any-return]


def _chain(is_and: bool, values: Sequence[ast.expr]) -> ast.expr:
    result = values[-1]
    for value in reversed(values[:-1]):
        result = hook("both" if is_and else "either", value, thunk(result))
    return result


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    if type(op) in _OPERATOR_HOOKS:
        return hook(_OPERATOR_HOOKS[type(op)], left, right)
    if isinstance(left, ast.Constant) or isinstance(right, ast.Constant):
        return ast.Compare(left, [op], [right])
    return hook("compare", ast.Constant(_COMPARISONS[type(op)]), left, right)
