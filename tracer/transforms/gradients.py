"""Gradients, with JAX's arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.api.function import Function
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


def never_plain(function: _Function, fun: _Function, prefix: str) -> Function:
    """`function`, decorated twice.

    It gives no gradient when it runs uncompiled. So the `python_function` of the result, which anyone may unwrap and
    call, itself calls the compiled one.
    """
    hidden = compiled(function, fun, prefix)
    return compiled(lambda *args, **kwargs: hidden(*args, **kwargs), fun, prefix)


def grad(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Makes the gradient of a function.

    The argument may be nested in tuples, lists, dicts and dataclasses, and the gradient has its structure. A dataclass
    is rebuilt without its constructor. Each field counts as an argument of its own, other attributes count as
    constants, and an array or a float among those raises `TypeError`.

    What `fun` writes to an array argument lands there, as in a plain call. It must not reach that memory by another
    name too, nor change a container that holds differentiated arguments. A `while` loop is run twice, first to count
    its steps, so it cannot hold a random draw or a hook.

    Where the function has a corner, the gradient is as follows.

    - At 0, that of `abs`, `hypot`, `np.linalg.norm`, `np.std`, `np.nanstd` and `cdist` is 0, as in PyTorch.
    - A tie in `max`, `maximum` and their kin shares it equally, and a NaN that they pass on gets it.
    - A NaN in the side that `np.where` did not pick does not touch it.
    - A sigmoid or a softplus whose `exp` overflows has the finite slope of the exact function. Other infinities follow
      the chain rule, so `np.sqrt((x * x).sum())` at 0 gives NaN.
    - At repeated values of `eigh` or `svd`, it is right if the function is smooth there, as `(v * np.sqrt(w)) @ v.T`
      is. Its second derivatives may be NaN. A single vector of a repeated value has no derivative, and gives NaN.
    - For the further columns of a full `svd` or a complete `qr`, it is right for a function of the space they span.
    - If only one triangle of a matrix is read, it lies all in that triangle. JAX and PyTorch share it between the two
      for `eigh` and `cholesky`.

    Args:
        fun: A function that returns one real number.
        argnums: The position of the argument to differentiate by, or several positions for a tuple of results.
        has_aux: Whether `fun` returns a pair of its value and anything else, which is then returned after the gradient.

    Returns:
        A decorated function with the parameters of `fun`, which can itself be differentiated.

    Raises:
        TraceError: At a call, if `fun` cannot be compiled whole or a step of it has no gradient.
        TypeError: At a call, if `fun` does not return one real number.

    Example:
        >>> tracer.grad(lambda x: (x**2).sum())(np.array([1.0, 2.0]))
        array([2., 4.])
    """

    def gradient(*args: object, **kwargs: object) -> Any:
        _, aux, found = _value_and_grad(fun, argnums, has_aux, args, kwargs)
        return (found, aux) if has_aux else found

    return never_plain(gradient, fun, "grad")


def value_and_grad(fun: _Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Makes a function that gives both the value and the gradient, from one run.

    Args:
        fun: A function that returns one real number.
        argnums: The position of the argument to differentiate by, or several positions for a tuple of results.
        has_aux: Whether `fun` returns a pair of its value and anything else, which is then part of the value.

    Returns:
        A decorated function that returns what `fun` does, and then the gradient, as `grad` defines it.

    Raises:
        TraceError: At a call, if `fun` cannot be compiled whole or a step of it has no gradient.

    Example:
        >>> tracer.value_and_grad(lambda x: (x**2).sum())(np.array([1.0, 2.0]))
        (np.float64(5.0), array([2., 4.]))
    """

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
    """Calls a function, and gives a way to multiply by its Jacobian from the left.

    `fun` runs once, and the returned function keeps what it needs of that run.

    Args:
        fun: The function.
        *primals: Its arguments.
        has_aux: Whether `fun` returns a pair of its value and anything else, which is then a third result.

    Returns:
        The value, and a function from a cotangent of the value to a tuple with one for each primal.

    Raises:
        TraceError: `fun` cannot be compiled whole, or a step of it has no gradient.

    Example:
        >>> value, pullback = tracer.vjp(np.square, np.array([1.0, 2.0]))
        >>> pullback(np.array([1.0, 10.0]))
        (array([ 2., 40.]),)
    """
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
    """Calls a function, and gives its derivative in one direction. That costs two reverse passes.

    Args:
        fun: The function.
        primals: A tuple of its arguments.
        tangents: A tuple with a direction for each argument.
        has_aux: Whether `fun` returns a pair of its value and anything else, which is then a third result.

    Returns:
        The value, and its derivative along the tangents.

    Raises:
        TraceError: `fun` cannot be compiled whole, or a step of it has no gradient.

    Example:
        >>> tracer.jvp(np.square, (np.array([1.0, 2.0]),), (np.ones(2),))
        (array([1., 4.]), array([2., 4.]))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("the primals and the tangents of jvp are tuples, with an item for each argument")
    return _compiled_pushforward(fun, primals, tangents, has_aux)


def stop_gradient(x: object) -> Any:
    """Hides a value from gradients, which take it to be constant.

    Args:
        x: An array or a number, or a container of them.

    Returns:
        A copy of `x`.

    Example:
        >>> tracer.grad(lambda x: (x * tracer.stop_gradient(x)).sum())(np.array([3.0]))
        array([3.])
    """
    return trees.mapped(x, steps.without_gradient)


def custom_gradient(fun: _Function) -> _Function:
    """Gives a function a gradient that you write yourself.

    Keyword arguments and captured values get the gradient of the code that computes the value.

    Args:
        fun: A function that returns its value and a rule. The rule takes the cotangent of the value, must be linear in
            it, and returns a cotangent, or None, for each positional argument.

    Returns:
        A function that returns only the value.

    Example:
        >>> @tracer.custom_gradient
        ... def rounded(x):
        ...     return np.round(x), lambda cotangent: cotangent
        >>> tracer.grad(lambda x: rounded(x).sum())(np.array([0.3]))
        array([1.])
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
