"""`jacobian` and `hessian`, with JAX's arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.api.function import Function
from tracer.transforms import gradients, trees
from tracer.transforms.batching import vmap

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

_Function = Callable[..., Any]


def _count(arrays: Sequence[Any]) -> Any:
    return sum([np.size(x) for x in arrays])


def _for_each_element(linear: Callable[[list[Any]], list[Any]], arrays: Sequence[Any]) -> list[list[Any]]:
    """Calls `linear` once for each element of `arrays`, with 1 there and 0 elsewhere, as one batch.

    Item `[i][j]` has result `j` for each element of `arrays[i]`, along its first axis.
    """
    ends, positions = list(itertools.accumulate([np.size(x) for x in arrays])), np.arange(_count(arrays))
    spans = [slice(start, end) for start, end in zip([0, *ends], ends)]
    # A comparison fuses with what reads it, so the identity matrix is seldom stored.
    units = [
        (positions[:, None] == positions[span]).astype(np.result_type(x, 0.0)).reshape(len(positions), *np.shape(x))
        for x, span in zip(arrays, spans)
    ]
    results = vmap(linear)(units)
    return [[y[span] for y in results] for span in spans]


def _jacobian(
    fun: _Function, argnums: int | Sequence[int], has_aux: bool, args: Sequence[object], kwargs: dict[str, object]
) -> tuple[Any, Any]:
    of_chosen, primals = gradients.chosen_arguments(fun, argnums, args, kwargs)
    value, pullback, aux = gradients.traced_vjp(of_chosen, primals, has_aux)
    inputs, outputs = trees.leaves(primals), trees.leaves(value)
    if not inputs or not outputs:
        raise TypeError("a Jacobian is taken of a function that takes and returns arrays or numbers")
    if any([np.iscomplexobj(x) for x in [*inputs, *outputs]]):
        raise TypeError("a Jacobian is taken of real arguments and results; split complex ones into their parts")

    def rows(seeds: list[Any]) -> list[Any]:
        return trees.leaves(pullback(trees.rebuilt(value, seeds)))

    def block(matrix: Any, y: Any, x: Any) -> Any:
        return matrix.reshape((*np.shape(y), *np.shape(x))).astype(np.result_type(x, 0.0), order="C")[()]

    if _count(inputs) < _count(outputs):
        # A pullback is linear, so its own pullback gives columns.
        pushforward = gradients.traced_vjp(rows, [[*map(gradients.arbitrary_like, outputs)]], False)[1]
        columns = _for_each_element(lambda tangents: pushforward(tangents)[0], inputs)
        found = [[np.moveaxis(of_x[n], 0, -1) for of_x in columns] for n in range(len(outputs))]
    else:
        found = _for_each_element(rows, outputs)
    like = primals[0] if isinstance(argnums, int) else tuple(primals)
    blocks = [trees.rebuilt(like, [block(m, y, x) for m, x in zip(row, inputs)]) for row, y in zip(found, outputs)]
    return trees.rebuilt(value, blocks), aux


def jacobian(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Makes the derivative of each element of a function's result by each element of an argument.

    It chooses forward or reverse mode, and so takes as many passes as the smaller of the two has elements.

    Args:
        fun: A function of real arrays or numbers, which may be nested in containers.
        argnums: The position of the argument to differentiate by, or several positions for a tuple of results.
        has_aux: Whether `fun` returns a pair of its value and anything else, which is then returned after the matrix.

    Returns:
        A decorated function. Its result has the axes of `fun`'s result, and then those of the argument.

    Raises:
        TraceError: At a call, if `fun` cannot be compiled whole or a step of it has no gradient.

    Example:
        >>> tracer.jacobian(lambda p: p[0] * np.arange(3.0) + p[1])(np.ones(2))
        array([[0., 1.],
               [1., 1.],
               [2., 1.]])
    """

    def matrix(*args: object, **kwargs: object) -> Any:
        found, aux = _jacobian(fun, argnums, has_aux, args, kwargs)
        return (found, aux) if has_aux else found

    return gradients.never_plain(matrix, fun, "jacobian")


def hessian(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Makes the second derivatives of a function, which are the Jacobian of its Jacobian.

    Args:
        fun: A function of real arrays or numbers, which may be nested in containers.
        argnums: The position of the argument to differentiate by, or several positions for a tuple of results.
        has_aux: Whether `fun` returns a pair of its value and anything else, which is then returned after the matrix.

    Returns:
        A decorated function. Its result has the axes of `fun`'s result, and then those of the argument twice.

    Raises:
        TraceError: At a call, if `fun` cannot be compiled whole or a step of it has no gradient.

    Example:
        >>> tracer.hessian(lambda p: p[0] ** 2 * p[1])(np.array([1.0, 3.0]))
        array([[6., 2.],
               [2., 0.]])
    """

    def matrix(*args: object, **kwargs: object) -> Any:
        found, aux = _jacobian(lambda *a, **k: _jacobian(fun, argnums, has_aux, a, k), argnums, True, args, kwargs)
        return (found, aux) if has_aux else found

    return gradients.never_plain(matrix, fun, "hessian")
