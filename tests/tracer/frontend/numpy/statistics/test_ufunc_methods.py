import functools

import numpy as np
import pytest

import tracer


def test_reductions_in_order(agree, sample):
    agree(
        """
        np.subtract.reduce(x, 1), np.bitwise_and.reduce(k, None), np.bitwise_xor.reduce(k, (0, 1), where=k > 0)
        np.logical_xor.reduce(k, 1, keepdims=True), np.logical_or.reduce(k, dtype=bool), np.bitwise_and.reduce(k[:0])
        np.subtract.reduce(k, dtype='f4', initial=9, where=k > 0), np.add.reduce(x, initial=None), x.sum(initial=None)
        np.fmax.reduce(x / x, initial=-1), np.equal.reduce(x > 0), np.maximum.accumulate(k, -1)
        y = np.zeros(3); np.subtract.reduce(k, out=y); y  |  y = np.zeros((2, 3)); np.fmin.accumulate(k, out=y); y
        np.add.reduceat(k.ravel(), [0, 2, 2, 5, 1]), np.maximum.reduceat(x, [1, 0]), np.subtract.reduceat(x, [0], 1)
        ! np.subtract.reduce(x, None)  |  ! np.subtract.reduce(x[:0])  |  ! np.subtract.reduce(x, where=x > 0)
        ! np.equal.reduce(x)  |  ! np.add.reduceat(x, [2])  |  ! np.add.reduceat(x, [-1])  |  ! np.power.reduce(-abs(k))
        ! x[:0].sum(initial=None)  |  ! np.maximum.accumulate(x, None)  |  ! np.add.accumulate(x[0, 0])
        """,
        {"x": sample((2, 3)), "k": sample((2, 3), "int8", 1)},
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ufunc", [np.arctan2, np.power])
def test_a_reduction_along_rows_takes_every_term(ufunc, dtype):
    """NumPy's own is no reference: its AVX-512 loops give all lanes the same running value."""

    def reduced(m):
        return ufunc.reduce(m, -1, initial=2), ufunc.reduce(m, -1), ufunc.reduceat(m, [0], -1)[:, 0]

    m = np.array([[1.5, 0.5, 2, 0.75], [3, 1.25, 0.5, 1.5]], dtype)
    from_two = [functools.reduce(ufunc, row, m.dtype.type(2)) for row in m]
    from_first = [functools.reduce(ufunc, row) for row in m]
    for got, want in zip(tracer.function(reduced, strict=True)(m), [from_two, from_first, from_first], strict=True):
        np.testing.assert_allclose(got, np.array(want), rtol=32 * np.finfo(dtype).eps, strict=True)


def test_at(agree, sample):
    agree(
        """
        y = k.copy(); np.add.at(y, i, np.int64(300)); y
        y = x.copy(); np.add.at(y, (slice(None), i), 1); y
        y = x.copy(); np.add.at(y, x > 0, 1); y  |  y = x.copy(); np.add.at(y, (0, 1), 2); y
        y = x.copy(); np.add.at(y.T[1], i, y[0]); y  |  y = x.copy(); np.maximum.at(y, i, np.nan); y
        y = x.astype('f4'); np.add.at(y, i, x[0]); y  |  y = x.copy(); np.add.at(y, i[:0], 1); y
        y = k.copy(); np.add.at(y, i, 2.5); y  |  y = x.copy(); np.divide.at(y.T, (i, i), x[0]); y
        y = x.copy(); np.negative.at(y, i); y  |  y = k.copy(); np.maximum.at(y, (0, 1), np.int64(300)); y
        ! np.add.at(x.copy(), i + 1, 1)  |  ! np.add.at(x.copy(), i, x)  |  ! np.subtract.at(x > 0, i, True)
        ! np.divide.at(x.copy(), i + 1, 1)  |  ! np.negative.at(x.copy(), i, 1)  |  ! np.add.at(x.copy(), i)
        """,
        {"x": sample((2, 3)), "k": sample((2, 3), "int8", 1), "i": np.array([1, 0, 1])},
    )


@pytest.mark.parametrize("options", [{}, {"kernels": False}], ids=["kernels", "standard"])
@pytest.mark.parametrize(("narrow", "wide"), [("float32", "float64"), ("float16", "float32")])
def test_at_rounds_each_result_and_not_the_wider_values(agree, narrow, wide, options):
    limits = np.finfo(narrow)
    eps, most = float(limits.eps), float(limits.max)
    # Each would be lost by rounding it first: what breaks a tie, what overflows, and what underflows.
    values = np.array([eps / 2 * (1 + eps / 4), most * 1.5, most * 4, 1 / most / most, -0.3], wide)
    ufuncs = "add", "subtract", "multiply", "maximum", "minimum"
    lines = [f"y = x.copy(); np.{ufunc}.at(y, i, {v}); y" for ufunc in ufuncs for v in ("v", "v[0]", "0.1", "0.5")]
    lines += ["y = x.astype('F'); np.add.at(y, i, v.astype('D') + 1j); y", "y = x.copy(); np.add.at(y, i, k); y"]
    x, k = np.array([1, -most, limits.tiny, most], narrow), np.full(5, int(2 / eps) + 1)
    agree(lines, {"x": x, "i": np.array([0, 1, 2, 3, 3]), "v": values, "k": k}, options=options)


def test_at_with_wider_values_has_a_gradient():
    def total(v):
        y = np.ones(2, np.float32)
        np.add.at(y, [1, 0, 1], v)
        return (y * [2, 3]).sum()

    np.testing.assert_array_equal(tracer.grad(total)(np.full(3, 0.1)), [3.0, 2.0, 3.0], strict=True)


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        np.minimum.accumulate(m), np.bitwise_or.reduce(i), np.add.reduceat(m, i)  |  np.subtract.reduce(v[v > 0])
        y = v.copy(); np.copysign.at(y, i, w); y  |  ~~ (v + 1j * w).prod(), (m * 1j).cumprod(0)
        (v + 1j * w).max(), (v + 1j * w).argmin()  |  v[::i[0] + 1].copy(), m[::-1 - i[0], 1].copy()
        """
    )


def test_inside_a_loop_with_an_effect(capsys):
    def peaks(x, count):
        for step in range(1, count):
            x = np.maximum.accumulate(x[::-1]) - np.power.reduce(np.arange(3) + step % 2)
            x[step::step] = 0
            print(x[0])
        return x

    x = np.arange(50) * 7 % 11
    compiled = tracer.function(peaks, strict=True)
    got, printed = compiled(x, 40), capsys.readouterr().out
    np.testing.assert_equal(got, peaks(x, 40))
    assert printed == capsys.readouterr().out


def test_a_write_through_a_slice_with_a_computed_step_is_not_lost():
    def thinned(x, k):
        y = x.copy()
        every = y[:: k[0]]
        every *= 2
        return y

    x, k = np.arange(6.0), np.array([2])
    with pytest.warns(tracer.FallbackWarning, match="computed step"):
        np.testing.assert_equal(tracer.function(thinned)(x, k), thinned(x, k))
