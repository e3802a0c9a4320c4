"""Times what a call costs beside its work: tiny functions against numba, long containers, and deep networks.

Tables go to standard output as Markdown. Run it with TRACER_CACHE_MB=0, or first calls are not cold.
"""

import importlib.util
import statistics
import time
import timeit
import tracemalloc
import types
import warnings

import numpy as np

import tracer

BATCH, ROUNDS = 500, 60


def lorenz_slope(t, y, sigma, rho, beta):
    return np.array([sigma * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - beta * y[2]])


def valley(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def integrand(x, width):
    return np.exp(-((x / width) ** 2)) * np.cos(3 * x)


def scaled(a, b):
    return a * b + 1


def sparse_product(entries, x):
    y = np.zeros_like(x)
    for row, column, value in entries:
        y[row] += value * x[column]
    return y


def stacked_mean(items):
    return np.stack(items).mean(0)


def ragged_norms(items):
    return sum(np.sqrt((x * x).sum()) for x in items)


def move(particles):
    for p in particles:
        p.x += 0.1 * p.v


def descend(parameters, gradients):
    for key in parameters:
        parameters[key] -= 0.1 * gradients[key]


def network(x, layers):
    for layer in layers:
        x = x + np.tanh(x @ layer["weight"] + layer["bias"])
    return x


RANDOM = np.random.default_rng(0).random
TINY = {
    lorenz_slope: (0.0, RANDOM(3), 10.0, 28.0, 2.6),
    valley: (RANDOM(10),),
    integrand: (0.7, 1.5),
    scaled: (RANDOM(8), RANDOM(8)),
}
CONTAINERS = {
    sparse_product: lambda n: ([(k % 100, k // 7 % 100, 0.5) for k in range(n)], np.ones(100)),
    stacked_mean: lambda n: ([np.ones(20) for _ in range(n)],),
    ragged_norms: lambda n: ([np.ones(1 + k % 20) for k in range(n)],),
    move: lambda n: ([types.SimpleNamespace(x=0.0, v=1.0) for _ in range(n)],),
    descend: lambda n: tuple({f"w{k}": np.ones(10) for k in range(n)} for _ in range(2)),
}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def peak_bytes(function, *arguments):
    """Of what Python and NumPy allocate."""
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_row(*cells, is_header=False):
    print(f"| {' | '.join(cells)} |" + f"\n|---|{'--:|' * (len(cells) - 1)}" * is_header, flush=True)


def tiny_calls():
    engines = {"Undecorated": lambda f: f, "tracer": tracer.function}
    if importlib.util.find_spec("numba"):
        engines["numba"] = importlib.import_module("numba").njit
    print_row("Nanoseconds", *engines, is_header=True)
    rows = []
    for function, arguments in TINY.items():
        functions, named = [engine(function) for engine in engines.values()], dict(zip("abcde", arguments))
        for each in functions:
            np.testing.assert_allclose(each(*arguments), function(*arguments), rtol=1e-12)
        timers = [timeit.Timer(f"f({', '.join(named)})", globals=named | {"f": each}) for each in functions]
        # They take turns, so that a busy moment of the machine does not fall on just one.
        rounds = [[timer.timeit(BATCH) / BATCH * 1e9 for timer in timers] for _ in range(ROUNDS)]
        rows.append([*map(statistics.median, zip(*rounds))])
        print_row(f"`{function.__name__}`", *(f"{x:.0f}" for x in rows[-1]))
    print_row("Geometric mean", *(f"{statistics.geometric_mean(x):.0f}" for x in zip(*rows)))


def containers():
    titles = "Undecorated, ms", "Decorated, ms", "First call, ms", "Peak memory, kB", "Undecorated, kB"
    print_row("1,000 → 10,000 → 100,000 items", *titles, is_header=True)
    for function, make in CONTAINERS.items():
        rows = []
        for arguments in map(make, (1000, 10_000, 100_000)):
            first = seconds(compiled := tracer.function(function), *arguments)
            rounds = [[seconds(each, *arguments) for each in (function, compiled)] for _ in range(5)]
            times = [f"{x * 1e3:.3g}" for x in map(statistics.median, zip(*rounds))]
            peaks = [f"{peak_bytes(each, *arguments) / 1e3:.0f}" for each in (compiled, function)]
            rows.append([*times, f"{first * 1e3:.0f}", *peaks])
        print_row(f"`{function.__name__}`", *map(" → ".join, zip(*rows)))


def layers():
    def first_call(count):
        weights = [{"weight": RANDOM((64, 64)), "bias": RANDOM(64)} for _ in range(count)]
        return seconds(tracer.function(network, strict=True), RANDOM((32, 64)), weights)

    few, many = map(statistics.median, zip(*([first_call(6), first_call(60)] for _ in range(5))))
    print(f"The first call of 6 equal layers takes {few:.2f} s, and that of 60 takes {many / few:.1f} times as long.")


def main():
    warnings.simplefilter("ignore", tracer.FallbackWarning)
    for table in (tiny_calls, containers, layers):
        table()
        print()


if __name__ == "__main__":
    main()
