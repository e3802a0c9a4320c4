"""Runs a function on pandas objects with and without the decorator, and compares everything that a caller can see."""

import copy

import comparing
import numpy as np
import pandas as pd

import tracer

TIMES = pd.date_range("2020-03-01", periods=6, freq="7h", tz="Etc/GMT+7", name="time")


def series(values=(1.5, -2.0, np.nan, 0.0, 4.25, 3.0), dtype=None, name="a", index=TIMES):
    return pd.Series(np.array(values, dtype), index=None if index is None else index[: len(values)], name=name)


def frame(index=TIMES):
    values = {"a": [1.5, -2.0, np.nan, 0.0, 4.25, 3.0], "b": [0.5, 1.0, 2.0, 8.0, -1.0, 3.0], "n": [3, 0, 1, 2, 7, 5]}
    return pd.DataFrame(values | {"text": list("uvwxyz")}, index=index)


def assert_same(got, want, rtol):
    assert type(got) is type(want), f"{type(got)} for {type(want)}"
    closeness = {"check_exact": False, "rtol": rtol, "atol": 0} if rtol else {"check_exact": True}
    if isinstance(want, pd.Series):
        pd.testing.assert_series_equal(got, want, check_index_type=True, **closeness)
        assert (type(got.name), got.attrs) == (type(want.name), want.attrs)
    elif isinstance(want, pd.DataFrame):
        pd.testing.assert_frame_equal(got, want, check_index_type=True, check_column_type=True, **closeness)
    elif isinstance(want, pd.Index):
        pd.testing.assert_index_equal(got, want, exact=True, **closeness)
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), rtol)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want)
        for a, b in zip(got, want):
            assert_same(a, b, rtol)
    else:
        comparing.assert_same(got, want, rtol)
        assert not isinstance(want, np.ndarray) or got.flags.writeable == want.flags.writeable


def identities(result, args):
    """Which results are arguments, and which have the very index of an argument."""
    results = result if isinstance(result, tuple) else [result]
    given = [x for x in args if isinstance(x, pd.Series | pd.DataFrame)]
    return [(x is y, x.index is y.index) for x in results if isinstance(x, pd.Series | pd.DataFrame) for y in given]


def check(function, *calls, rtol=0.0, raises=None):
    """Each call is a tuple of arguments, and is made twice. Some call must raise `raises`, and none anything else."""
    compiled, raised = tracer.function(function, strict=True), set()
    for args in calls + calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with np.errstate(all="ignore"):
            want, wanted_error = comparing.outcome(function, theirs)
            got, error = comparing.outcome(compiled, ours)
        assert error == wanted_error
        raised |= {error[0]} if error else set()
        assert_same(got, want, rtol)
        assert_same(ours, theirs, rtol)
        assert identities(got, ours) == identities(want, theirs)
    assert raised == ({raises} if raises else set())
    return compiled
