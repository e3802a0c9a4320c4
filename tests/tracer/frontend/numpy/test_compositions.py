"""What the catalogue's fixed arguments cannot show: free sizes, and objects from outside the function."""

import math

import mpmath
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tracer


@pytest.mark.parametrize("agree_at_any_size", ["free"], indirect=True)
def test_at_any_size(agree_at_any_size):
    agree_at_any_size("""
        np.block([[m, v[:, None]], [1, 2, 3, 4]]), np.resize(v, (2, 5)), np.cumulative_sum(v, include_initial=True)
        np.packbits(v > 0), np.gcd(i, 6), np.polyder(v), np.polyint(v), np.polyadd(v, [1, 2, 3]), np.vander(v, 3)
        ~~ np.hanning(len(v)), np.unwrap(3 * v), np.matvec(m.T, v), np.ediff1d(v, 0.5)
        np.trim_zeros(v * (w > 0)), np.choose(i % 2, [v, w]), np.histogram2d(v, w, 2, [[-1, 1], [-2, 2]])
        np.apply_along_axis(lambda row: row[:2] * row[2], 1, m)
        np.vectorize(lambda a, b: a if a > b else b / 2, otypes=[float])(v, w)
        np.piecewise(v, [v < 0], [lambda a: a - a.max(), 2])
    """)


def test_power_series(agree, sample, interpreted):
    calls = """polyval(x,c) polyval(2.5,c[0]) polyval(x[0],c,tensor=False) polyval2d(x,x,c) polygrid2d(x[0],x[1],c)
        polyval3d(x,x,x,c[None]) polygrid3d(x[0],1.5,x[1],c[None]) polyvalfromroots(x,c[0]) polyvander(x,3)"""
    lines = [f"~~ np.polynomial.polynomial.{call}" for call in calls.split()]
    agree(lines, *({"x": sample((2, 3), dtype), "c": sample((2, 3), dtype, 1)} for dtype in (np.float32, int)))


def test_i0_is_within_four_ulps():
    x = np.concatenate([np.linspace(0, 12, 97), np.geomspace(12, 709, 40)])
    true = np.array([float(mpmath.besseli(0, point)) for point in x])
    assert (abs(tracer.function(lambda x: np.i0(x), strict=True)(x) - true) <= 3 * np.spacing(true)).all()


@np.vectorize
def ramp(x, slope=2):
    return 0 if x < 0 else slope * math.sqrt(x)


def test_the_first_element_decides_the_dtype_of_a_vectorized_function():
    compiled = tracer.function(lambda x: ramp(x, slope=3), strict=True)
    for x in np.array([-1, 0.5, 2]), np.array([0.5, -1, 2]):
        np.testing.assert_array_equal(compiled(x), ramp(x, slope=3), strict=True)
    assert compiled.trace_count == 1


def test_a_function_along_an_axis_is_a_loop_and_may_write(agree, sample):
    agree("np.apply_along_axis(lambda row: np.negative(row, out=row)[0], 0, m)", {"m": sample((3, 5))})
    compiled = tracer.function(lambda m: np.apply_along_axis(np.cumsum, 1, m), strict=True)
    assert compiled.get_concrete_function(np.ones((500, 2))).traced.op_counts()["for"] == 1


def test_emath_is_complex_only_in_the_calls_that_need_it(agree):
    agree("~ np.emath.sqrt(x) + 1", {"x": np.array([4.0, 2])}, {"x": np.array([-4.0, 2])})


def test_windows_by_strides(agree, sample):
    line = "np.lib.stride_tricks.as_strided(m, (len(m) - 1, 2, 3), (m.strides[0], *m.strides)).sum(1)"
    agree(line, *({"m": sample((n, 3))} for n in (4, 5, 7)), {"m": sample((3, 6)).T})


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda x: as_strided(x[:2], (4,), (8,)) + 0, "or beyond them"),
        (lambda x: as_strided(x, (2, 2), (8, 8)).fill(7), "written to after as_strided made it"),
    ],
)
def test_strides_beyond_the_array_and_writes_are_left_to_numpy(use, reason):
    ours, theirs = np.arange(4.0), np.arange(4.0)
    with pytest.warns(tracer.FallbackWarning, match=reason):
        np.testing.assert_array_equal(tracer.function(use)(ours), use(theirs))
    np.testing.assert_array_equal(ours, theirs)
