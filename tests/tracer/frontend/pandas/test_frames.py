"""A frame's columns can be read and computed with, and frames can be made and changed inside a trace."""

import numpy as np
import pandas as pd
import pytest
from pandas_twins import check, frame

import tracer


def reading(d):
    columns = d["a"], d.b * d.n, d["text"], d[["text", "b"]], d, d.columns, d.index
    return *columns, len(d), d.shape, list(d), "a" in d, "z" in d.columns, hasattr(d, "a"), d.get("z", 1)


def changing_a_copy(d):
    e = d.copy()
    e["c"] = e.a + e.b
    e["a"] = 1
    e["b"] += 1
    e.loc[e.n > 2, "c"] = 0
    return e


def masking(d):
    e = d[["a", "b"]].copy()
    e.loc[d.n > 4] = 9
    e[d.n.to_numpy() == 0] = np.nan
    e.iloc[0, 0] = 5
    e *= 2
    return e


def computing(d):
    e = d[["a", "b"]]
    reduced = e.sum(), e.mean(axis=1), e.std(), e.count(), e.to_numpy().sum(1)
    return e * 2, e + e, np.sqrt(e), e > 0, e.fillna(0), e.cumsum(), e - e.max(), e.mul(d.b, axis=0), reduced


def picking(d):
    return d[d.a > 0], d.iloc[1:3], d.loc[d.a > 0, "b"], d.iloc[2, 1], d.loc[:, "a"], d[d.n > 0][["a", "b"]].sum()


def rearranging(d):
    joined = pd.concat([d[["a"]], d.filter(["z"]), d.n], axis=1)
    return joined, d.assign(c=d.a * 2, e=lambda f: f.c + 1), d.drop(columns=["a"]), dict(d.items())


def constructing(d):
    x = d.b.to_numpy()
    filled = pd.DataFrame(index=d.index)
    filled["x"] = x
    table = pd.DataFrame(np.stack([x, -x], 1), columns=["p", "q"], index=d.index)
    mixed = pd.DataFrame({"a": d.a, "n": d.n, "x": x, "one": 1})
    return filled, table, mixed, pd.DataFrame({"x": x}), pd.DataFrame.from_dict({"a": d.a * 2})


FUNCTIONS = [reading, changing_a_copy, masking, computing, picking, rearranging, constructing]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_frames(function):
    check(function, (frame(),), rtol=1e-15 * (function is computing))


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_other_indexes_and_sizes(function):
    frames = frame(None), frame(pd.Index(list("aabbcc"))), frame().iloc[:5], frame().iloc[:4], frame().iloc[::-1]
    check(function, *((d,) for d in frames), rtol=1e-15 * (function is computing))


def test_a_column_as_an_array_follows_its_label():
    x = np.linspace(0.5, 4.0, 8)
    tables = pd.DataFrame({"a": x}), pd.DataFrame({"b": -x, "a": x * 2}), pd.DataFrame({"a": x.astype(int)})
    check(lambda table: np.sqrt(table["a"].to_numpy()), *((table,) for table in tables))


def test_a_missing_column():
    check(lambda d: d["a"] + 1, (frame(),), (frame().drop(columns="a"),), raises=KeyError)


def test_the_array_of_a_frame_is_a_view_only_if_it_is_in_pandas():
    packed = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    compiled = tracer.function(lambda d: d.to_numpy(), strict=True)
    for d in packed, packed[["a"]].assign(b=1.0), packed:
        assert compiled(d).flags.writeable == d.to_numpy().flags.writeable
        np.testing.assert_array_equal(compiled(d), d.to_numpy())


def adding_a_column(d):
    d["c"] = 1.0


def chained_assignment(d):
    d.copy()["a"][d.n > 0] = 0


@pytest.mark.filterwarnings("ignore::pandas.errors.ChainedAssignmentError")
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (adding_a_column, "did not make"),
        (chained_assignment, "chained assignment"),
        (lambda d: d["text"] + "!", "numbers"),
        (lambda d: d.groupby("n"), "`groupby` cannot be traced"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(tracer.TraceError, match=reason):
        tracer.function(function, strict=True)(frame())
