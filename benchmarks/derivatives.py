"""Derivatives that scientists take, in float64: by tracer, and by JAX under `jax.jit`, from the same source."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from engines import Function, rebound


class Derivative(NamedTuple):
    """JAX gets the transform that suits the shape, which for a tall Jacobian is not its default."""

    function: Function
    ours: str
    theirs: str


def likelihood(logarithms, points, values):
    """A Gaussian process's negative log likelihood, with a length scale for each feature."""
    scaled = points / np.exp(logarithms[2:])
    squares = ((scaled[:, None] - scaled[None]) ** 2).sum(-1)
    covariance = np.exp(logarithms[0] - 0.5 * squares) + np.exp(logarithms[1]) * np.eye(len(points))
    factor = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(factor, values)
    return 0.5 * whitened @ whitened + np.log(np.diag(factor)).sum()


def peaks(parameters, x, measured):
    """The residuals of four Gaussian peaks on a line."""
    heights, centres, widths = parameters[:4], parameters[4:8], parameters[8:12]
    model = (heights * np.exp(-0.5 * ((x[:, None] - centres) / widths) ** 2)).sum(1)
    return model + parameters[12] + parameters[13] * x - measured


def logistic_loss(weights, features, labels):
    logits = features @ weights
    return (np.logaddexp(0, logits) - labels * logits).mean() + 0.01 * weights @ weights


def _arguments(make: Callable[[np.random.Generator], tuple[np.ndarray, ...]]) -> Callable[[], tuple[np.ndarray, ...]]:
    return lambda: make(np.random.default_rng(0))


DERIVATIVES = {
    "Gaussian process of 500 points, with its gradient": (
        Derivative(likelihood, "value_and_grad", "value_and_grad"),
        _arguments(lambda r: (np.array([0, -3, 0.1, 0.2, 0.3]), r.normal(size=(500, 3)), r.normal(size=500))),
    ),
    "Jacobian of 20,000 residuals by 14 parameters": (
        Derivative(peaks, "jacobian", "jacfwd"),
        _arguments(lambda r: (r.uniform(0.5, 2, 14), np.linspace(0, 3, 20_000), r.normal(size=20_000))),
    ),
    "Hessian of a logistic loss, 5,000 by 50": (
        Derivative(logistic_loss, "hessian", "hessian"),
        _arguments(lambda r: (r.normal(0, 0.1, 50), r.normal(size=(5000, 50)), r.integers(0, 2, 5000) * 1.0)),
    ),
}


def _with_tracer(derivative: Derivative) -> Function:
    import tracer

    return getattr(tracer, derivative.ours)(derivative.function)


def _with_jax(derivative: Derivative) -> Function:
    import jax

    jax.config.update("jax_enable_x64", True)
    compiled = jax.jit(getattr(jax, derivative.theirs)(rebound(derivative.function, numpy=jax.numpy)))
    # The conversion also waits for JAX, which returns before it has finished.
    return lambda *args: jax.tree.map(np.asarray, compiled(*args))


# By the module that each needs: its title, and what makes its function.
DIFFERENTIATORS = {"tracer": ("tracer", _with_tracer), "jax": ("jax.jit", _with_jax)}
