import random

import catalogue
import numpy as np
import pytest
from comparing import check

import tracer

KEYS = """
    1  |  -1, 2  |  1, 2, 3  |  ..., 1  |  1, 2, 3, ...  |  None, :, None, 1  |  ::-1, 1:, -3:9:2  |  :, 2:0:-1  |  5:
    ()
    [1, 0]  |  :, i  |  :, i, i  |  [0, 1], :, [1, 2]  |  1, :, i  |  :, 1, i  |  :, i[:, None], i  |  []  |  ..., i
    x > 0  |  x[:, :, 0] > 0  |  :, x[0] > 0  |  ..., x[0, 0] > 0  |  [True, False], :, i  |  True  |  :, False
    z  |  z, z, z  |  i[1]  |  :, i[0]:  |  :, :i[1]  |  0, None, i  |  0, ..., 1, i  |  [[0], [1]], [0, 2]
    z, z, z, ...
"""
BAD_KEYS = """
    2  |  0, -4  |  0, 0, 0, 0  |  i + 3  |  0.5  |  x[0, 0]  |  x[0] > 0  |  ::0  |  ..., ...  |  [0, 1], [0, 1, 2]
    :0.5
"""


def keys(text):
    return [key.strip() for line in text.strip().splitlines() for key in line.split("  |  ")]


def arguments(sample):
    return {"x": sample((2, 3, 4)), "i": np.array([2, -1], np.int8), "z": np.array(1)}


def test_reading(agree, sample):
    agree([f"x[{key}]" for key in keys(KEYS)] + [f"! x[{key}]" for key in keys(BAD_KEYS)], arguments(sample))


def test_writing(agree, sample):
    lines = [f"y = x.copy(); y[{key}] = 7; y[{key}] += x[{key}]; y" for key in keys(KEYS)]
    agree(lines + [f"! y = x.copy(); y[{key}] = 0; y" for key in keys(BAD_KEYS)], arguments(sample))


def test_what_is_written(agree, sample):
    agree(
        """
        y = v.copy(); y[1:] = y[:-1]; y  |  y = v.copy(); y[::-1] = y; y  |  y = v.copy(); y[1:] += y[:-1]; y
        y = v.copy(); y[[0, 0, 1]] = v[:3]; y  |  y = v.copy(); y[[0, 0]] += 1; y  |  y = v.copy(); y[:] = v[None]; y
        y = k.copy(); y[:] = v; y  |  y = k.copy(); y[0] = 2.7; y[1] = v[0]; y  |  y = v.copy(); y[:2] = [1, v[3]]; y
        y = v.copy(); a = y[1:]; b = y[0]; c = y[[1]]; y[:] = 0; a, b, c  |  y = v.copy(); y[v > 0] = [5]; y
        y = v.copy(); y.reshape(2, 2).T[0] = 9; y  |  y = v.copy(); y[0], y[1] = y[1], y[0]; y
        y = k.copy(); y[:] = np.array(big); y  |  y = k.copy(); y[[0]] = big; y  |  y = k.astype('u1'); y[0] = big; y
        ! y = k.copy(); y[0] = 300; y  |  ! y = k.copy(); y[0] = big; y  |  ! y = k.copy(); y[:] = big; y
        ! y = k.copy(); y[0] = v[0] * np.nan; y  |  ! y = k.copy(); y[:2] = [big, big]; y  |  ! np.array([big], 'i1')
        ! y = v.copy(); y[0] = v; y  |  ! y = v.copy(); y[:2] = v; y  |  ! y = v.copy(); y[v > 0] = v; y
        ! y = v.copy(); y[v > 0] = v[None, :1]; y  |  ! y = v.copy(); y[:] = [[1, 2, 3, 4]]; y
        v.take([0, -1]), np.take(v, 1), np.take(v.reshape(2, 2), [[1]], -1), v.take(v > 0), v.take([])
        v[[[]]], v[np.zeros(0, bool)]
        ! v.take(v)  |  ! v.take([4])  |  v.nonzero(), np.nonzero(v.reshape(2, 2) > 0), np.flatnonzero(k)
        """,
        {"v": sample(4), "k": sample(4, "int8"), "big": np.int64(300)},
    )


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        v[1:], v[:-1], v[::2], v[::-1], v[-3:], v[2:5], v[-2::-3], m[:4, 1], v[len(v) // 2:], v[1:] - v[:-1]
        v[0], v[-1], m[i[0]], v[i[0]:], v[:-i[0]]  |  v[i], m[i, i % 3], m[v > 0], v[v > 0] * w[v > 0], np.nonzero(m)
        y = v.copy(); y[1:-1] = w[2:]; y[i] += 1; y[w > 0] = v[w > 0]; y[::2] *= 2; y
        """
    )


def test_slices_with_varying_and_computed_bounds(agree):
    pick = random.Random(1).choice
    bounds = ["", "", "a", "b", "-a", "a - b", "k[0]", "k[1]", "2", "-2", "len(x) - a"]

    def random_slice():
        return f"[{pick(bounds)}:{pick(bounds)}:{pick([1, 1, 2, -1, -3])}]"

    lines = [f"+x{random_slice()}{random_slice()}" for _ in range(15)] + ["np.roll(x, a)", "np.roll(x, k[0])"]
    cases = [(5, 1, 2), (6, 3, -4), (7, -2, 9), (3, 8, 1), (0, -9, -1)]
    calls = [{"x": np.arange(n) + 0.5, "a": a, "b": b, "k": np.array([b, a])} for n, a, b in cases]
    agree(lines, *calls, signature=[tracer.Spec(("n",), float)])


def test_slices_with_computed_steps(agree, sample):
    bounds = ["", "k[1]", "2", "9"]
    lines = [f"x[{start}:{stop}:k[{n}]].copy()" for start in bounds for stop in bounds for n in (0, 1)]
    lines += ["y = m.copy(); y[::k[0], ::k[1]] = x[:2]; y", "m[[0, 1], ::k[0]]", "+m[None, ..., ::k[1]]", "! x[::k[2]]"]
    with catalogue.interpreted():
        agree(lines, {"x": sample(7), "m": sample((4, 5)), "k": np.array([2, -3, 0])})


def test_a_sieve_stays_one_loop():
    def primes(n):
        is_prime = np.ones(n, bool)
        for factor in range(2, 71):
            if is_prime[factor]:
                is_prime[factor * factor :: factor] = False
        return np.flatnonzero(is_prime)[2:]

    compiled = tracer.function(primes, strict=True)
    np.testing.assert_array_equal(compiled(5000), primes(5000))
    assert compiled.get_concrete_function(5000).optimized.op_counts()["scatter"] == 1


def test_a_float_limit_is_an_error_only_on_the_side_that_uses_it():
    def positives(x, most=np.inf):
        found = x[x > 1]
        return found[:most] if len(found) > most else found

    x = np.linspace(0.5, 4.0, 8)
    check(positives, [x], (x, 3), (x, 7.5), (x, 2.5), raises=TypeError)


def test_index_by_a_list_that_may_be_empty():
    def detections(scores):
        kept = []
        for k in range(len(scores)):
            if scores[k] > 0.5:
                kept.append(k)
        return scores[kept]

    check(detections, [np.eye(40)[7]], [np.zeros(40)], [np.zeros(3)], [np.ones(9)])


def test_flat_as_an_argument():
    def counts(image):
        return np.unique(image.flat), np.bincount(image.T.flat), np.maximum(image.flat, 2), np.array(image.flat)

    check(counts, [np.arange(12).reshape(3, 4) % 5])
    with pytest.raises(tracer.TraceError, match="this use of `flat`"):
        tracer.function(lambda image: np.asarray(image.flat), strict=True)(np.eye(2))
