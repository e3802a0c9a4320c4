"""Fits the rates of a predator-prey model to noisy counts, by differentiating through its plain NumPy time loop.

It writes a plot, and needs SciPy and matplotlib: pip install scipy "numpy-tracer[plots]".
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import tracer

NAMES = "birth of prey", "predation", "death of predators", "growth of predators", "prey at first", "predators at first"
TRUTH = np.array([1.1, 0.4, 0.9, 0.1, 12.0, 4.0])
GUESS = np.array([0.9, 0.3, 1.0, 0.15, 10.0, 3.0])
STEP, STEPS, STEPS_PER_COUNT = 0.01, 1500, 30


def slope(y, rates):
    prey, predators = y
    return np.array([prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])])


def simulate(parameters):
    """The two populations after each step of the classic Runge-Kutta method."""
    rates, y = parameters[:4], parameters[4:]
    path = np.empty((STEPS, 2))
    for n in range(STEPS):
        k1 = slope(y, rates)
        k2 = slope(y + STEP / 2 * k1, rates)
        k3 = slope(y + STEP / 2 * k2, rates)
        k4 = slope(y + STEP * k3, rates)
        y = y + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[n] = y
    return path


@tracer.function(strict=True)
def residuals(logarithms, counts):
    """The fit is of the parameters' logarithms, which keeps the parameters positive."""
    return np.log(simulate(np.exp(logarithms))[::STEPS_PER_COUNT] / counts).ravel()


def plot(path, counts, fitted):
    figure, times = Figure((8, 4), layout="constrained"), STEP * np.arange(1, STEPS + 1)
    axes = figure.subplots()
    for n, name in enumerate(["prey", "predators"]):
        axes.plot(times[::STEPS_PER_COUNT], counts[:, n], ".", color=f"C{n}", label=f"{name}, counted")
        axes.plot(times, simulate(fitted)[:, n], color=f"C{n}", label=f"{name}, fitted")
        axes.plot(times, simulate(GUESS)[:, n], ":", color=f"C{n}", alpha=0.6, label=f"{name}, first guess")
    axes.set(xlabel="time", ylabel="population")
    figure.legend(loc="outside right upper")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="fit_ode.png", help="where to save it (default: %(default)s)")
    arguments = parser.parse_args()

    counts = simulate(TRUTH)[::STEPS_PER_COUNT]
    counts *= np.random.default_rng(0).lognormal(0, 0.08, counts.shape)
    fit = least_squares(residuals, np.log(GUESS), jac=tracer.jacobian(residuals), args=(counts,))
    fitted = np.exp(fit.x)
    # The same Jacobian gives the standard errors.
    errors = fitted * np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) * np.var(fit.fun, ddof=len(fitted)))
    for name, value, error, truth in zip(NAMES, fitted, errors, TRUTH):
        print(f"{name:20} {value:7.3f} +- {error:.3f}   (truly {truth})")
    plot(arguments.plot, counts, fitted)
    print(f"The fit took {fit.njev} Jacobians. The plot is in {arguments.plot}.")


if __name__ == "__main__":
    main()
