"""Gradients, with JAX's arguments. This is plain Python, and is traced like the user's own code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.transforms import steps, trees
from tracer.transforms.compiling import compiled, is_tracing

_Function = Callable[..., Any]


def _split(returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError("with has_aux=True, the function returns a pair: its value, and anything else")
    return (returned[0], returned[1]) if has_aux else (returned, None)


def _vjp(fun: _Function, primals: Sequence[Any], has_aux: bool) -> tuple[Any, _Function, Any]:
    watched, copies = steps.watch(trees.leaves(primals))
    value, aux = _split(fun(*trees.rebuilt(primals, copies)), has_aux)
    results = steps.frozen(trees.leaves(value))

    def pullback(cotangent: Any) -> Any:
        seeds = trees.leaves_like(cotangent, value, "the result and its cotangent")
        return trees.rebuilt(tuple(primals), steps.pull_back(watched, results, seeds))

    return value, pullback, aux


def _value_and_grad(fun: _Function, argnums: Any, has_aux: bool, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)
    for position in chosen:
        if not -len(args) <= position < len(args):
            raise TypeError(f"argnums names argument {position}, but {len(args)} were given by position")
    if len({position % len(args) for position in chosen}) < len(chosen):
        raise ValueError("argnums names an argument twice")

    def of_chosen(*primals: Any) -> Any:
        given = list(args)
        for position, primal in zip(chosen, primals):
            given[position] = primal
        return fun(*given, **kwargs)

    value, pullback, aux = _vjp(of_chosen, [args[position] for position in chosen], has_aux)
    if value is None or isinstance(value, tuple | list | dict) or np.ndim(value):
        raise TypeError("a gradient is taken of a function that returns one number; for others there is tracer.vjp")
    if np.iscomplexobj(value):
        raise TypeError("a gradient is taken of a function that returns a real number")
    gradients = pullback(1)
    return value, aux, gradients[0] if isinstance(argnums, int) else gradients


def grad(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> _Function:
    """The gradient of a function that returns a number. With `has_aux`, `fun` returns a pair, and so does this."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, found = _value_and_grad(fun, argnums, has_aux, args, kwargs)
        return (found, aux) if has_aux else found

    return compiled(gradient, fun, "grad")


def value_and_grad(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> _Function:
    """As `grad`, but gives what `fun` returns and then the gradient."""

    def both(*args: Any, **kwargs: Any) -> Any:
        value, aux, found = _value_and_grad(fun, argnums, has_aux, args, kwargs)
        return (value, aux) if has_aux else value, found

    return compiled(both, fun, "value_and_grad")


def _pulled_back(fun: _Function, primals: Any, has_aux: bool, cotangent: Any) -> Any:
    value, pullback, _ = _vjp(fun, primals, has_aux)
    return trees.leaves(value), pullback(cotangent)


def _plain_value(fun: _Function, primals: Any, has_aux: bool) -> tuple[Any, Any]:
    return _split(fun(*trees.mapped(primals, steps.without_gradient)), has_aux)


def _agree(first: list[Any], second: list[Any], rtol: float) -> bool:
    return len(first) == len(second) and all(
        np.shape(x) == np.shape(y) and np.allclose(x, y, rtol, 0, equal_nan=True) for x, y in zip(first, second)
    )


def _pulled_back_later(fun: _Function, primals: Any, has_aux: bool, first: list[Any], cotangent: Any) -> Any:
    again, found = _compiled_pullback(fun, primals, has_aux, cotangent)
    # Compiled code may round otherwise, so Python has the last word.
    if not _agree(first, again, 1e-6) and not _agree(first, trees.leaves(_plain_value(fun, primals, has_aux)[0]), 0):
        raise RuntimeError(
            "the function of this vjp gives another value than it did, from random draws or changed state; "
            "call vjp and its pullback inside one decorated function"
        )
    return found


def _pushed_forward(fun: _Function, primals: Any, tangents: Any, has_aux: bool) -> Any:
    """A pullback is linear, so its own pullback is the derivative, and one table of rules serves both ways."""
    value, pullback, aux = _vjp(fun, primals, has_aux)
    zeros = trees.mapped(value, lambda y: np.zeros(np.shape(y), np.result_type(y, 0.0)))
    (tangent,) = _vjp(pullback, [zeros], False)[1](tangents)
    return (value, tangent, aux) if has_aux else (value, tangent)


_compiled_pullback = compiled(lambda *args: _pulled_back(*args), None, "vjp")
_compiled_pushforward = compiled(lambda *args: _pushed_forward(*args), None, "jvp")


def vjp(fun: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from a cotangent of that to a tuple of cotangents of the primals.

    Outside a decorated function, that function computes `fun` again, and raises if the value has changed.
    """
    if is_tracing():
        value, pullback, aux = _vjp(fun, primals, has_aux)
    else:
        kept = trees.rebuilt(primals, steps.watch(trees.leaves(primals))[1])
        value, aux = _plain_value(fun, kept, has_aux)
        first = [steps.without_gradient(y) for y in trees.leaves(value)]
        pullback = functools.partial(_pulled_back_later, fun, kept, has_aux, first)
    return (value, pullback, aux) if has_aux else (value, pullback)


def jvp(fun: _Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)`, and its derivative along `tangents`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("the primals and the tangents of jvp are tuples, with an item for each argument")
    return _compiled_pushforward(fun, primals, tangents, has_aux)


def stop_gradient(x: Any) -> Any:
    """A copy of `x`, which gradients take to be constant."""
    return trees.mapped(x, steps.without_gradient)


def custom_gradient(fun: _Function) -> _Function:
    """`fun` returns its value and a function from the cotangent of that to those of its positional arguments.

    Keyword arguments and captured values count as constants.
    """

    def with_own_gradient(*args: Any, **kwargs: Any) -> Any:
        arguments = steps.frozen(trees.leaves(args))
        value, backward = fun(*args, **kwargs)

        def on_leaves(seeds: list[Any]) -> list[Any]:
            found = backward(trees.rebuilt(value, seeds))
            given = [found] if len(args) == 1 and not (isinstance(found, tuple) and len(found) == 1) else list(found)
            if len(given) != len(args):
                raise TypeError("a custom gradient returns a cotangent, or None, for each positional argument")
            pairs = [(trees.leaves(x), x, g) for x, g in zip(args, given)]
            what = "an argument and its cotangent"
            return [
                c for own, x, g in pairs for c in ([None] * len(own) if g is None else trees.leaves_like(g, x, what))
            ]

        return trees.rebuilt(value, steps.with_gradient(trees.leaves(value), arguments, on_leaves))

    return with_own_gradient if is_tracing() else functools.wraps(fun)(with_own_gradient)
