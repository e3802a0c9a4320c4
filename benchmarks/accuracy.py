"""Prints a Markdown table of the worst error of each elementary function, in units in the last place (ULP).

    python benchmarks/accuracy.py [--points N] [name ...]

The reference is NumPy in the next wider type, so float64 needs a `np.longdouble` wider than a double.
The tests use the same inputs and measure, with fewer points.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracer.backends.kernels.costs import ELEMENTARY
from tracer.backends.kernels.llvm import builder, elementary, jit
from tracer.backends.kernels.target import BASELINE_X86, Target

Array = NDArray[Any]
Float = type[np.float32] | type[np.float64]

BINARY = frozenset({"arctan2", "hypot", "power"})


def targets() -> dict[str, Target]:
    host = jit.host_target()
    return {"host": host, "SSE2": BASELINE_X86} if "+sse2" in host.features else {"host": host}


class Kernel:
    """Compiles `build`, a function of registers, into a function of one-dimensional arrays."""

    def __init__(
        self,
        build: Callable[..., builder.Reg],
        arity: int,
        dtype: Float,
        target: Target,
        lanes: int | None = None,
    ) -> None:
        self.dtype, self.lanes = dtype, lanes or 2 * target.vector_bytes // np.dtype(dtype).itemsize
        vector = builder.Type("float" if dtype is np.float32 else "double", self.lanes)
        module = builder.Module(target)
        fn = module.define("kernel", builder.VOID, [builder.I64] + [builder.PTR] * (1 + arity), exported=True)
        count, output, *inputs = fn.args
        with fn.loop(0, count, self.lanes) as position:
            result = build(*(pointer.at(position, vector.scalar).load(vector) for pointer in inputs))
            output.at(position, vector.scalar).store(result)
        fn.returns()
        for name, function in module.functions.items():
            if name.startswith("elementary."):
                function.attributes += " alwaysinline"
        self._code = jit.MachineCode(module)
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + arity))
        self._run = signature(self._code.address("kernel"))

    def __call__(self, *args: Array) -> Array:
        count = len(args[0])
        padded = [np.pad(np.asarray(arg, self.dtype), (0, -count % self.lanes)) for arg in args]
        output = np.empty_like(padded[0])
        self._run(len(output), output.ctypes.data, *(arg.ctypes.data for arg in padded))
        return output[:count]


def compile_function(name: str, dtype: Float, target: Target, lanes: int | None = None) -> Kernel:
    return Kernel(partial(elementary.apply, name), 1 + (name in BINARY), dtype, target, lanes)


def reference(name: str, *args: Array) -> Array:
    wider = np.float64 if args[0].dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        return np.asarray(getattr(np, name)(*(arg.astype(wider) for arg in args)))


def ulp_error(result: Array, true: Array) -> Array:
    """The error in units of the spacing at the true value. A wrong NaN, infinity, zero or sign counts as infinite."""
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        # Overflow stands for the first power of two out of range, so that the edge is measured like any other place.
        overflow = np.ldexp(true.dtype.type(1), info.maxexp)
        got, wanted = (np.clip(values.astype(true.dtype), -overflow, overflow) for values in (result, true))
        exponent = np.clip(np.frexp(wanted)[1] - 1, info.minexp, info.maxexp - 1)
        error = np.ldexp(abs(got - wanted), info.nmant - exponent).astype(np.float64)
    wrong = np.isnan(result) | (np.signbit(result) != np.signbit(true))
    wrong |= (np.isinf(true) | (true == 0)) & (result != true)
    return np.where(np.isnan(true), np.where(np.isnan(result), 0, np.inf), np.where(wrong, np.inf, error))


def special_values(dtype: Float) -> Array:
    info = np.finfo(dtype)
    integers = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 1e9]
    sizes += [integers - 0.5, integers - 1, integers + 1, 2 * integers - 1, 2 * integers + 2, info.max, np.inf, np.nan]
    values: Array = np.array(sizes, dtype)
    return np.concatenate([values, -values])


def _neighbours(values: Array, dtype: Float, reach: int) -> Array:
    bits = values.astype(dtype).view(f"i{np.dtype(dtype).itemsize}")
    return np.asarray(bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)


def _hard_points(dtype: Float) -> Array:
    """Edges of overflow and underflow, and places where an algorithm changes its course."""
    info = np.finfo(dtype)
    exponents = np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1, 2 * info.maxexp - 2])
    points = [0.5, 1, 2**0.5, 0.5**0.5, 2**0.5 - 1, 1 - 0.5**0.5, 10, 20, 50, 88, 709, 1e5, 1e10, 2.0**28, 2.0**-60]
    # The doubles closest to a multiple of pi/2: below 100, below 1e7, and of all.
    points += [29 * np.pi / 2, 9206271 * np.pi / 2] + ([6381956970095103 * 2.0**797] if dtype is np.float64 else [])
    sizes = np.concatenate([points, abs(exponents), abs(exponents) * np.log(2), np.arange(1, 9) * np.log(2) / 4])
    return _neighbours(np.concatenate([sizes, -sizes]), dtype, 20)


def _unary_inputs(dtype: Float, count: int, rng: np.random.Generator) -> Iterator[Array]:
    info = np.finfo(dtype)
    sign = rng.choice([-1, 1], count)
    yield np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    for width in (1, 4, 20, 0.75 * info.maxexp, 1.2 * info.maxexp):
        yield rng.uniform(-width, width, count)
    yield sign * 2 ** rng.uniform(-30, 36, count)
    yield sign * (1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count))
    yield sign * 2 ** rng.uniform(info.minexp - info.nmant, info.minexp + 2, count)
    multiples = np.floor(2 ** rng.uniform(0, 34, count // 3 + 1))
    yield _neighbours(multiples * np.arccos(np.longdouble(0)), dtype, 1)


def _binary_inputs(name: str, dtype: Float, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    info = np.finfo(dtype)
    for x, y in zip(_unary_inputs(dtype, count // 2, rng), _unary_inputs(dtype, count // 2, rng)):
        yield x, y
        if name == "power":
            # Exponents that spread the results over the whole range; negative bases get integers.
            spread = rng.uniform(info.minexp - info.nmant - 4, info.maxexp + 4, len(x)) / np.log2(abs(x).astype(dtype))
            yield x, np.where(x < 0, np.rint(spread), spread)
        else:
            yield x, x * rng.uniform(-2, 2, len(x))


def inputs(name: str, dtype: Float, count: int, seed: int = 0) -> list[Array]:
    """The arguments of a sweep: `count` points from each of ten distributions, special values and hard points."""
    rng = np.random.default_rng(seed)
    special = special_values(dtype)
    with np.errstate(all="ignore"):
        if name in BINARY:
            pairs = [
                *_binary_inputs(name, dtype, count, rng),
                tuple(np.array(list(itertools.product(special, special))).T),
            ]
            columns = [np.concatenate([part.astype(dtype) for part in column]) for column in zip(*pairs)]
        else:
            parts = [*_unary_inputs(dtype, count, rng), special, _hard_points(dtype)]
            columns = [np.concatenate([part.astype(dtype) for part in parts])]
        # C libraries disagree about signalling NaNs, so those that random bits made become quiet.
        return [np.where(np.isnan(column), column + column, column) for column in columns]


def worst_errors(name: str, dtype: Float, points: int) -> list[float]:
    """The worst error on each target."""
    kernels = [compile_function(name, dtype, target) for target in targets().values()]
    worst = [0.0] * len(kernels)
    batch = 200_000
    for seed in range(-(-points // batch)):
        args = inputs(name, dtype, batch // 10, seed)
        true = reference(name, *args)
        worst = [max(so_far, ulp_error(kernel(*args), true).max()) for so_far, kernel in zip(worst, kernels)]
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description="Worst error of each elementary function, in ULP.")
    parser.add_argument("names", nargs="*", default=sorted(ELEMENTARY), help="functions (default: all)")
    parser.add_argument("--points", type=int, default=4_000_000, help="arguments per function and dtype")
    options = parser.parse_args()
    dtypes: list[Float] = [np.float32, np.float64]
    if np.finfo(np.longdouble).nmant <= np.finfo(np.float64).nmant:
        print("float64 is left out: np.longdouble is no wider here.\n")
        dtypes.pop()
    columns = [f"{dtype.__name__}, {target}" for dtype in dtypes for target in targets()]
    print(f"| Function | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name in options.names:
        errors = [f"{error:.2f}" for dtype in dtypes for error in worst_errors(name, dtype, options.points)]
        print(f"| `{name}` | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    main()
