"""What one added line gains where SciPy calls a small function many times: an ODE's slope, and a model's misfit."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import tracer

CELLS = 40
TIMES = np.linspace(0, 10, 200)
READINGS = 2.0 * np.exp(-0.3 * TIMES) * np.cos(1.7 * TIMES + 0.4) + np.random.default_rng(0).normal(0, 0.05, len(TIMES))


def weather(t: float, x: np.ndarray, forcing: float) -> np.ndarray:
    """The Lorenz 96 model of a quantity around a circle of latitude."""
    slope = np.empty_like(x)
    for i in range(len(x)):
        slope[i] = (x[(i + 1) % len(x)] - x[i - 2]) * x[i - 1] - x[i] + forcing
    return slope


def misfit(parameters: np.ndarray) -> float:
    """How badly a damped oscillation fits the readings, with outliers counting for less."""
    height, decay, frequency, phase = parameters
    errors = height * np.exp(-decay * TIMES) * np.cos(frequency * TIMES + phase) - READINGS
    return np.sum(np.sqrt(1 + (errors / 0.1) ** 2) - 1)


def integrate(slope: Callable[..., Any]) -> np.ndarray:
    start = 8 + 0.01 * np.eye(CELLS)[0]
    return solve_ivp(slope, (0, 10), start, args=(8.0,), rtol=1e-8).y[:, -1]


def fit(objective: Callable[..., Any]) -> np.ndarray:
    return minimize(objective, [1.0, 0.1, 1.5, 0.0], method="Powell").x


def seconds(solve: Callable[..., Any], function: Callable[..., Any]) -> float:
    start = time.perf_counter()
    solve(function)
    return time.perf_counter() - start


def main() -> None:
    for name, solve, plain in [("solve_ivp", integrate, weather), ("minimize", fit, misfit)]:
        compiled = tracer.function(plain)  # The one added line.
        first = seconds(solve, compiled)
        np.testing.assert_allclose(solve(compiled), solve(plain), rtol=1e-4)
        before, after = (min(seconds(solve, each) for _ in range(5)) for each in (plain, compiled))
        print(
            f"{name}: {before * 1e3:.1f} ms as written, and {after * 1e3:.1f} ms decorated, which is"
            f" {before / after:.1f}x as fast. The first run, which compiles, took {first * 1e3:.0f} ms."
        )


if __name__ == "__main__":
    main()
