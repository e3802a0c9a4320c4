"""What kernels store, and that the ways of splitting, sharing and threading the work keep the answers."""

import math
import tracemalloc

import numpy as np
import pytest
import workloads
from comparing import check

import tracer
from tracer.backends.kernels.schedule.program import Allocate, Kernel, flattened

RNG = np.random.default_rng(0)


def allocated(function, *args):
    """The number of elements of each buffer that a call's kernels allocate, results included."""
    compiled = tracer.function(function, strict=True)
    compiled(*args)
    kernels = [step for step in compiled._last.compiled.executable.program.steps if isinstance(step, Kernel)]
    return [math.prod(s.buffer.shape) for kernel in kernels for s in flattened(kernel.block) if isinstance(s, Allocate)]


@pytest.mark.parametrize("name", ["gelu", "option_prices", "softmax", "layer_norm", "distances", "gravity", "life"])
def test_nothing_large_is_stored_but_the_results(name):
    function, make = workloads.ARRAY[name]
    results = function(*make())
    result_size = sum(result.size for result in (results if isinstance(results, tuple) else [results]))
    # The points that these two read over and over are copied into the order of the vector lanes.
    packed = make()[0].size if name in ("distances", "gravity") else 0
    assert sum(n for n in allocated(function, *make()) if n > 1) <= result_size + packed


def test_writes_to_an_argument_need_no_second_array():
    def run(cache, row, weights):
        cache[3] = row
        weights -= 0.1 * weights * row

    assert max(allocated(run, np.ones((100, 1000)), np.ones(1000), np.ones((100, 1000))), default=0) <= 1000


def test_inputs_and_outputs_are_not_copied():
    compiled, x = tracer.function(lambda a, b: a * 2 + b, strict=True), np.ones((1000, 1000))
    for args in [(x, x + 1), (x.T, x[::-1]), (x[:, ::2], x[:, :500])]:
        compiled(*args)
        tracemalloc.start()
        result = compiled(*args)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < result.nbytes * 1.01


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(70_001,), (5000, 37), (37, 5000), (3, 50_001), (50_001, 3), (40, 50, 61)])
def test_float_reductions_over_every_axis(shape):
    def run(x):
        axes = [*range(x.ndim), None]
        soft = [np.exp(x - x.max(axis, keepdims=True)) for axis in axes]
        means = [(e / e.sum(axis, keepdims=True), x.var(axis), x.argmax(axis)) for e, axis in zip(soft, axes)]
        return means, x.T.sum(0), x.T @ x if x.shape[-1] < 100 and x.ndim < 3 else None

    larger = tuple(size + 9 for size in shape)
    check(run, (RNG.random(shape),), (RNG.random(larger),), rtol=1e-11)


def test_indices_made_from_arange():
    def run(x, out):
        i, j = np.arange(300)[:, None], np.arange(200)
        np.add.at(out, i + j, x[i + 2 * j])
        return x[i - j], x[(i * j) % 700], x[np.arange(len(x))[::-1]], x[x > 500]

    check(run, *((np.arange(n), np.zeros(n, int)) for n in (700, 900, 1000)))


def test_reductions_under_a_mask_need_no_positions():
    def run(x):
        chosen = x > 0.5
        return x[chosen].mean(), (x[chosen] ** 2 + 1).max(), np.log(x[chosen]).sum(), (x[chosen] < 0.6).all()

    x = RNG.random((300, 200))
    x[0, :3] = np.nan, -1, 0
    check(run, (x,), (x[:, :50].copy(),), (x * 0,), rtol=1e-13, raises=ValueError)
    assert max(allocated(run, x)) < 1000


@pytest.mark.slow
def test_a_long_chain_compiles_without_recursion():
    def run(x):
        for step in [*range(1500)]:
            x = x * 1.0001 + step
        return x

    check(run, (RNG.random(100),))


def test_unrolled_stencils_do_not_multiply_their_work():
    def run(u):
        for _ in [*range(25)]:
            u = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        return u

    check(run, (RNG.random((90, 90)),))


def test_an_allocation_that_cannot_be_met_raises_numpys_error():
    @tracer.function(strict=True)
    def run(x):
        return (np.arange(int(x[0])) * x[1]).cumsum()[-1]

    for size, numpys_error in ((2.0**45, MemoryError), (2.0**61, ValueError)):
        with pytest.raises(numpys_error):
            run(np.array([size, 1]))
    assert run(np.array([4.0, 1])) == 6
