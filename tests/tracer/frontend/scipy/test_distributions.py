import itertools

import numpy as np
import pytest
import scipy.stats
from comparing import assert_same, check
from scipy.stats import binom, gamma, norm

import tracer
from tracer.frontend.scipy.distribution_formulas import FAMILIES

POINTS = np.array([-np.inf, -30, -1, -0.0, 1e-9, 0.01, 0.3, 0.5, 0.9, 1, 2, 2.5, 7, 40, np.inf, np.nan])
SHAPES = [-1, 0, 0.4, 1, 2.5, 7, np.nan]
PLACES = np.array([(0, 1), (1, 0.5), (0, 0), (0, -1), (np.nan, 1), (0, np.nan), (np.inf, 1), (0, np.inf)])
X = np.linspace(0.5, 4.0, 8)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "norm" else pytest.mark.slow) for n in FAMILIES])
def test_every_method_with_good_and_bad_arguments(name):
    family, dist = FAMILIES[name], getattr(scipy.stats, name)
    names = ["pmf", "logpmf"] if family.is_discrete else ["pdf", "logpdf"]
    methods = [getattr(dist, method) for method in (*names, "cdf", "logcdf", "sf", "logsf", "ppf", "isf")]
    shapes = np.array([*itertools.product(SHAPES, repeat=len(family.shapes))]).T[..., None, None]
    places = PLACES.T[: 2 - family.is_discrete, :, None]
    check(lambda *args: [method(*args) for method in methods], (POINTS, *shapes, *places), rtol=1e-12, atol=1e-300)


@pytest.mark.slow
def test_scalars_lists_keywords_and_dtypes():
    def mixed(x, a):
        return gamma.cdf(x, a=a, scale=2), norm.sf(x[0], [1, 2]), binom.pmf(2, 5, p=1 / a), norm.ppf(x / 10, loc=a)

    check(mixed, (X, 1.5), (np.arange(4), 2), (X[:0:-1], np.float64(3)), rtol=1e-13)
    check(mixed, (X.astype("f4"), np.float32(1.5)), rtol=1e-6)


def test_an_option_price_and_a_constant_quantile_export(tmp_path):
    def price(spot, strike, spread):
        d = np.log(spot / strike) / spread + spread / 2
        return spot * norm.cdf(d) - strike * norm.cdf(d - spread) + spot.std() * norm.isf(0.025)

    check(price, (X, X[::-1], 0.2), rtol=1e-13).export(tmp_path / "price.onnx", X, X, 0.2)


@pytest.mark.slow
def test_a_distribution_frozen_in_a_loop_or_returned():
    def likelihood(x, scale):
        total, prior = 0.0, gamma(2, scale=scale)
        for k in range(len(x)):
            step = norm(x[k], scale)
            total += step.logpdf(1.0) + prior.cdf(x[k])
        return total

    check(likelihood, (np.linspace(0, 3, 100), 2.0), (X, 0.5), rtol=1e-13)
    made, is_frozen = tracer.function(lambda x: (d := norm(x + 1), isinstance(d, type(FROZEN))), strict=True)(X)
    assert_same((made.mean(), is_frozen), (X + 1, True))


FROZEN = norm()


def test_changes_to_a_frozen_distribution_are_seen():
    frozen = gamma(shape := np.array(2.0), scale=3.0)
    compiled = tracer.function(lambda x: frozen.cdf(x), strict=True)
    for change in (int, lambda: shape.fill(4), lambda: frozen.kwds.update(scale=0.5, loc=1)):
        change()
        assert_same(compiled(X), frozen.cdf(X), 1e-14)
    frozen = norm(1)
    assert_same(compiled(X), frozen.cdf(X), 1e-14)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("change", [{"a": 1.0}, {"badvalue": 7.0}, {"cdf": np.negative}])
def test_a_changed_distribution_is_left_to_scipy(change):
    dist = type(norm)(name="norm")
    compiled = tracer.function(lambda x: dist.cdf(x), strict=False)
    compiled(x := np.array([np.nan, 0.5, 2]))
    vars(dist).update(change)
    assert_same(compiled(x), dist.cdf(x))


def test_an_error_in_scipys_loop_is_raised():
    check(lambda n: binom.pmf(0, n, 1e-200), (3.0,), (1e300,), raises=OverflowError)


def test_the_gradient_of_a_likelihood():
    slope = tracer.grad(lambda a: gamma.logpdf(X, a).sum() + norm.logpdf(X, a, 2).sum())(2.0)
    assert slope == pytest.approx((np.log(X) - scipy.special.psi(2) + (X - 2) / 4).sum())
