"""Control flow as functions, in JAX's spelling. Python's own `if`, `while` and `for` compile just the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.transforms import trees

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def cond(pred: object, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: object) -> Any:
    return true_fun(*operands) if pred else false_fun(*operands)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: object) -> Any:
    value = init_val
    while cond_fun(value):
        value = body_fun(value)
    return value


def scan(
    f: Callable[[Any, Any], Any], init: object, xs: object = None, length: Any = None, reverse: bool = False
) -> Any:
    """Calls `carry, y = f(carry, x)` along the first axis of `xs`, and gives the last carry and the stacked `y`s.

    `xs` and `y` may be tuples, lists and dicts of arrays, or None.
    """
    lengths = [len(leaf) for leaf in trees.leaves(xs)] + ([] if length is None else [length])
    if not lengths:
        raise ValueError("scan needs `xs` or `length`")
    count = lengths[0]
    for other in lengths[1:]:
        if other != count:
            raise ValueError("the arrays of a scan differ in length")
    if count < 1:
        raise ValueError("a scan needs at least one step to learn what it returns")
    carry, y = f(init, trees.mapped(xs, lambda leaf: leaf[count - 1 if reverse else 0]))
    columns = [[leaf] for leaf in trees.leaves(y)]
    for step in range(1, count):
        carry, row = f(carry, _at(xs, count - 1 - step if reverse else step))
        for column, leaf in zip(columns, trees.leaves(row)):
            column.append(leaf)
    stacked = [np.stack(column)[:: -1 if reverse else 1] for column in columns][::-1]
    return carry, trees.mapped(y, lambda leaf: stacked.pop())


def _at(tree: object, position: int) -> Any:
    return trees.mapped(tree, lambda leaf: leaf[position])
