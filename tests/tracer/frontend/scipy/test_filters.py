"""`scipy.fft`, `scipy.signal` and `scipy.ndimage`. The catalogue has their dtypes."""

import numpy as np
import pytest
import scipy.fft
from comparing import check
from scipy import ndimage, signal

import tracer

RANDOM = np.random.default_rng(0)
MODES = "reflect", "mirror", "nearest", "wrap", "constant"


def test_a_transform_and_another_back_end():
    class Zeros:
        __ua_domain__ = "numpy.scipy.fft"

        @staticmethod
        def __ua_function__(method, args, kwargs):
            return np.zeros(5)

    x = np.linspace(0.5, 4.0, 8)
    compiled = check(lambda x: np.abs(scipy.fft.rfft(x - x.mean())) + 1, (x,), (x[1:],), rtol=1e-14)
    with scipy.fft.set_backend(Zeros), pytest.raises(tracer.TraceError, match="another back end"):
        compiled(x)


def test_a_length_with_a_large_prime_factor_and_its_gradient():
    def power(x):
        return abs(scipy.fft.fft(x, norm="ortho")) ** 2

    x = RANDOM.random((8, 697))
    check(lambda x: (power(x), scipy.fft.irfft2(x, (8, 697))), (x,), rtol=1e-10, atol=1e-13)
    np.testing.assert_allclose(tracer.grad(lambda x: power(x).sum())(x), 2 * x, atol=1e-13)


@pytest.mark.slow
def test_recursive_filters_carry_their_state_from_block_to_block():
    (b, a), sos = signal.butter(4, 0.2), signal.butter(4, 0.2, output="sos")

    def blocks(x):
        first, second, out = np.zeros((2, 4)), np.zeros((2, 2, 2)), np.empty_like(x)
        for k in range(len(x)):
            y, first = signal.lfilter(b, a, x[k], zi=first)
            out[k], second = signal.sosfilt(sos, y, zi=second)
        return out, first, second

    check(blocks, (RANDOM.random((40, 2, 50)),), (RANDOM.random((3, 2, 1)),), rtol=1e-11, atol=1e-13)


@pytest.mark.slow
def test_filters_along_the_first_axis_with_other_lengths():
    calls = [(RANDOM.random(3), RANDOM.random((n, 9))) for n in (1, 30, 41)]
    check(lambda b, x: (signal.lfilter(b, [2, 1], x, 0), signal.lfilter(b, 2, x, 0)), *calls, rtol=1e-12, atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_image_filters_truncate_to_the_same_integers(mode):
    def filtered(x, weights):
        edge = {"mode": mode, "cval": 3.5}
        windows = ndimage.uniform_filter1d, ndimage.minimum_filter1d, ndimage.maximum_filter1d
        lines = [ndimage.correlate1d(x, weights, axis, origin=axis, **edge) for axis in (0, 1)]
        planes = [f(x, weights[:4].reshape(2, 2), **edge) for f in (ndimage.correlate, ndimage.convolve)]
        return lines, planes, [f(x, 7, 0, origin=-2, **edge) for f in windows]

    bell = np.exp(-(np.arange(-4.0, 5) ** 2) / 3)
    weights = bell / bell.sum(), bell * np.arange(-4, 5), RANDOM.random(9)
    image = RANDOM.integers(250, 253, (3, 20)).astype("u1")
    check(filtered, *((image, each) for each in weights), (RANDOM.random((1, 5)), weights[0]))


def test_a_filter_writes_into_its_own_input():
    def smooth(x):
        out = np.zeros(x.shape, "f4")
        ndimage.correlate1d(x, [1, 2, 1], 0, out)
        return ndimage.correlate1d(out, [-1, 0, 1], 1, out) is out, out, ndimage.maximum_filter1d(x, 3, output=x)

    check(smooth, (RANDOM.random((5, 6)),))


def test_a_nan_shows_only_under_a_weight():
    x = np.where(np.eye(5), np.nan, 1)
    check(lambda x: (ndimage.correlate(x, np.eye(3)), ndimage.uniform_filter1d(x, 2)), (x,))


def test_weights_that_are_symmetric_or_zero_have_their_gradient():
    x = np.arange(6.0) ** 2
    for function in (ndimage.correlate1d, ndimage.correlate):
        found = tracer.grad(lambda weights: function(x, weights)[2])(np.array([1.0, 0.0, 1.0]))
        np.testing.assert_array_equal(found, x[1:4])
