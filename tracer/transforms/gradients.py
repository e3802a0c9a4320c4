"""Gradients, with JAX's arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.transforms import backward, steps, trees
from tracer.transforms.compiling import compiled, is_tracing

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

_Function = Callable[..., Any]


def _split(returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TypeError("with has_aux=True, the function returns a pair: its value, and anything else")
    return (returned[0], returned[1]) if has_aux else (returned, None)


def _watched_call(fun: _Function, primals: Sequence[Any], has_aux: bool) -> tuple[steps.Watch, Any, Any]:
    """Calls `fun` on watched copies of the primals, and returns the watch, the value and the auxiliary result."""
    leaves = trees.leaves(primals)
    watched, copies = steps.watch(leaves)
    value, aux = _split(steps.differentiated(lambda given: trees.called(fun, primals, given), leaves, copies), has_aux)
    return watched, value, aux


def traced_vjp(fun: _Function, primals: Sequence[Any], has_aux: bool) -> tuple[Any, _Function, Any]:
    watched, value, aux = _watched_call(fun, primals, has_aux)
    results = steps.frozen(trees.leaves(value))

    def pullback(cotangent: object) -> Any:
        seeds = trees.leaves_like(cotangent, value, "the result and its cotangent")
        return trees.rebuilt(tuple(primals), steps.pull_back(watched, results, seeds))

    return value, pullback, aux


def chosen_arguments(
    fun: _Function, argnums: int | Sequence[int], args: Sequence[object], kwargs: dict[str, object]
) -> tuple[_Function, list[Any]]:
    """`fun` as a function of the arguments that `argnums` names, and those arguments."""
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)
    for position in chosen:
        if not -len(args) <= position < len(args):
            raise TypeError(f"argnums names argument {position}, but {len(args)} were given by position")
    if len({position % len(args) for position in chosen}) < len(chosen):
        raise ValueError("argnums names an argument twice")

    def of_chosen(*primals: object) -> Any:
        given = list(args)
        for position, primal in zip(chosen, primals):
            given[position] = primal
        return fun(*given, **kwargs)

    return of_chosen, [args[position] for position in chosen]


def _value_and_grad(
    fun: _Function, argnums: int | Sequence[int], has_aux: bool, args: Sequence[object], kwargs: dict[str, object]
) -> tuple[Any, Any, Any]:
    value, pullback, aux = traced_vjp(*chosen_arguments(fun, argnums, args, kwargs), has_aux)
    if value is None or isinstance(value, tuple | list | dict) or np.ndim(value):
        raise TypeError(
            "a gradient is taken of a function that returns one number; for others there is tracer.jacobian"
        )
    if np.iscomplexobj(value):
        raise TypeError("a gradient is taken of a function that returns a real number")
    gradients = pullback(1)
    return value, aux, gradients[0] if isinstance(argnums, int) else gradients


def never_plain(function: _Function, fun: _Function, prefix: str) -> _Function:
    """`function`, decorated twice.

    It gives no gradient when it runs uncompiled. So the `python_function` of the result, which anyone may unwrap and
    call, itself calls the compiled one.
    """
    hidden = compiled(function, fun, prefix)
    return compiled(lambda *args, **kwargs: hidden(*args, **kwargs), fun, prefix)


def grad(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> _Function:
    """The gradient of a function that returns a number. With `has_aux`, `fun` returns a pair, and so does this."""

    def gradient(*args: object, **kwargs: object) -> Any:
        _, aux, found = _value_and_grad(fun, argnums, has_aux, args, kwargs)
        return (found, aux) if has_aux else found

    return never_plain(gradient, fun, "grad")


def value_and_grad(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> _Function:
    """As `grad`, but gives what `fun` returns and then the gradient."""

    def both(*args: object, **kwargs: object) -> Any:
        value, aux, found = _value_and_grad(fun, argnums, has_aux, args, kwargs)
        return (value, aux) if has_aux else value, found

    return never_plain(both, fun, "value_and_grad")


def _forward(fun: _Function, primals: Sequence[object], has_aux: bool) -> tuple[Any, Any, Any]:
    watched, value, aux = _watched_call(fun, primals, has_aux)
    return value, aux, backward.for_later(watched, trees.leaves(value))


def _schema(tree: object) -> Any:
    """The schema of `tree`: its structure, with 0 for each leaf."""
    return trees.mapped(tree, lambda leaf: 0)


def _pulled_back_later(
    run: _Function, kept: list[Any], hosts: object, primals: object, value: object, shapes: list[Any], cotangent: object
) -> Any:
    seeds = trees.leaves_like(cotangent, value, "the result and its cotangent")
    for seed, shape in zip(seeds, shapes):
        if np.shape(seed) != shape:
            raise ValueError(f"a value of shape {shape} is paired with one of shape {np.shape(seed)}")
    inputs = [*kept, *seeds]
    if not is_tracing() and any([isinstance(x, steps.Recorded) for x in inputs]):
        return trees.rebuilt(primals, _compiled_backward(run, inputs, hosts))
    return trees.rebuilt(primals, run(inputs, hosts))


def arbitrary_like(y: Any) -> Any:
    """A cotangent at which to differentiate a pullback. Zeros would not show the rule of `eigh` which form to take."""
    return np.cos(np.arange(np.size(y)) * 2.4 + 1).reshape(np.shape(y)).astype(np.result_type(y, 0.0))


def _pushed_forward(fun: _Function, primals: Sequence[object], tangents: Sequence[object], has_aux: bool) -> Any:
    """`jvp` from two `vjp`s. A pullback is linear, so its own pullback is the forward derivative."""
    value, pullback, aux = traced_vjp(fun, primals, has_aux)
    (tangent,) = traced_vjp(pullback, [trees.mapped(value, arbitrary_like)], False)[1](tangents)
    return (value, tangent, aux) if has_aux else (value, tangent)


_compiled_forward = compiled(lambda *args: _forward(*args), None, "vjp")
_compiled_backward = compiled(lambda run, inputs, hosts: run(inputs, hosts), None, "pullback")
_compiled_pushforward = compiled(lambda *args: _pushed_forward(*args), None, "jvp")


def vjp(fun: _Function, *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from a cotangent of that to a tuple of cotangents of the primals."""
    if is_tracing():
        value, pullback, aux = traced_vjp(fun, primals, has_aux)
    else:
        structure = _schema(primals)
        value, aux, (run, kept, hosts) = _compiled_forward(fun, primals, has_aux)
        shapes = [np.shape(y) for y in trees.leaves(value)]
        pullback = functools.partial(
            _pulled_back_later, run, run.with_rulers(kept), hosts, structure, _schema(value), shapes
        )
    return (value, pullback, aux) if has_aux else (value, pullback)


def jvp(fun: _Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)`, and its derivative along `tangents`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("the primals and the tangents of jvp are tuples, with an item for each argument")
    return _compiled_pushforward(fun, primals, tangents, has_aux)


def stop_gradient(x: object) -> Any:
    """A copy of `x`, which gradients take to be constant."""
    return trees.mapped(x, steps.without_gradient)


def custom_gradient(fun: _Function) -> _Function:
    """`fun` returns its value and a function from the cotangent of that to those of its positional arguments.

    Keyword arguments and captured values get the gradient of the code that computes the value.
    """

    def with_own_gradient(*args: object, **kwargs: object) -> Any:
        def on_copies(given: list[Any]) -> tuple[Any, list[Any]]:
            value, rule = trees.called(lambda *own: fun(*own, **kwargs), args, given)
            return (value, rule), trees.leaves(value)

        arguments, schemas = steps.frozen(trees.leaves(args)), _schema(args)
        (value, rule), others = steps.with_arguments_held(on_copies, trees.leaves(args))

        def on_leaves(seeds: list[Any]) -> list[Any]:
            found = rule(trees.rebuilt(value, seeds))
            given = [found] if len(args) == 1 and not (isinstance(found, tuple) and len(found) == 1) else list(found)
            if len(given) != len(args):
                raise TypeError("a custom gradient returns a cotangent, or None, for each positional argument")
            pairs = [(trees.leaves(x), x, g) for x, g in zip(schemas, given)]
            what = "an argument and its cotangent"
            return [
                c for own, x, g in pairs for c in ([None] * len(own) if g is None else trees.leaves_like(g, x, what))
            ]

        marked = steps.with_gradient(trees.leaves(value), [*arguments, *others], lambda g: [*on_leaves(g), *g])
        return trees.rebuilt(value, marked)

    return with_own_gradient if is_tracing() else functools.wraps(fun)(with_own_gradient)
