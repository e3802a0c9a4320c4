"""Operators, methods and NumPy's functions give on a Series what pandas gives."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
from pandas_twins import check, series

import tracer

X = np.array([2.0, 0.0, 1.0, -3.0, 0.5, 4.0])
OPERANDS = {
    "float64": (series(), series(X, name="b"), X),
    "float32": (series(dtype="f4", index=None), series(X, "f4", index=None), X),
    "int64": (series([3, 0, -4, 7, 1, 2]), series([2, 0, 1, -3, 5, 0]), X.astype(int)),
    "shorter": (series([np.inf, -0.0, np.nan, 2.0]), series([0.0, -0.0, 1.0, np.nan]), X[:4]),
}


def operators(s, t, x):
    return s + t, s * x, x - s, 2 / s, s * np.float64(2), np.float64(2) * s, s**2, -s, +s, abs(s), np.add(x, s)


def divisions_by_zero(s, t, x):
    return s // t, s % t, divmod(s, 2), s // 0, 7 % s, s / t


def comparisons(s, t, x):
    return s < t, s == x, x == s, x > s, s != np.nan, (s > 0) & (t > 0), ~(s > 0), -(s > 0), (s > 0) + (t > 0)


def ufuncs(s, t, x):
    both = np.maximum(s, t), np.arctan2(s, t), np.logical_and(s, t)
    return np.exp(s), np.maximum(x, s), np.isnan(s), np.modf(s), scipy.special.erf(s), np.maximum.accumulate(t), *both


def reductions(s, t, x):
    skipping = s.sum(), s.prod(), s.mean(), s.std(), s.var(ddof=0), s.min(), s.max(), s.count(), s.any(), s.all()
    keeping = s.sum(skipna=False), s.mean(skipna=False), s.std(skipna=False), s.min(skipna=False)
    return skipping, keeping, s.median(), s.argmax(), s.argmin(), s.var(ddof=9), t.dot(t)


def reductions_of_nothing(s, t, x):
    return [(u.sum(), u.mean(), u.std(), u.min(), u.count(), u - u.mean()) for u in (s * np.nan, s[s < -100])]


def numpy_calls_methods(s, t, x):
    return np.sum(s), np.mean(s), np.std(s), np.max(s), np.cumsum(s), np.round(s, 1), round(s), np.clip(s, None, 1)


def numpy_takes_arrays(s, t, x):
    chosen = np.where(s > 0, s, t), np.zeros_like(s), np.polyval([1, 2], s), np.column_stack([s, t]), np.nansum(s)
    return chosen, np.diff(s), x[s > 0], np.shape(s), np.isscalar(s)


def replacing(s, t, x):
    clipped = s.clip(0, 2), s.clip(2, 0), s.clip(lower=t), s.clip(x, 3), s.clip(0.25, 2.5)
    return clipped, s.where(s > 0), s.mask(t > 0, 0), s.where(t > 0, t), s.where(s != 99), s.fillna(0), s.fillna(t)


def converting(s, t, x):
    copies = s.copy(), s.copy(deep=False), s.rename("z"), s.reset_index(drop=True), s.reindex(t.index)
    return *copies, s.astype(float), s.astype("float32"), s.isna(), pd.notna(s), pd.isna(x), s.between(0, 3), s.abs()


def running(s, t, x):
    moved = s.shift(), s.shift(-2), s.shift(9), s.shift(1, fill_value=0), s.diff(), s.diff(-2), s.pct_change()
    return *moved, s.cumsum(), s.cumsum(skipna=False), s.cumprod(), s.cummax(), s.cummin(), s.ffill(), s.bfill()


def picking(s, t, x):
    parts = s.iloc[1:], s[::2], s.iloc[:-1] + t.iloc[:-1], s[t > 0], s.loc[t > 0], s[x > 0] * t[x > 0], s.dropna()
    return parts, s.iloc[0], s.iat[-1], s.head(2), s.tail(2)


def arrays(s, t, x):
    return s.values, s.to_numpy(copy=True), s.to_numpy(float), np.array(s), (s * 2).values, np.asarray(s * 2)[1:]


def describing(s, t, x):
    kinds = isinstance(s, pd.Series), isinstance(s * 2, np.ndarray), type(s * 2) is pd.Series
    has = hasattr(s, "index"), hasattr(s * 2, "columns"), getattr(s, "other", 1)
    return len(s), s.shape, s.size, s.empty, s.name, (s + t).name, s.dtype, s.index, list(t), kinds, has


def writing(s, t, x):
    u, v, w = s * 1, s.copy(), s.rename("w")
    u[u < 0] = 0
    u += t
    u.name = "u"
    v[t > 0] = t
    v.iloc[1:3] = t.iloc[:2]
    v.iloc[0] = 1
    w.loc[x > 0] = t
    return u, v, w


def writing_what_a_mask_picked(s, t, x):
    u = s * 1.0
    u[t > 0] = u[t > 0] * 2
    u.fillna(0, inplace=True)
    return u, u.add(s, fill_value=1)


def ufuncs_with_out(s, t, x):
    out, total = np.zeros(len(s)), x * 1.0
    total += s
    return np.divide(1.0, s, out=out, where=t != 0), out, total


def constructing(s, t, x):
    labelled = pd.Series(x, index=s.index, name="n"), pd.Series(0, s.index), pd.Series(index=s.index, dtype=float)
    return *labelled, pd.Series(x), pd.Series(s), pd.Series(x, index=x), pd.Series({"p": 1.0, "q": x[0] * 1.0})


FUNCTIONS = [
    *(operators, divisions_by_zero, comparisons, ufuncs, reductions, reductions_of_nothing, numpy_calls_methods),
    *(numpy_takes_arrays, replacing, converting, running, picking, arrays, describing, writing),
    *(writing_what_a_mask_picked, ufuncs_with_out, constructing),
]
INEXACT = (ufuncs, reductions, numpy_calls_methods, numpy_takes_arrays)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_floats(function):
    check(function, OPERANDS["float64"], rtol=1e-14 * (function in INEXACT))


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_other_dtypes_and_sizes(function):
    check(function, *OPERANDS.values(), rtol=1e-6 * (function in INEXACT))


def test_a_formula_of_two_series():
    check(lambda wind, sun: sun * np.exp(-0.1 * wind), (pd.Series(X), pd.Series(X + 1)), rtol=1e-15)


def test_a_series_made_inside():
    check(lambda x: pd.Series(np.log(x)), (X + 4,), (np.arange(1.0, 9.0),), rtol=1e-15)


def test_the_data_decide_the_dtype_in_each_call():
    calls = [(series([4, 5, 6]), series(divisors)) for divisors in ([1, 2, 3], [1, 0, 3])]
    check(lambda s, t: (s // t, s % t, s.where(t > 0)), *calls)


def test_no_rows():
    check(lambda s: (s * 2, s.sum(), s.mean(), s.shift(), s.ffill()), (series([]),))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda s: 1 if s > 0 else 2, ValueError),
        (lambda s: s.iloc[9], IndexError),
        (lambda s: s[9], KeyError),
        (lambda s: s + np.ones(4), ValueError),
        (lambda s: s.astype(int), pd.errors.IntCastingNaNError),
        (lambda s: s.values.fill(0), ValueError),
    ],
)
def test_errors_are_those_of_pandas(function, error):
    check(function, (series(index=None),), raises=error)


def test_a_handler_sees_the_error_of_an_argument_that_only_arrays_take():
    def normalized(s):
        try:
            return s / np.max(s, axis=-1, keepdims=True)
        except ValueError:
            return s / s.max()

    check(normalized, (series(),))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda s: s.rolling(2).sum(), "`rolling` cannot be traced"),
        (lambda s: (s > 0).where(s > 1), "mixture of bools and numbers"),
        (lambda s: s.astype("Float64"), "dtype Float64"),
        (lambda s: s.loc[1:3], "slice of labels"),
        (lambda s: s.iloc[1:] - s.iloc[:-1], "align"),
        (lambda s: np.flip(s), "numpy.flip cannot be traced"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(tracer.TraceError, match=reason):
        tracer.function(function, strict=True)(series(index=None))
