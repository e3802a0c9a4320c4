"""Generated FFTs against NumPy's in extended precision, between guard pages."""

from unittest import mock

import numpy as np
import pytest
from guard_pages import guarded, guarded_kernels
from platforms import BASELINE

import tracer
from tracer.backends.runtime import session

# A shape and an axis: each radix, each number of lanes, vectors that overlap, blocks for the cache, and threads.
CASES = [
    *(((3, size), 1) for size in (16, 24, 32, 100, 128, 616, 1040)),
    *(((size, columns), 0) for size, columns in [(16, 2), (18, 3), (26, 7), (64, 17), (2048, 8)]),
    ((2, 20, 3, 3), 1),
    ((1, 1 << 15, 1), 1),
    ((600, 256), 1),
    ((128, 1030), 0),
]


def transforms(x, z, axis, norm=None):
    size = x.shape[axis]
    whole = np.fft.fft(z, None, axis, norm), np.fft.ifft(z, None, axis, norm), np.fft.fft(x, None, axis, norm)
    return *whole, np.fft.rfft(x, None, axis, norm), *(np.fft.irfft(y, size, axis, norm) for y in (z, x))


def signals(shape, dtype):
    x, y = np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype)
    return guarded(x), guarded(y + 1j * x[::-1])


def check(compiled, x, z, *rest):
    assert "Python" not in compiled.explain(x, z, *rest).split("Guards")[0].replace("Python needs", "")
    exact = transforms(x.astype(np.longdouble), z.astype(np.clongdouble), *rest)
    for got, numpys, truth in zip(compiled(x, z, *rest), transforms(x, z, *rest), exact, strict=True):
        assert (got.dtype, got.shape) == (numpys.dtype, numpys.shape)
        assert np.linalg.norm(got - truth) <= 2 * np.finfo(x.dtype).eps * np.linalg.norm(truth)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("shape", "axis"), CASES, ids=str)
def test_accuracy(shape, axis, dtype):
    with guarded_kernels():
        check(tracer.function(transforms, strict=True), *signals(shape, dtype), axis)


@pytest.mark.parametrize("norm", ["ortho", "forward"])
def test_norms(norm):
    with guarded_kernels(at_start=True):
        check(tracer.function(transforms, strict=True), *signals((2, 128), "float32"), 1, norm)


@pytest.mark.parametrize("axis", [0, 1])
def test_without_avx2_or_fma(axis):
    with guarded_kernels(), mock.patch.object(session, "host_target", lambda: BASELINE):
        check(tracer.function(transforms, strict=True), *signals((40, 96), "float32"), axis)


def test_any_number_of_lines():
    specs = [tracer.Spec(("n", 48), dtype) for dtype in (float, complex)]
    compiled = tracer.function(lambda x, z: transforms(x, z, 1), strict=True, input_signature=specs)
    for count in 5, 0, 1, 900:
        x, z = signals((count, 48), float)
        for got, wanted in zip(compiled(x, z), transforms(x, z, 1), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-13, strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_infinities_and_nans_spread_as_in_numpy(axis):
    compiled = tracer.function(transforms, strict=True)
    for special in np.inf, np.nan:
        x, z = signals((32, 64), float)
        x[5, 3], z.imag[7, 2] = special, special
        with np.errstate(invalid="ignore"):
            for got, wanted in zip(compiled(x, z, axis), transforms(x, z, axis), strict=True):
                np.testing.assert_array_equal(got.view(float), np.ascontiguousarray(wanted).view(float))


def test_sums_that_overflow_on_the_way():
    compiled, wave = tracer.function(transforms, strict=True), np.cos(np.arange(4096) * 2 * np.pi * 5 / 4096)
    for x in np.full(4096, 1e35, "f4"), (wave * 1e36).astype("f4"), np.eye(1, 4096, dtype="f4")[0] * np.float32(2e38):
        with np.errstate(all="ignore"):
            for got, wanted in zip(compiled(x, x + 0j, 0, "forward"), transforms(x, x + 0j, 0, "forward"), strict=True):
                np.testing.assert_array_equal(np.isfinite(got), np.isfinite(wanted))


def test_the_phase_of_a_negative_mean_is_numpys():
    def phases(x):
        return np.angle(np.hstack([np.fft.rfft(x)[:, [0, -1]], np.fft.fft(x)[:, :1]]))

    x = np.random.default_rng(0).standard_normal((50, 96))
    np.testing.assert_array_equal(tracer.function(phases, strict=True)(x), phases(x))


@pytest.mark.parametrize("size", [2, 8, 15, 34, 2 * 17 * 16])
def test_other_lengths_are_numpys(size):
    compiled, (x, z) = tracer.function(transforms, strict=True), signals((2, size), float)
    assert "generated code" not in compiled.explain(x, z, 1)
    for got, wanted in zip(compiled(x, z, 1), transforms(x, z, 1), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("shape", "axis", "norm"), [((3, 2 * 211), 1, "ortho"), pytest.param((1009, 2), 0, None, marks=pytest.mark.slow)]
)
def test_lengths_with_a_large_prime_factor(shape, axis, norm):
    compiled, (x, z) = tracer.function(transforms, strict=True), signals(shape, float)
    assert "fft, by generated code" in compiled.explain(x, z, axis, norm)
    for got, wanted in zip(compiled(x, z, axis, norm), transforms(x, z, axis, norm), strict=True):
        assert got.shape == wanted.shape
        assert np.linalg.norm(got - wanted) <= 8 * np.finfo(float).eps * np.linalg.norm(wanted)
    assert not compiled(x, z, axis, norm)[3].take(0, axis).imag.any()
    x[1, 1] = z[1, 1] = np.inf
    with np.errstate(invalid="ignore"):
        for got, wanted in zip(compiled(x, z, axis, norm), transforms(x, z, axis, norm), strict=True):
            np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted))
