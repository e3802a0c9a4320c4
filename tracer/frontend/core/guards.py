"""Guards: the conditions under which a trace is right, which are checked before each call.

A trace that reads `self.scale` and finds a float has these, and `Guards.lines` holds the code on the right:

    Guard(self.scale, "exists")                  g2 = g1.scale
    Guard(Call(type, self.scale), "is", float)   if not (k0(g2) is k1): return MISS
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from tracer.frontend.core.paths import NOWHERE, Constant, Path, as_path

Relation: TypeAlias = Literal["exists", "is", "is not", "==", "!=", "<", ">", ">=", "not in"]
_TESTS: dict[Relation, Callable[[Any, Any], Any]] = {
    **{"is": operator.is_, "is not": operator.is_not, "==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, ">": operator.gt, ">=": operator.ge, "not in": lambda item, items: item not in items},
}


class Guard(NamedTuple):
    """The condition `subject relation expected`. It also fails if evaluating either path raises.

    `about` states the condition in the user's terms, such as "x has shape (3,)".
    """

    subject: Path
    relation: Relation
    expected: Path
    about: str
    # Whether it fixes a number that would otherwise be free to vary.
    is_hold: bool = False


def first_failing(guards: Iterable[Guard], known: dict[Path, object]) -> Guard | None:
    """Checks the guards without compiling them. `known` starts with the roots, and gains each path that exists."""
    for guard in guards:
        try:
            subject = guard.subject.evaluate(known)
            if guard.relation == "exists":
                known[guard.subject] = subject
            elif not _TESTS[guard.relation](subject, guard.expected.evaluate(known)):
                return guard
        except Exception:
            return guard
    return None


class Guards:
    """The guards of a trace in order, and their code. `scope` holds the globals of all code that the trace writes."""

    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self.steps: list[Guard] = []
        self.lines: list[str] = []
        self.scope: dict[str, object] = {}
        self._globals: dict[int, str] = {}
        self._variables: dict[Path, str] = {}
        self._required: set[tuple[Path, Relation, Path]] = set()
        for guard in guards:
            self.follow(guard.subject) if guard.relation == "exists" else self.require(*guard)

    def _global(self, value: object) -> str:
        if id(value) not in self._globals:
            self._globals[id(value)] = name = f"k{len(self.scope)}"
            self.scope[name] = value
        return self._globals[id(value)]

    def code(self, item: object) -> str:
        """A Python expression for a path, or for any other object as a constant. Valid after the guards so far."""
        path = as_path(item)
        return self._variables.get(path) or path.code([*map(self.code, path.operands)], self._global)

    def follow(self, path: Path) -> Path:
        """Adds a guard that `path` exists. Each call then evaluates it once, and keeps the result in a variable."""
        if path not in self._variables:
            self.lines.append(f"g{len(self.steps)} = {self.code(path)}")
            self._variables[path] = f"g{len(self.steps)}"
            self.steps.append(Guard(path, "exists", NOWHERE, f"{path.label} exists"))
        return path

    def require(self, subject: object, relation: Relation, expected: object, about: str, is_hold: bool = False) -> None:
        """Adds a guard, unless it is already there. `subject` and `expected` are each a path or a constant."""
        guard = Guard(as_path(subject), relation, as_path(expected), about, is_hold)
        if guard[:3] not in self._required:
            self._required.add(guard[:3])
            self.steps.append(guard)
            # A literal would be another object than the one that `is` has to find.
            value = guard.expected.value(()) if isinstance(guard.expected, Constant) else None
            is_object = relation.startswith("is") and isinstance(value, int | tuple) and type(value) is not bool
            right = self._global(value) if is_object else self.code(guard.expected)
            self.lines.append(f"if not ({self.code(guard.subject)} {relation} {right}): return MISS")
