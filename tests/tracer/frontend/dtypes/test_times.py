import numpy as np
import pytest

import tracer
from tracer.frontend.numpy.basics.operands import BEFORE_2_5

slow = pytest.mark.slow


def times(n=6, unit="s", seed=0, missing=True):
    random = np.random.default_rng(seed)
    t, d = random.integers(-(10**9), 10**9, n).view(f"M8[{unit}]"), random.integers(-99, 99, n).view(f"m8[{unit}]")
    e, k = random.integers(-9, 9, n).view("m8[m]"), random.integers(-3, 4, n)
    if missing:
        t[1], d[2], e[3], e[4], k[0] = "NaT", "NaT", "NaT", 0, 0
    x = np.resize([0.5, -2.7, 3, np.nan, np.inf, 0], n)
    return {"t": t, "d": d, "e": e, "k": k, "x": x, "s": t[0], "g": e[0], "n": seed + 2}


CALLS = times(), times(9, "ms", 1, missing=False)


def test_gaps_between_timestamps():
    def outages(stamps):
        return np.flatnonzero(np.diff(stamps) > np.timedelta64(5, "m"))

    stamps = np.datetime64("2020-01-01", "ns") + np.array([0, 1, 2, 30, 31, 90], "m8[m]")
    assert tracer.function(outages, strict=True)(stamps).tolist() == [2, 4]


def test_arithmetic(lines):
    text = """
        t - t[::-1]  |  t + e  |  e + t  |  t - s  |  s - t  |  d - e  |  t + 1  |  t - k  |  -d  |  abs(d)  |  s + g
        d * k  |  x * d  |  2 * g  |  k * g  |  d / k  |  d // k  |  d / x  |  d / e  |  d // e  |  d % e  |  g / n
        t < s  |  t != t  |  d == e  |  d >= 0  |  np.isnat(t)  |  np.maximum(d, e)  |  np.fmin(d, e)
    """
    lines.agree(text, *CALLS)


@slow
def test_more_arithmetic(lines):
    text = """
        divmod(d, e)  |  np.minimum(t, s)  |  np.fmax(d, e)  |  np.isfinite(d)  |  np.clip(d, -g, g)  |  +d  |  d * 0.5
        t > np.datetime64("1980-01-01")  |  d / np.timedelta64(1, "h")  |  np.timedelta64(n, "D") + t  |  d * True
        np.datetime64("2020-01") + k  |  np.datetime64(s, "D")  |  np.datetime64("NaT") == t  |  d * x.astype("f4")
        t.astype("M8[M]") + np.timedelta64(1, "Y")  |  t.astype("M8[M]") + e  |  t - t.astype("M8[Y]")  |  s in t
        t[:, None] - t  |  d + [1, 2, 3][0]  |  d * k.astype("u1")  |  max(s, t[2])  |  sum(d[:3], g)  |  not g
    """
    lines.agree(text, *CALLS)


# From 2.5 on, NumPy refuses to convert a time that is less than one new unit after the earliest.
NS_REACH = 2**63 - (1 if BEFORE_2_5 else 10**17)


@slow
@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "15m", "s", "ns"])
def test_units(lines, unit):
    reach = {"Y": 200, "M": 3000, "W": 10**4, "D": 10**6, "h": 10**7, "15m": 10**7, "s": 10**11, "ns": NS_REACH}[unit]
    ticks = np.random.default_rng(0).integers(-reach, reach, 3000)
    ticks[:5] = 0, -1, 1, -(2**63), 1 - reach
    units = ["Y", "3M", "M", "W", "D", "7h", "m", "ms"] + ["ns"] * (unit in "YMW")
    text = [f"t.astype('M8[{other}]')" for other in units]
    text += [f"d.astype('m8[{other}]')" for other in units if (other[-1] in "YM") == (unit in "YM")]
    lines.agree("\n".join(text), {"t": ticks.view(f"M8[{unit}]"), "d": ticks.view(f"m8[{unit}]")})


def test_conversions_and_moves(lines):
    text = """
        t.astype("M8[D]")  |  t.astype("M8[M]")  |  d.astype(float)  |  t.astype(np.int64)  |  t.view("i8")  |  t  |  s
        k.astype("M8[D]")  |  x.astype("m8[s]")  |  k.view("m8[h]")  |  t[1:]  |  t[n]  |  t[k > 0]  |  t[k]
        np.where(k > 0, d, e)  |  np.concatenate([d, e])  |  np.asarray(t)  |  t.copy()  |  len(t), t.shape, t.nbytes
        isinstance(t, np.ndarray), type(s) is np.datetime64, t.dtype.kind, np.ndim(s), np.isscalar(s), t is None
    """
    lines.agree(text, *CALLS)


@slow
def test_more_moves(lines):
    text = """
        t.reshape(-1, 3).T  |  np.roll(t, 1)  |  np.repeat(d, 2)  |  np.take(t, k)  |  np.split(t, 3)
        np.append(t, s)  |  np.clip(d, None, g)
        np.stack([d, e], 1)  |  np.array([s, t[2]])  |  np.zeros_like(t)  |  np.full(3, s)  |  np.full_like(t, "NaT")
        np.zeros(n, "m8[s]")  |  np.where(k > 0, t, np.datetime64("NaT"))  |  np.where(k > 0, d, 0)  |  t.astype("M8")
        np.array(["2020-01-01", "NaT"], "M8[D]")  |  np.arange("2020-01", "2020-04", dtype="M8[M]")  |  copy.copy(t)
        np.asarray(t, "M8[h]")  |  np.array(s)  |  np.array(s).astype("M8[D]")  |  np.full(2, "NaT", "M8[s]")
        d.astype(bool)  |  d.astype("i4")  |  s.astype(int)  |  np.asarray(k, "m8[s]")  |  np.array([n, 1], "m8[s]")
    """
    lines.agree(text, *CALLS)


def test_order_and_reductions(lines):
    text = """
        t.min(), t.max(), t.argmin(), np.argmax(t), np.ptp(d)  |  d.sum(), d.mean(), d.cumsum()  |  np.diff(t)
        np.sort(t)  |  np.argsort(e)  |  e.argsort(kind="stable")  |  np.searchsorted(np.sort(d), e, side="right")
    """
    lines.agree(text, *CALLS)


@slow
def test_more_order_and_reductions(lines):
    text = """
        np.median(d)  |  np.median(d[4:])  |  np.unique(e, return_counts=True)  |  np.isin(d, e)  |  np.diff(t, 2)
        np.diff(t, prepend=s)  |  d.reshape(3, -1).mean(0)  |  t.reshape(3, -1).max(1, keepdims=True)  |  np.argsort(e)
        np.sort(t).searchsorted(s)  |  np.maximum.accumulate(t)  |  np.arange(s, s + 999, np.timedelta64(n, 'm'))
    """
    lines.agree(text, *CALLS, times(300))


def test_writes(lines):
    body = """
        t += e
        t[0], t[2], d[k > 0], d[:2] = s, "NaT", g, [1, 2]
        t[3] = np.datetime64("2001-02-03T04:05:06.789012")
        e *= 2
        t[3:].sort()
        return t
    """
    lines.run(body, *CALLS)


def test_loops_and_branches_carry_times(lines):
    body = """
        last = first = t[0]
        longest, total = np.timedelta64(0, "s"), 0
        for stamp in t:
            if stamp - last > longest:
                longest, first = stamp - last, stamp
            last, total = stamp, total + g
        return first, last, longest, total, (d if k[1] > 0 else d + 1)
    """
    lines.run(body, times(40), times(50, seed=1, missing=False))


def test_lists_that_loops_build(lines):
    lines.run(
        "late = [u for u in t if u > t[5]]\nreturn late, np.array(late, 'M8[D]'), np.array([s] + late)", times(40)
    )


def test_a_scalar_is_an_input_and_its_unit_is_guarded():
    traces = tracer.function(lambda t, start: t - start, strict=True)
    t = np.arange(5).astype("M8[D]")
    for start in ["2020-01-01", "2021-05-05", "1900-01-01", "2020-01-01T05"]:
        got, want = traces(t, np.datetime64(start)), t - np.datetime64(start)
        assert got.dtype == want.dtype and (got == want).all()
    assert traces.trace_count == 2


def test_errors(lines):
    lines.each("t[n + 9]", times(), raises=IndexError)
    lines.each("t[:0].max()", times(), raises=ValueError)


def test_refusals(lines):
    text = """
        np.datetime64("now")  |  np.datetime64("Today", "D")  |  np.array(["now"], "M8[s]")  |  t[0] = "now"; t
        t.tolist()  |  s.item()  |  t == None  |  np.busday_count(t.astype("M8[D]")[2:], "2020-01-01")  |  t.astype(str)
        d.astype("m8[M]")  |  np.nanmax(t)  |  np.take(t, k, 0, t)  |  t[1:] is t[1:]  |  t.tobytes()
    """
    lines.refused(text, times())
