import math
import os
import subprocess
import sys

import catalogue
import mpmath
import numpy as np
import onnxruntime
import pytest
import scipy.special
from scipy.special import erf

import tracer

POINTS = int(os.environ.get("TRACER_TEST_POINTS", 60))
# The true function, and the ranges to try for each argument. A range of strings is one of powers of two.
TRUTHS = {
    "erf": (mpmath.erf, [(-1.5, 1.5), (-7, 7), ("least", "0")]),
    "erfc": (mpmath.erfc, [(-6, 2), (0, 11), (10, 28), ("-60", "0")]),
    "ndtr": (mpmath.ncdf, [(-3, 9), (-15, 0), (-39, -14), ("-60", "0")]),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), [(-4, 4), (-104, 40), (-746, 0)]),
    "log_expit": (lambda x: -mpmath.log1p(mpmath.exp(-x)), [(-4, 4), (-40, 104), (0, 746)]),
    "logit": (lambda x: mpmath.log(x / (1 - x)), [(0, 1), (0.499, 0.501), (0.9999, 0.99999), ("least", "-1")]),
    "gamma": (mpmath.gamma, [(-4, 4), (-36, 35), (35, 171.6), (-185, -36), ("-120", "0")]),
    "gammaln": (
        lambda x: mpmath.log(abs(mpmath.gamma(x))),
        [(-2, 4), (0.99, 1.01), (1.99, 2.01), (2, 300), (-900, -19), ("least", "100")],
    ),
    "entr": (lambda x: -x * mpmath.log(x), [(0, 3), ("least", "100")]),
    "xlogy": (lambda x, y: x * mpmath.log(y), [(0, 3), ("least", "100")]),
    "xlog1py": (lambda x, y: x * mpmath.log1p(y), [(-1, 3), ("least", "100")]),
    "rel_entr": (lambda x, y: x * mpmath.log(x / y), [(0, 3), (1, 1.001), ("least", "100")]),
}
EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 5, 1e30, -1e30, 250.5, -250.5, -251.5, np.inf, -np.inf, np.nan]


def drawn(ranges, dtype, seed):
    rng, least = np.random.default_rng(seed), np.log2(np.finfo(dtype).smallest_subnormal)
    parts = [
        2 ** rng.uniform(least if low == "least" else int(low), int(high), POINTS)
        if isinstance(low, str)
        else rng.uniform(low, high, POINTS)
        for low, high in ranges
    ]
    return np.concatenate(parts).astype(dtype)


def ulps(got, truth, *args):
    """The error of each element whose true value is finite in its dtype."""
    errors = []
    with mpmath.workprec(120), np.errstate(all="ignore"):
        for value, *point in zip(got, *args):
            try:
                true = truth(*(mpmath.mpf(float(x)) for x in point))
            except ValueError:
                continue
            if np.isfinite(rounded := got.dtype.type(float(true))):
                errors.append(float(abs(true - float(value)) / float(np.spacing(abs(rounded)))))
    return np.array(errors)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", TRUTHS)
def test_within_four_ulps_and_with_scipys_special_values(name, dtype):
    (truth, ranges), ufunc = TRUTHS[name], getattr(scipy.special, name)
    edges = [grid.ravel().astype(dtype) for grid in np.meshgrid(*[EDGES] * ufunc.nin)]
    args = [drawn(ranges, dtype, seed) for seed in range(ufunc.nin)]
    compiled = tracer.function(lambda *xs: ufunc(*xs), strict=True)
    at_edges, got = np.split(compiled(*map(np.concatenate, zip(edges, args))), [edges[0].size])
    assert got.dtype == dtype
    assert ulps(got, truth, *args).max() <= 4
    want = ufunc(*edges)
    np.testing.assert_allclose(at_edges, want, rtol=16 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
    exact = (want == np.rint(want)) & (abs(want) < 100)
    np.testing.assert_array_equal(at_edges[exact], want[exact])
    np.testing.assert_array_equal(np.signbit(at_edges[exact]), np.signbit(want[exact]))


def test_gammaln_among_its_negative_zeros_is_as_good_as_scipys():
    x, truth = drawn([(-19, -2), (-4, -2)], float, 0), TRUTHS["gammaln"][0]
    ours = tracer.function(lambda x: scipy.special.gammaln(x), strict=True)(x)
    assert ulps(ours, truth, x).mean() <= ulps(scipy.special.gammaln(x), truth, x).mean()


def test_gamma_of_whole_numbers_is_the_factorial():
    got = tracer.function(lambda n: scipy.special.gamma(n), strict=True)(np.arange(1, 172))
    assert got.tolist() == [float(math.factorial(n)) for n in range(171)]


def test_dtypes_and_options_are_scipys(agree, sample):
    lines = """
        ~scipy.special.erf(x), scipy.special.expit(x), scipy.special.xlogy(2, x)
        ~scipy.special.log1p(x), scipy.special.expm1(x), scipy.special.rel_entr(x, 0.5)
        ~y = np.ones(np.shape(x)); scipy.special.erf(x, out=y, where=x > 0), y
    """
    arguments = [sample(3, np.float16), sample((0, 2), np.int8), sample((), np.float32), sample(2, bool)]
    with catalogue.interpreted():
        agree(lines, *({"x": x} for x in arguments))


def test_softmax_and_logsumexp(agree, sample):
    calls = """softmax(x)  softmax(x,-1)  log_softmax(x,axis=0)  logsumexp(x)  logsumexp(x,-1,keepdims=True)
        logsumexp(x,0,return_sign=True)  logsumexp(x,-1,w)  logsumexp(x,-1,b=w,return_sign=True)"""
    lines = [f"~~scipy.special.{call}" for call in calls.split()]
    inf = np.inf
    odd = np.array([[-inf, -inf, -inf], [inf, 1, inf], [np.nan, 0, inf], [900, 900, -inf], [2, 2, 1], [0, -50, -60]])
    arguments = [odd, sample((6, 3)), sample((2, 3), np.float32), sample(3, int), np.zeros((0, 3)), np.array(2.0)]
    calls = [{"x": x, "w": np.array([1, -1, 0.5], np.float32)} for x in arguments]
    with catalogue.interpreted():
        agree(lines, *calls)


def test_logsumexp_keeps_small_terms():
    got = tracer.function(lambda x: scipy.special.logsumexp(x), strict=True)(np.array([0.0, -50.0]))
    assert got == pytest.approx(math.exp(-50), rel=1e-15, abs=0)


def test_math_functions_and_their_errors(agree):
    lines = "~math.erf(x), math.erfc(x)  |  ~math.gamma(x)  |  ~math.lgamma(x)"
    with catalogue.interpreted():
        agree(lines, *({"x": np.float64(x)} for x in (0.25, 0, -3, 200, 1e308, np.inf, -np.inf, np.nan)))


def test_they_export_with_a_free_size():
    def function(x):
        return x * (1 + erf(x)) + scipy.special.ndtr(x), scipy.special.gammaln(x), scipy.special.logsumexp(x)

    model = tracer.function(function, strict=True).get_concrete_function(tracer.Spec(("n",), float)).to_onnx()
    x = np.linspace(-1.9, 9, 23)
    for got, want in zip(onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x}), function(x)):
        np.testing.assert_allclose(got, want, rtol=1e-13)


def test_complex_arguments_run_in_scipy():
    z = np.array([1 + 2j])
    with pytest.warns(tracer.FallbackWarning, match="erf has no compiled form for complex numbers"):
        assert tracer.function(lambda z: erf(z))(z) == erf(z)


def test_scipy_is_not_imported():
    subprocess.run(
        [sys.executable, "-c", "import sys, tracer.frontend.attempt; assert 'scipy' not in sys.modules"],
        check=True,
    )
