"""Only functions that are known to be pure run while tracing. The rest send the call to Python."""

import functools
import math
import random
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
import scipy.stats
from comparing import assert_same

import tracer
from tracer.frontend.core import pure_functions

X = np.linspace(-1.0, 2.0, 5)
MATRIX = np.eye(5) * 3 + 1
strict = functools.partial(tracer.function, strict=True)


def falls_back(words):
    return pytest.warns(tracer.FallbackWarning, match=words)


def labelled(x):
    labels = np.zeros(x.shape, np.int32)
    scipy.ndimage.label(np.abs(x) > 0.7, output=labels)
    return labels


def filtered_by_position(x):
    scipy.ndimage.median_filter(x * 2, 3, None, x)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: scipy.linalg.solve(MATRIX, x, overwrite_b=True), "may write to its argument"),
        (labelled, "may write to its argument"),
        (filtered_by_position, "may write to its argument"),
        (lambda x: scipy.special.itstruve0(x, x), "may write to its argument"),
        (lambda x: scipy.linalg.blas.daxpy(X, x), "daxpy|fortran"),
        (lambda x: scipy.optimize.isotonic_regression(np.sin(x)), "may have effects"),
        (lambda x: x.byteswap(True), "cannot run in Python"),
    ],
)
def test_a_call_that_writes_or_is_unknown_runs_once_and_for_real(function, words):
    ours, theirs = X.copy(), X.copy()
    with falls_back(words):
        assert_same((tracer.function(function)(ours), ours), (function(theirs), theirs))


def test_every_name_in_the_table_exists():
    for module, names in (pure_functions._ONLY | pure_functions._VALUES).items():
        found = pytest.importorskip(module)
        assert [name for name in names.split() if not pure_functions.is_pure(getattr(found, name))] == []


def test_a_solve_sees_what_was_written_to_a_sparse_matrix():
    matrix = scipy.sparse.eye(5, format="csr")

    @tracer.function
    def solve(target, stiffness):
        target[:] = stiffness
        return scipy.sparse.linalg.spsolve(matrix, X) * 1

    with falls_back("runs in Python"):
        assert_same(solve(np.ones(5), 2.0), X)
    solve._warned.clear()
    with falls_back("holds an array that the function writes to"):
        assert_same(solve(matrix.data, 4.0), X / 4)


def test_a_sampler_that_is_made_inside_gives_new_numbers():
    compiled = tracer.function(lambda x: x + scipy.stats.qmc.LatinHypercube(1).random(5)[:, 0])
    with falls_back("LatinHypercube"):
        assert not np.array_equal(compiled(X), compiled(X))


def test_constants_are_folded_and_their_arrays_are_the_calls_own():
    def run(x):
        matrix = scipy.sparse.eye(5).toarray()
        if x.sum() > 0:
            matrix[0, 0] = 100.0
        return x @ matrix * scipy.signal.butter(2, 0.3)[0][0] + np.poly1d([1.0, 2.0])(x)

    compiled = strict(run)
    for x in (X, -X, X):
        assert_same(compiled(x), run(x))


def test_an_exception_on_sample_values_does_not_steer_the_code():
    def run(x):
        matrix = np.zeros((5, 5))
        for i in range(5):
            matrix[i, i] = x[i] + 5
        try:
            return scipy.linalg.solve_toeplitz(matrix.diagonal(), x)
        except np.linalg.LinAlgError:
            return -x

    with falls_back("while its result was being learned"):
        assert_same(tracer.function(run)(X), run(X))


def test_a_cached_helper_with_effects_runs_where_it_is_called():
    weights = functools.lru_cache(lambda n: np.random.rand(n))

    @tracer.function
    def run(x):
        np.random.seed(0)
        return x * weights(5)

    with falls_back("has effects"):
        assert_same(run(X), X * np.random.RandomState(0).rand(5))


def test_a_cached_helper_sees_what_was_stored_before_it():
    settings = {"gain": 1.0}
    gain = functools.cache(lambda: settings["gain"])

    @tracer.function
    def run(x):
        settings["gain"] = 3.0
        return x * gain()

    with falls_back("may read what the function has changed"):
        assert_same(run(X), X * 3)


def test_a_pure_cached_helper_compiles_even_if_it_is_recursive():
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @strict
    def run(x):
        x += 1
        return x * fibonacci(25)

    assert_same(run(X.copy()), (X + 1) * 75025)


def test_scipys_own_error_state_is_followed():
    compiled, poles = tracer.function(lambda x: scipy.special.gamma(x)), np.array([0.0, -1.0])
    assert compiled(poles)[0] == np.inf
    with scipy.special.errstate(all="raise"), falls_back("errstate"), pytest.raises(scipy.special.SpecialFunctionError):
        compiled(poles)


@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("numpy.random.rand", lambda x: x + np.random.rand(5).sum()),
        ("numpy.exp", lambda x: np.exp(x)),
        ("math.sqrt", lambda x: x + math.sqrt(x[-1])),
        ("random.getrandbits", lambda x: x + random.getrandbits(30)),
        ("builtins.ord", lambda x: x + ord("a")),
    ],
)
def test_a_mock_applies_while_it_is_in_place(target, function):
    compiled = strict(function)
    for _ in range(2):
        with mock.patch(target, lambda _: np.float64(0)):
            mocked = function(X)
            assert_same(compiled(X), mocked)
        assert (compiled(X) != mocked).all()


def matrix_filled_later(x):
    places, values = np.arange(5), np.zeros(5)
    matrix = scipy.sparse.coo_matrix((values, (places, places)))
    values[:] = x
    return matrix @ x


def polynomial_changed_later(x):
    coefficients = np.ones(3)
    polynomial = np.poly1d(coefficients)
    coefficients[1] = x[0]
    return polynomial(x)


@pytest.mark.parametrize("function", [matrix_filled_later, polynomial_changed_later])
def test_an_object_sees_later_writes_to_the_array_that_it_was_made_from(function):
    with falls_back("made an object that may hold it"):
        assert_same(tracer.function(function)(X), function(X))


def test_a_method_that_draws_does_so_once():
    normal = scipy.stats.multivariate_normal(np.zeros(3), np.eye(3) + 0.5)

    def outcome(function):
        np.random.seed(0)
        return function(np.zeros(3)), np.random.rand()

    with falls_back("cdf"):
        assert outcome(tracer.function(lambda x: normal.cdf(x))) == outcome(normal.cdf)


def test_a_method_writes_to_an_output_given_by_position():
    matrix, out = scipy.sparse.eye(3, format="csr"), np.eye(3)
    compiled = tracer.function(lambda out: matrix.toarray(None, out).sum())
    with falls_back("may write to its argument"):
        compiled(out)
    compiled(out := np.ones((3, 3)))
    assert_same(out, np.eye(3))


def test_a_result_follows_the_layout_of_its_argument():
    def flat(x):
        return scipy.special.itstruve0(x).ravel("K")

    with falls_back("layout|itstruve0"):
        assert_same(tracer.function(flat)(x := np.asfortranarray(np.outer(X, X + 1) / 9)), flat(x))


def test_a_cached_helper_may_recurse():
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert_same(strict(lambda x: x * fibonacci(40))(X), X * 102334155)
