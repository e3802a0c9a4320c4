"""The special functions for which kernels call SciPy's own loops."""

import numpy as np
import pytest
import scipy.special as sc
from comparing import check

import tracer

X = np.linspace(0.05, 0.95, 7)


def several(x, n):
    return sc.ndtri(x), sc.digamma(x[0]), sc.betainc(n, x[:, None], x), sc.eval_legendre(n, x), sc.fresnel(x[::2])


@pytest.mark.parametrize("kernels", [True, False])
def test_results_have_scipys_bits(kernels):
    check(several, (X, 3), (X.astype("f4"), 2), (np.array([np.nan, -1, 0, 1, np.inf]), 4), kernels=kernels)


def test_threads_share_a_long_array_and_an_empty_one_is_skipped():
    x = np.random.default_rng(0).random(200_001)
    check(lambda x: sc.erfinv(x[x > 0.1]) * 2 + sc.j0(x[0]), (x,), (x / 100,))


def test_a_loop_does_not_enter_python():
    def evidence(wins, losses):
        total = 0.0
        for k in range(len(wins)):
            total += sc.betaln(wins[k] + 1, losses[k] + 1)
        return total

    arguments = np.arange(1000.0), np.zeros(1000)
    counts = check(evidence, arguments).get_concrete_function(*arguments).optimized.op_counts()
    assert "special" in counts and "callback" not in counts


def test_arguments_that_a_mask_or_a_branch_excludes_are_not_evaluated():
    def guarded(n, x):
        out = np.zeros(len(n))
        out[n < 10] = sc.eval_legendre(n[n < 10], x)
        for step in range(len(n)):
            if n[0] < 10:
                out[step] += sc.eval_legendre(n[0], x)
        return out

    check(guarded, (np.resize([2**30, 3], 4000), 0.5))


def test_an_output_array_is_written():
    check(lambda x: sc.i0(x, out=x, where=x > 0.5), (X,))


def test_a_float_for_a_count_is_refused_since_scipy_may_warn():
    with pytest.raises(tracer.TraceError, match="these dtypes"):
        tracer.function(lambda x: sc.kn(x, x), strict=True)(X)


def test_a_file_takes_only_constant_calls(tmp_path):
    tracer.function(lambda x: x * sc.ndtri(np.full(7, 0.9))).export(tmp_path / "constant.onnx", X)
    with pytest.raises(tracer.TraceError, match="ndtri has no form in standard ONNX"):
        tracer.function(lambda x: sc.ndtri(x)).export(tmp_path / "varying.onnx", X)


def of_one(x):
    return [f(x) for f in (sc.ndtri, sc.log_ndtr, sc.erfinv, sc.erfcinv, sc.psi, sc.i0, sc.j0, sc.y0, sc.k0)]


def of_more(x):
    both = [f(x, 2 * x) for f in (sc.betaln, sc.beta, sc.poch)]
    return [
        *both,
        sc.betainc(2.0, 3.5, x),
        *(f(1.5, x) for f in (sc.gammainc, sc.gammaincc, sc.jv, sc.iv, sc.kv, sc.zeta)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("terms", [of_one, of_more])
def test_gradients(terms):
    def total(x):
        return sum(weight * term for weight, term in enumerate(terms(x), 1))

    slope = (total(X + 1e-6) - total(X - 1e-6)) / 2e-6
    np.testing.assert_allclose(tracer.grad(lambda x: total(x).sum())(X), slope, rtol=1e-6)


def test_an_argument_without_a_derivative_says_so():
    with pytest.raises(tracer.TraceError, match="gammainc has no gradient for its argument 1"):
        tracer.grad(lambda x: sc.gammainc(x, 1.0).sum())(X)


def test_vmap():
    np.testing.assert_array_equal(tracer.vmap(lambda a: sc.gammainc(a, X))(X), sc.gammainc(X[:, None], X))
