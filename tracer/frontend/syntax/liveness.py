"""Which local variables may still be read, at each branch and loop of a function."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# The global through which rewritten code reaches `python/hooks.py`.
HOOKS = "_tr_"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_NAMING = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar
Names = frozenset[str]

# These functions keep no generator expression that they are given, so its variables are not read later. Neither do
# our hooks keep a lambda.
_CONSUMERS = frozenset(
    """all any dict list max min next set sorted sum tuple fsum prod reduce math.fsum math.prod functools.reduce
    np.fromiter numpy.fromiter""".split()
)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walks syntax, but not into the functions and classes that it defines."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def assigned(nodes: Iterable[ast.AST]) -> Names:
    """The variables that this syntax binds or deletes in its own scope."""
    found = list(own_nodes(nodes))
    private = {id(name) for node in found if isinstance(node, ast.comprehension) for name in ast.walk(node.target)}
    names: set[str | None] = set()
    for node in found:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and id(node) not in private:
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, _NAMING):
            names.add(node.name)
    return frozenset(name for name in names if name)


def read(*nodes: ast.AST | None) -> Names:
    """The variables that this syntax reads. The hook `leftovers` only looks at what its variables happen to hold."""
    everything = [inner for node in nodes if node for inner in ast.walk(node)]
    looks = (x for x in everything if isinstance(x, ast.Call) and _is_hook(x.func) and x.func.attr == "leftovers")  # type: ignore[attr-defined]
    if unread := {id(inner) for call in looks for inner in ast.walk(call)}:
        everything = [node for node in everything if id(node) not in unread]
    names = [node.target if isinstance(node, ast.AugAssign) else node for node in everything]
    changed = {id(node.target) for node in everything if isinstance(node, ast.AugAssign)}
    return frozenset(
        n.id for n in names if isinstance(n, ast.Name) and (id(n) in changed or not isinstance(n.ctx, ast.Store))
    )


def _is_consumed(argument: ast.expr, function: ast.expr) -> bool:
    if isinstance(argument, ast.GeneratorExp):
        return ast.unparse(function) in _CONSUMERS or getattr(function, "attr", None) in ("extend", "join")
    return _is_hook(function)


def _is_hook(function: ast.expr) -> bool:
    return isinstance(function, ast.Attribute) and getattr(function.value, "id", None) == HOOKS


class Exits(NamedTuple):
    """The variables that are live where `break` leads, where `continue` leads, and at every point."""

    after_break: Names = frozenset()
    after_continue: Names = frozenset()
    always: Names = frozenset()


class Liveness:
    """The live variables of one function: those whose present value may still be read.

    `after[statement]` holds those that are live once the statement is left, by any way, and `at_jumps[statement]` those
    that are live where its `break` and `continue` lead. `at_head[loop]` holds those that are live at the start of a
    step: the step may read them, or leave them unchanged for later code to read. Those that
    closures have `captured`, and those in `kept`, are live everywhere.
    """

    def __init__(self, body: Sequence[ast.stmt], kept: Names = frozenset()) -> None:
        self.after: dict[ast.AST, Names] = {}
        self.at_jumps: dict[ast.AST, Names] = {}
        self.at_head: dict[ast.AST, Names] = {}
        nodes = list(own_nodes(body))
        # A closure can read a variable at any time.
        calls = (node for node in nodes if isinstance(node, ast.Call))
        consumed = {id(arg) for call in calls for arg in call.args if _is_consumed(arg, call.func)}
        closures = (node for node in nodes if isinstance(node, (*SCOPES, ast.GeneratorExp)))
        declared = (name for top in body for n in ast.walk(top) if isinstance(n, ast.Nonlocal) for name in n.names)
        self.captured = read(*(node for node in closures if id(node) not in consumed)).union(declared)
        self._block(body, frozenset(), Exits(always=self.captured | kept))

    def _block(self, block: Sequence[ast.stmt], live: Names, exits: Exits) -> Names:
        for statement in reversed(block):
            live = self._statement(statement, live | exits.always, exits)
        return live | exits.always

    def _statement(self, node: ast.stmt, live: Names, exits: Exits) -> Names:
        jumps = {type(inner) for inner in own_nodes([node])}
        elsewhere = [exits.after_break] * (ast.Break in jumps) + [exits.after_continue] * (ast.Continue in jumps)
        self.at_jumps[node] = exits.always.union(*elsewhere)
        self.after[node] = live | self.at_jumps[node]
        if isinstance(node, ast.If):
            return read(node.test) | self._block(node.body, live, exits) | self._block(node.orelse, live, exits)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live, exits)
        if isinstance(node, ast.Break | ast.Continue):
            return exits.after_break if isinstance(node, ast.Break) else exits.after_continue
        if isinstance(node, ast.Return):
            return read(node)
        if isinstance(node, ast.Assign):
            return live - assigned(node.targets) | read(node)
        if isinstance(node, ast.FunctionDef):
            return live - {node.name} | read(node)
        if isinstance(node, ast.With):
            return read(*node.items) | self._block(node.body, live, exits)
        # Where the order is not plain, as in `try` and `match`, all that is read anywhere is live everywhere.
        anywhere = self.after[node] | read(node)
        for part in (
            [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())] if not isinstance(node, SCOPES) else ()
        ):
            for name in ("body", "orelse", "finalbody"):
                self._block(getattr(part, name, ()), anywhere, exits._replace(always=anywhere))
        return anywhere

    def _loop(self, node: ast.For | ast.While, live: Names, exits: Exits) -> Names:
        def step(following: Names, after_break: Names) -> Names:
            needed = self._block(node.body, following, Exits(after_break, following, exits.always))
            return needed - assigned([node.target]) | read(node.target) if isinstance(node, ast.For) else needed

        test = read(node.test) if isinstance(node, ast.While) else frozenset()
        leaving = self._block(node.orelse, live, exits) | test
        self.after[node] |= leaving
        head = step(frozenset(), frozenset()) | leaving | live
        self.at_head[node] = step(head, live) | test
        return head | (read(node.iter) if isinstance(node, ast.For) else test)
