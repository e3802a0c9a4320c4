"""However an array lies in memory, kernels give NumPy's answers and touch nothing beside it."""

import dataclasses
import os
from unittest import mock

import numpy as np
import pytest
from comparing import assert_same
from guard_pages import empty, guarded, guarded_kernels
from platforms import BASELINE

import tracer
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.runtime import session

X = np.random.default_rng(0).integers(-9, 10, (131, 267)).astype(np.float32)


def unaligned(x, at_start, _):
    raw = empty((x.nbytes + 1,), np.uint8, at_start)
    array = (raw[1:] if at_start else raw[:-1]).view(x.dtype).reshape(x.shape)
    array[...] = x
    assert not array.flags.aligned
    return array


def mapped(mode):
    def lay_out(x, _, folder):
        x.tofile(path := folder / f"{len(os.listdir(folder))}.bin")
        return np.asarray(np.memmap(path, x.dtype, mode, shape=x.shape))

    return lay_out


LAYOUTS = {
    "C order": lambda x, at_start, _: guarded(x, at_start),
    "Fortran order": lambda x, at_start, _: guarded(x.T, at_start).T,
    "negative strides": lambda x, at_start, _: guarded(x, at_start)[::-1, ::-1],
    "every third": lambda x, at_start, _: guarded(np.repeat(x, 3, 1), at_start)[:, 2 * (not at_start) :: 3],
    "zero strides": lambda x, at_start, _: np.broadcast_to(guarded(x[:, :1], at_start), x.shape),
    "big-endian": lambda x, at_start, _: guarded(x.astype(">f4"), at_start),
    "unaligned": unaligned,
    "mapped": mapped("r+"),
    "mapped read-only": mapped("r"),
}


def read(x):
    passes = x * 2 + 1, x[::2, 1:] - x[::2, :-1], x.T + 1, x[:, 0::3] * x[:, 1::3] + x[:, 2::3], np.roll(x, 1, 1) * 2
    reductions = x.sum(0), x.max(1), x.argmin(0), x.cumsum(0), x[x > 7] + 0, x[-1, [0, -1, 5]] + 0
    return passes, reductions, x @ x.T, x @ x[-1], np.sort(x, 0) + 0


def write(x):
    x[1:] += x[:-1]
    for i in range(len(x)):
        x[i, -1 - i] = x[-1, i] * 2
    x[:, -1] = x.min(1)


def compare(function, lay_out):
    ours, theirs, compiled = lay_out(), lay_out(), tracer.function(function, strict=True)
    if function is write and not ours.flags.writeable:
        with pytest.raises(ValueError, match="read-only"):
            compiled(ours)
    else:
        assert_same(compiled(ours), function(theirs))
    assert_same(ours, theirs)


@pytest.mark.parametrize("at_start", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["end", "start"])
@pytest.mark.parametrize("function", [read, write])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, function, at_start, tmp_path):
    with guarded_kernels(at_start):
        compare(function, lambda: LAYOUTS[layout](X, at_start, tmp_path))


@pytest.mark.parametrize("function", [read, write])
def test_without_avx2_or_fma(function):
    with guarded_kernels(), mock.patch.object(session, "host_target", lambda: BASELINE):
        compare(function, lambda: guarded(X))


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_results_that_bypass_the_caches(dtype):
    small_cache = dataclasses.replace(host_target(), last_cache_bytes=1024)
    x = np.arange(1 << 19).astype(dtype)
    with guarded_kernels(), mock.patch.object(session, "host_target", lambda: small_cache):
        compiled = tracer.function(lambda x: x[1:] + x[:-1], strict=True)
        for count in (len(x), len(x) - 15, len(x) - 30, 40):
            assert_same(compiled(guarded(x[:count])), x[1:count] + x[: count - 1])


@pytest.mark.skipif(not os.environ.get("TRACER_TEST_HUGE"), reason="it takes 7 GB: set TRACER_TEST_HUGE=1")
@pytest.mark.parametrize("signature", [None, [tracer.Spec(("n",), np.int8)]], ids=["fixed", "symbolic"])
def test_more_elements_than_32_bits_count(signature):
    def run(x):
        doubled, rows = x * 2, x[: 2**31 + 2**12].reshape(-1, 2**12)
        for i in range(len(x) - 99, len(x)):
            doubled[i] = doubled[i - 1] + 1
        found = x.argmax(), np.flatnonzero(x), rows.max(0), rows.argmax(1)[-3:]
        return doubled[::-1][:120].copy(), x.sum(), (x == 0).sum(), x[[-1, 2**31 + 5]], found

    x = np.zeros(2**31 + 2**12 + 77, np.int8)
    x[[3, 2**31 + 5, -1]] = 1, 9, 2
    assert_same(tracer.function(run, strict=True, input_signature=signature)(x), run(x))


def number_or_array(x, number):
    return number if x[0] > 0 else x[x < 0]


def number_or_list(x, number):
    return number if x[0] > 0 else [value for value in x if value < 0]


def numbers_and_arrays(x, number):
    return [number if value > 0 else x[x < value] for value in x]


def number_until_an_array(x, number):
    for value in x:
        if value < 0:
            number = x[x <= value]
    return number


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("function", [number_or_array, number_or_list, numbers_and_arrays, number_until_an_array])
def test_a_number_is_not_taken_for_the_size_of_the_array_that_it_might_have_been(function, kernels):
    compiled = tracer.function(function, strict=True, options={"kernels": kernels})
    for shift, number in (1, 10**9), (1, -5), (-2, 10**9), (-9, 3):
        assert_same(compiled(np.arange(6.0) + shift, number), function(np.arange(6.0) + shift, number))
