"""The table of primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tracer.ir.graph import IRError, TensorType


@dataclass(frozen=True)
class Primitive:
    """An operation of the IR.

    `infer` takes the operands' types, then the regions, then the attributes by name, and gives the results' types.
    `evaluate` takes arrays, regions as functions, and attributes whose sizes are ints.
    """

    name: str
    family: str
    infer: Callable[..., TensorType | Sequence[TensorType]]
    evaluate: Callable[..., Any]
    has_effect: bool = False


PRIMITIVES: dict[str, Primitive] = {}


def primitive(
    name: str, family: str, evaluate: Callable[..., Any], has_effect: bool = False
) -> Callable[[Callable[..., TensorType | Sequence[TensorType]]], None]:
    """Declares a primitive; decorates its type rule."""

    def declare(infer: Callable[..., TensorType | Sequence[TensorType]]) -> None:
        PRIMITIVES[name] = Primitive(name, family, infer, evaluate, has_effect)

    return declare


def family(name: str) -> frozenset[str]:
    return _family(name, len(PRIMITIVES))


@functools.cache
def _family(name: str, declared_so_far: int) -> frozenset[str]:
    return frozenset(op for op, declared in PRIMITIVES.items() if declared.family == name)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise IRError(problem)
