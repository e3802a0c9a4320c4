"""`vmap`, with JAX's arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.api.function import Function
from tracer.transforms import steps, trees
from tracer.transforms.compiling import compiled

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def _axis_of_each_leaf(axes: object, tree: object, name: str) -> list[Any]:
    """The axis for each leaf of `tree`. An int or None in `axes` applies to all the leaves below that place."""
    if axes is None or isinstance(axes, (int, np.integer)):
        return [axes] * len(trees.leaves(tree))
    if dataclasses.is_dataclass(axes) and dataclasses.is_dataclass(tree):
        return _axis_of_each_leaf(trees.fields(axes), trees.fields(tree), name)
    if isinstance(axes, dict) and isinstance(tree, dict) and len(axes) == len(tree):
        return [axis for key, item in tree.items() for axis in _axis_of_each_leaf(axes[key], item, name)]
    if isinstance(axes, tuple | list) and isinstance(tree, tuple | list) and len(axes) == len(tree):
        return [axis for own, item in zip(axes, tree) for axis in _axis_of_each_leaf(own, item, name)]
    raise ValueError(name + " does not have the structure of the values that it is for")


def _array(x: object) -> Any:
    return x if isinstance(x, steps.Recorded) else np.asarray(x)


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """Turns a function of one row into a function of many, as one graph.

    `fun` may write to its rows. Prints and random draws come in the order of a loop, so the code from the first to the
    last of them runs row by row. Under `eager`, `np.errstate` and warnings that are errors, it is a plain loop
    wherever a decorated function would run in Python.

    Args:
        fun: The function of one row.
        in_axes: The axis to map over, or one for each positional argument. None gives all rows the same argument.
            Keyword arguments are mapped along their first axis.
        out_axes: The axis of the result, or of each result, along which the rows' results are stacked.

    Returns:
        A decorated function.

    Raises:
        TraceError: At a call, if `fun` cannot be compiled whole, or stores anything outside itself and its rows.
        ValueError: At a call, if the mapped axes differ in size.

    Example:
        >>> tracer.vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
        array([3., 4.])
    """

    def mapped(*args: object, **kwargs: object) -> Any:
        # An argument that all rows share is not looked into, so it may be anything, such as a log.
        is_listed = isinstance(in_axes, tuple | list) and len(in_axes) == len(args)
        chosen = [n for n in range(len(args)) if not is_listed or in_axes[n] is not None]
        own = [args[n] for n in chosen]
        leaves = trees.leaves((own, kwargs))
        axes = _axis_of_each_leaf([in_axes[n] for n in chosen] if is_listed else in_axes, own, "in_axes")
        axes = axes + _axis_of_each_leaf(0, kwargs, "kwargs")
        arrays = [np.moveaxis(_array(x), axis, 0) for x, axis in zip(leaves, axes) if axis is not None]
        if not arrays:
            raise ValueError("vmap needs at least one argument to map over")
        for array in arrays[1:]:
            if len(array) != len(arrays[0]):
                raise ValueError("the mapped axes of vmap's arguments differ in size")

        def with_shared(named: dict[str, object], *given: object) -> Any:
            replaced = dict(zip(chosen, given))
            return fun(*[replaced.get(n, x) for n, x in enumerate(args)], **named)

        def for_one_row(rows: list[Any]) -> Any:
            left = list(rows)[::-1]
            given = [x if axis is None else left.pop() for x, axis in zip(leaves, axes)]
            result = trees.called(with_shared, [kwargs, *own], given)
            found = trees.leaves(result)
            return result, found, [axis is None for axis in _axis_of_each_leaf(out_axes, result, "out_axes")]

        result, stacked = steps.over_rows(for_one_row, arrays)
        wanted = _axis_of_each_leaf(out_axes, result, "out_axes")
        moved = [y if axis is None else np.moveaxis(y, 0, axis) for y, axis in zip(stacked, wanted)]
        return trees.rebuilt(result, moved)

    return compiled(mapped, None, "vmap", can_run_plain=True)
