"""Control flow as functions, in JAX's spelling. Python's own `if`, `while` and `for` compile just the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.transforms import trees

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def cond(pred: object, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: object) -> Any:
    """Calls one of two functions, as JAX's `lax.cond` does. Python's own `if` compiles just the same.

    Args:
        pred: The condition.
        true_fun: What is called if it is true.
        false_fun: What is called if it is false.
        *operands: The arguments of that call.

    Returns:
        The result of that call.

    Example:
        >>> tracer.cond(False, np.square, np.negative, np.array([3]))
        array([-3])
    """
    return true_fun(*operands) if pred else false_fun(*operands)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: object) -> Any:
    """Repeats a step, as JAX's `lax.while_loop` does. Python's own `while` compiles just the same.

    Args:
        cond_fun: A function from the value to whether to go on.
        body_fun: A function from the value to the next one.
        init_val: The first value.

    Returns:
        The last value.

    Example:
        >>> tracer.while_loop(lambda n: n < 100, lambda n: n * 2, 1)
        128
    """
    value = init_val
    while cond_fun(value):
        value = body_fun(value)
    return value


def scan(
    f: Callable[[Any, Any], Any], init: object, xs: object = None, length: Any = None, reverse: bool = False
) -> Any:
    """Carries a value along an array, as JAX's `lax.scan` does. Python's own `for` compiles just the same.

    Args:
        f: The step, which is called as `carry, y = f(carry, x)`. `y` may be a container of arrays, or None.
        init: The first carry.
        xs: An array or a container of arrays, whose first axis gives each `x`. With None, `x` is None.
        length: The number of steps, which is needed only without `xs`.
        reverse: Whether to go from the last `x` to the first.

    Returns:
        The last carry, and the stacked `y`s.

    Raises:
        ValueError: The lengths differ, or there is no step.

    Example:
        >>> tracer.scan(lambda total, x: (total + x, total + x), 0, np.array([1, 2, 3]))
        (np.int64(6), array([1, 3, 6]))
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
