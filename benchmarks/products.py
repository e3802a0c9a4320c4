"""Times generated matrix products against onnxruntime's, which decides `Target.has_tuned_products` for a processor."""

import os
import statistics
import time
import timeit

import numpy as np
from timing import SETTLING_SECONDS

import tracer
from tracer.backends.kernels.llvm.jit import host_target

FORMS = {"a @ b": lambda a, b: a @ b, "a @ b.T": lambda a, b: a @ b.T, "a.T @ b": lambda a, b: a.T @ b}
# Rows, depth and columns.
CASES = [
    *(("a @ b", n, n, n) for n in (200, 512, 1000, 2000)),
    *(("a @ b", *sizes) for sizes in [(128, 768, 3072), (10000, 64, 64), (3136, 576, 64), (64, 576, 3136)]),
    *(("a @ b.T", *sizes) for sizes in [(1000, 1000, 1000), (128, 3072, 768), (2000, 40, 2000)]),
    *(("a.T @ b", *sizes) for sizes in [(1000, 1000, 1000), (64, 20000, 64)]),
    ("a @ b", 333, 777, 555),
]


def compiled(form, arguments, is_generated):
    # The description of the host is frozen, and made once.
    object.__setattr__(host_target(), "has_tuned_products", is_generated)
    function = tracer.function(FORMS[form], strict=True)
    function(*arguments)
    return lambda: function(*arguments)


def seconds(call):
    time.sleep(SETTLING_SECONDS)
    return statistics.median(timeit.repeat(call, number=1, repeat=9))


def main():
    os.environ["TRACER_CACHE_MB"] = "0"
    ratios, random = [], np.random.default_rng(0).random
    for dtype in (np.float32, np.float64):
        for form, m, k, n in CASES:
            arguments = (
                random((k, m) if "a.T" in form else (m, k), dtype),
                random((n, k) if "b.T" in form else (k, n), dtype),
            )
            # onnxruntime goes first: it is given threads only if the first compilation may need them.
            calls = [compiled(form, arguments, is_generated) for is_generated in (False, True)]
            theirs, ours = np.min([[*map(seconds, calls)] for _ in range(3)], axis=0)
            ratios.append(theirs / ours)
            print(f"{dtype.__name__} {form:8} {m:6} {k:6} {n:6} {theirs / ours:6.2f}x", flush=True)
    print(
        f"{host_target().cpu}: {statistics.geometric_mean(ratios):.2f}x, from {min(ratios):.2f}x to {max(ratios):.2f}x"
    )


if __name__ == "__main__":
    main()
