"""Sorts, selections, searches and factorizations that kernels do without Python, against NumPy."""

import warnings
from unittest import mock

import numpy as np
import pytest
from comparing import assert_same, check
from guard_pages import guarded, guarded_kernels
from platforms import BASELINE

import tracer
from tracer.backends.kernels.cpu.routines import entries
from tracer.backends.runtime import session

RANDOM = np.random.default_rng(0)
LENGTH = 9001
ROWS = {
    "random": RANDOM.standard_normal(LENGTH),
    "sorted": np.arange(LENGTH) * 0.5,
    "three values": RANDOM.integers(-1, 2, LENGTH) * 1.0,
    "constant": np.full(LENGTH, 7.0),
    "periodic": np.arange(LENGTH) % 17 * 1.0,
    "half zeros": np.where(np.arange(LENGTH) % 2, 0, RANDOM.standard_normal(LENGTH)),
    "infinities": RANDOM.choice([-np.inf, np.inf, 1.0], LENGTH),
    "one NaN": np.where(np.arange(LENGTH) == 77, np.nan, RANDOM.random(LENGTH)),
    "mostly NaN": np.where(RANDOM.random(LENGTH) < 0.7, np.nan, RANDOM.random(LENGTH)),
}


def stays_native(compiled, *arguments):
    return "into Python" not in compiled.explain(*arguments)


def ranks(x):
    ordered = np.sort(x)
    return np.median(x), np.quantile(x, [0.001, 0.75], method="lower"), ordered[0], ordered[2700], ordered[-2]


@pytest.mark.parametrize("target", [None, BASELINE], ids=["host", "baseline"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_selected_ranks_are_those_of_a_sort(dtype, target):
    with guarded_kernels(), mock.patch.object(session, "host_target", return_value=target or session.host_target()):
        compiled = tracer.function(ranks, strict=True)
        for row in ROWS.values():
            with np.errstate(invalid="ignore"):
                assert_same(compiled(x := guarded(row.astype(dtype))), ranks(x))
        assert stays_native(compiled, x)


def test_a_bracket_that_misses_falls_back_on_a_sort():
    """Among so many rows, some samples are unlucky."""
    check(lambda x: np.median(x, axis=1), (RANDOM.integers(-(2**63), 2**63 - 1, (2000, 800)) >> 2,))
    limits = RANDOM.choice(np.array([-(2**31), 2**31 - 1, 0], np.int32), (3000, 5))
    check(lambda x: np.sort(x, axis=0)[[0, 1500, -1]], (limits,))


def test_the_median_of_negative_zeros_is_positive():
    assert not np.signbit(tracer.function(lambda x: np.median(x), strict=True)(np.full(5, -0.0)))


def test_ranks_and_lengths_may_change_from_call_to_call():
    calls = [(RANDOM.random((3, n)), q) for n, q in [(4000, 0.3), (5001, 1.0), (40, 0.0), (2000, 0.5)]]
    compiled = check(lambda x, q: (np.quantile(x, q, axis=1), np.median(x, axis=1)), *calls)
    assert compiled.trace_count < len(calls)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", "uint8", "bool"])
def test_sorts_along_any_axis_order_ties_as_numpy_does(dtype):
    def sorts(x):
        return [(np.sort(x, axis), x.argsort(axis), x.argsort(axis, "stable")) for axis in (0, 2)]

    x = RANDOM.integers(0, 9, (40, 30, 70)).astype(dtype)
    assert stays_native(check(sorts, (x,)), x)


def test_a_loop_of_sorts_gets_the_threads():
    compiled = check(lambda x: [np.median(x[i : i + 51]) for i in range(len(x) - 50)], (ROWS["random"],))
    assert "on all threads" in compiled.explain(ROWS["random"])


def test_python_serves_where_numpy_has_no_such_function():
    def function(x, a):
        return np.median(x), np.linalg.solve(a, a[0]), np.linalg.eigvalsh(a)

    with mock.patch.object(entries, "find", lambda name: None):
        assert not stays_native(check(function, arguments := (ROWS["random"], RANDOM.random((6, 6)))), *arguments)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_of_sorted_and_of_scattered_keys(side):
    table = guarded(np.sort(np.concatenate([ROWS["random"].round(1), [np.nan, np.inf, -np.inf]])))
    with guarded_kernels():
        compiled = tracer.function(lambda keys: np.searchsorted(table, keys, side), strict=True)
        for keys in [*ROWS.values(), np.sort(ROWS["one NaN"]), ROWS["random"].round(1)]:
            assert_same(compiled(guarded(keys)), np.searchsorted(table, keys, side))
        assert "searchsorted, by generated code" in compiled.explain(keys)


def factorizations(a, b):
    square, linalg = a[..., :6, :], np.linalg
    solutions = linalg.solve(square, b), linalg.inv(square), linalg.det(square), *linalg.slogdet(square)
    spectra = *linalg.eigh(square), linalg.eigvalsh(square, "U"), linalg.svdvals(a), *linalg.svd(a, False)
    return *solutions, *spectra, *linalg.svd(a.mT), linalg.cholesky(square), linalg.cholesky(square, upper=True)


@pytest.mark.parametrize(("batch", "dtype"), [((), "float64"), ((2, 3), "float32"), ((0,), "float64")])
def test_factorizations_are_numpys_to_the_bit(batch, dtype):
    a, b = (RANDOM.random((*batch, 9, 6)) + 9 * np.eye(9, 6)).astype(dtype), RANDOM.random((6, 2)).astype(dtype)
    assert stays_native(check(factorizations, (a, b)), a, b)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_a_factorization_that_fails_raises(function):
    good = np.eye(6) + 0.1
    check(lambda a: function(a), (good,), (np.zeros((6, 6)),), (good * np.inf,), raises=np.linalg.LinAlgError)


def test_least_squares_with_and_without_full_rank():
    def fits(a, b):
        # As arrays, since on Windows two types of scalar have the dtype int32.
        return [*map(np.asarray, (*np.linalg.lstsq(a, b), *np.linalg.lstsq(a.T, b[:3, 0], 0.1)))]

    a, b = RANDOM.random((20, 3)), RANDOM.random((20, 2))
    check(fits, (a, b), (a * [1, 1, 0], b))


def test_an_ill_conditioned_fit_is_numpys_and_one_without_rank_warns():
    x, y = np.linspace(10, 11, 50), RANDOM.random(50)
    compiled = check(lambda x, y: np.polyfit(x, y, 6), (x, y))
    with pytest.warns(np.exceptions.RankWarning):
        found = compiled(np.ones(50), y)
    with warnings.catch_warnings(action="ignore"):
        assert_same(found, np.polyfit(np.ones(50), y, 6))
