"""Guards compare indexes and compute their fields, and a trace is never used for labels that it does not fit."""

import numpy as np
import pandas as pd
import pytest
from pandas_twins import TIMES, assert_same, check, series

import tracer


def test_an_index_of_numbers_is_an_operand():
    def function(i, s):
        return i + 1, -i, i > 1, np.cos(i), i * s, np.maximum(s, i), s * i.array, i.values, i[1], i[1:], pd.Series(i)

    indexes = pd.Index(np.linspace(0, 2, 6), name="w"), pd.RangeIndex(6)
    check(function, *((index, series()) for index in indexes), rtol=1e-15)


def test_fields_of_times():
    def function(times):
        try:
            universal = times.tz_convert("UTC")
        except TypeError:
            universal = times
        hours = (times - times.normalize()) / pd.Timedelta("1h")
        is_late = times > pd.Timestamp("2020-03-02", tz=times.tz)
        return pd.Series(universal.day_of_year + times.hour / 24, index=times), hours, is_late, times.tz is None

    check(function, (TIMES,), (TIMES.tz_localize(None),), (TIMES + pd.Timedelta("50h"),))


def test_labels():
    parameters = pd.Series({"gain": 2.0, "offset": 1.0})
    calls = parameters, parameters.iloc[::-1], pd.Series({"gain": 3.0, "kind": "flat", "offset": 0.5})
    check(lambda p: (p["gain"] * p.offset, "kind" in p, p.get("other", 0)), *((p,) for p in calls))


def test_one_trace_serves_all_names_and_labels():
    later = TIMES + pd.Timedelta("1D")
    calls = (series(), series()), (series(name="p"), series(name=None)), (series(index=later), series(index=later))
    assert check(lambda s, t: s * t, *calls).trace_count == 1


def test_a_name_that_is_read_is_guarded():
    check(lambda s: s * 2 if s.name == "a" else s.rename(f"{s.name}!"), (series(),), (series(name="b"),))


def with_attrs():
    marked = series()
    marked.attrs["unit"] = "m"
    return marked


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize(
    "other",
    [series(index=TIMES[::-1]), series(index=TIMES.tz_convert("UTC")), series(dtype=object), with_attrs()],
    ids=["order", "zone", "objects", "attrs"],
)
def test_what_cannot_be_traced_misses_and_runs_in_pandas(other):
    compiled = tracer.function(lambda s, t: s + t)
    for t in series(), other, series():
        assert_same(compiled(series(), t), series() + t, 0)
    with pytest.raises(tracer.TraceError):
        tracer.function(lambda s, t: s + t, strict=True)(series(), other)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_a_default_index_fits_only_labels_that_count_from_zero():
    def function(s):
        return s + pd.Series(np.arange(6.0)), s[2]

    compiled = tracer.function(function)
    for index in pd.RangeIndex(6), pd.RangeIndex(1, 7), pd.Index([0, 1, 2, 3, 4, 5]), pd.Index([5, 4, 3, 2, 1, 0]):
        assert_same(compiled(series(index=index)), function(series(index=index)), 0)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_options_and_flags_are_guarded():
    compiled = tracer.function(lambda s: (s.sum(), s * 2))
    assert type(compiled(series())[0]) is np.float64
    assert not compiled(series().set_flags(allows_duplicate_labels=False))[1].flags.allows_duplicate_labels
    with pd.option_context("future.python_scalars", True):
        assert type(compiled(series())[0]) is type(series().sum())


def test_pandas_before_copy_on_write_is_refused(monkeypatch):
    monkeypatch.setattr(pd, "__version__", "2.3.3")
    for function, argument in (lambda s: s * 2, series()), (lambda x: pd.Series(x), np.ones(3)):
        with pytest.raises(tracer.TraceError):
            tracer.function(function, strict=True)(argument)


def test_timestamps():
    def function(s, start):
        step = (s.index[1] - s.index[0]).total_seconds()
        days = (s.index - start.tz_convert("UTC")) / pd.Timedelta(days=1)
        return s.cumsum() * step + days, start.hour, start + pd.Timedelta("1h"), start < s.index[2]

    later = pd.date_range("2021-01-01", periods=6, freq="min", tz="UTC")
    check(function, (series(), TIMES[1]), (series(index=later), TIMES[3]), (series(), later[0]))


def test_the_clock_is_not_a_constant():
    with pytest.raises(tracer.TraceError, match="Timestamp cannot be traced"):
        tracer.function(lambda times: times > pd.Timestamp("now", tz="UTC"), strict=True)(TIMES)
