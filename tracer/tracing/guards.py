"""The conditions under which a trace is right, as Python code that is run before each call."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple


class Path(NamedTuple):
    """Where a value came from: an expression of the generated code, and the same in the user's words."""

    code: str
    label: str
    # The parameter of the traced function that it lies under, if any. A global may have the same label.
    parameter: str | None = None

    def then(self, code: str, label: str = "") -> Path:
        return Path(self.code + code, self.label + label, self.parameter)


class Guard(NamedTuple):
    line: str
    about: str
    # Whether it is more than a step of a path, and whether it holds a number that would otherwise be free to vary.
    is_condition: bool = False
    is_hold: bool = False


class Guards:
    """Nothing of the user's enters the code as text: objects and strings are handed over as named constants."""

    def __init__(self) -> None:
        self.steps: list[Guard] = []
        self.scope: dict[str, Any] = {}
        self._names: dict[int | str, str] = {}
        self._required: set[str] = set()

    def constant(self, value: object) -> str:
        if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**64):
            return f"({value!r})"
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{len(self.scope)}"
            self.scope[name] = value
        return self._names[id(value)]

    def weak_constant(self, value: object) -> str:
        return f"{self.constant(weakref.ref(value))}()"

    def follow(self, code: str, label: str, parameter: str | None = None) -> Path:
        """Evaluates `code` on each call. If that raises, the guards fail."""
        if code not in self._names:
            self._names[code] = f"g{len(self.steps)}"
            self.steps.append(Guard(f"{self._names[code]} = {code}", f"{label} exists"))
        return Path(self._names[code], label, parameter)

    def require(self, condition: str, about: str, is_hold: bool = False) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self.steps.append(Guard(f"if not ({condition}): return MISS", about, True, is_hold))
