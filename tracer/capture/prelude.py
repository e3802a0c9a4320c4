"""Plain Python that is traced like the user's, so that its loops and branches become regions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from tracer.capture import source
from tracer.capture.expressions import HOOKS


@functools.cache
def traced(function: Any) -> Callable[..., Any]:
    """One of our own functions, with its control flow rewritten."""
    from tracer.capture import hooks

    made = FunctionType(source.prepare(function).code, {**function.__globals__, HOOKS: hooks})
    made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return made


def collect(iterable: Iterable[Any], test: Callable[[Any], Any], element: Callable[[Any], Any]) -> list[Any]:
    items = []
    for item in iterable:
        if test(item):
            items.append(element(item))
    return items


def total(iterable: Iterable[Any], test: Callable[[Any], Any], element: Callable[[Any], Any], start: Any = 0) -> Any:
    for item in iterable:
        if test(item):
            start = start + element(item)
    return start


def extreme(first: Any, rest: Iterable[Any], key: Callable[[Any], Any], beats: Callable[[Any, Any], Any]) -> Any:
    best, score = first, key(first)
    for item in rest:
        challenge = key(item)
        if beats(challenge, score):
            best, score = item, challenge
    return best


def finds(iterable: Iterable[Any], wanted: bool) -> bool:
    for item in iterable:  # noqa: SIM110
        if (not item) != wanted:
            return True
    return False
