import cmath

import agreement
import numpy as np
import onnxruntime
import pytest

import tracer
from tracer.frontend.core.dispatch import FUNCTIONS

UFUNCS = sorted(
    {x.__name__ for x in FUNCTIONS if isinstance(x, np.ufunc) and not x.signature and "D" in {t[0] for t in x.types}}
)
Z, W = agreement.sample((3, 4), complex), agreement.sample((3, 4), complex, 1)


def grid(dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    sizes = [0.0, 1, 0.5, 2, 0.6, 0.8, 1e-9, 1e-30, 25, 80, 1e12, np.inf]
    sizes += [float(np.log(limits.max)) + 0.2, float(limits.max) / 1.2, float(limits.tiny) / 8]
    parts = [*sizes, *(-size for size in sizes), np.nan]
    z = np.array([*(complex(a, b) for a in parts for b in parts), *random.normal(size=600).view(complex)], dtype)
    return z, random.permutation(z)


def wrong(name, got, want, z, w):
    """The mask of results with a part that is too far off, or that is a zero of the other sign."""
    if want.dtype == bool:
        return got != want
    limits, is_judged = np.finfo(want.dtype), True
    got, want = (np.stack([x.real, x.imag]).astype(float) for x in (got, want))
    size = np.where(np.isfinite(want), abs(want), 0).max(0)
    if name.endswith("power"):
        # Both round the exponent of e. Where that loses the whole angle, any direction is as good as another.
        growth = np.nan_to_num(abs(w.astype(complex) * np.log(z.astype(complex))), posinf=np.inf)
        is_judged = ~(np.isfinite(z) & np.isfinite(w) & (z != 0)) | (growth < 0.01 / limits.eps)
        size = size * (1 + np.where(np.isfinite(growth), growth, 0))
    elif name == "log1p":
        size = np.maximum(size, 1)  # NumPy adds 1 first.
    close = (got == want) | (abs(got - want) <= 8 * (limits.eps * size + limits.smallest_subnormal))
    signed = (want != 0) | (np.signbit(got) == np.signbit(want)) | np.isnan(want).any(0)
    if name.endswith("power"):
        # A power that underflows keeps the signs of its angle's sine and cosine, and those of a zero are rounding.
        signed |= np.isfinite(z) & np.isfinite(w) & (z != 0) & (want == 0).all(0)
    return ~(close & signed | np.isnan(got) & np.isnan(want)).all(0) & is_judged


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_ufuncs_on_special_values(dtype):
    (z, w), faults = grid(dtype), []
    lines = [f"np.{name}({', '.join('zw'[: getattr(np, name).nin])})" for name in UFUNCS]
    function = agreement.define(lines, "zw")
    with np.errstate(all="ignore"):
        for name, got, want in zip(UFUNCS, tracer.function(function, strict=True)(z, w), function(z, w), strict=True):
            assert got.dtype == want.dtype
            faults += [(name, z[n], w[n], got[n], want[n]) for n in np.flatnonzero(wrong(name, got, want, z, w))[:3]]
    assert faults == []


@pytest.mark.parametrize("options", [{}, {"kernels": False}])
def test_parts_are_views(agree, options):
    agree(
        """
        z.real, z.imag, z.T.real[1:], np.imag(z[::2]), z[0, 0].imag, z.real.imag
        y = z.copy(); y.real = 1; y.imag[0] *= 2; y  |  y = z.copy(); a = y.imag; y *= 1j; a, y
        y = z.copy(); y.real[y.imag > 0] = 0; y.T.imag[1:, ::2] += x[0, 0]; y
        y = z.copy(); y.real, y.imag = y.imag, y.real; y  |  y = z.copy(); y.real.ravel()[0] = 9; y
        y = z.copy(); np.negative(y.imag, out=y.real); y
        +z.view(float), +x.view(complex)  |  ! y = z.copy(); y.real = z[:2]; y
        """,
        {"z": Z, "x": W.real.copy()},
        options=options,
    )


@pytest.mark.parametrize("options", [{}, {"kernels": False}])
def test_strided_and_written_arguments(options):
    def update(z, w, x):
        z[1:] += z[:-1] * w[1:]
        w.imag[0] = x[1]
        x *= 2
        return z.real, w.conj()

    compiled = tracer.function(update, strict=True, options=options)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-1, ::2], lambda a: a[:, 1]):
        ours, theirs = ([Z.copy(), W.astype(np.complex64), W.copy()] for _ in range(2))
        got, want = (f(view(z), view(w), view(x).imag) for f, (z, w, x) in ((compiled, ours), (update, theirs)))
        np.testing.assert_equal((got, ours), (want, theirs))
        assert np.shares_memory(got[0], ours[0])


def escape_time(c, limit):
    z, steps = 0j, 0
    while abs(z) <= 2 and steps < limit:
        z, steps = z * z + c, steps + 1
    return z, steps


def turning(c, limit):
    total = 0
    for k in range(limit):
        term = cmath.exp(1j * k * c.real) / (k + 1)
        total += term.conjugate() if term.imag < 0 else cmath.sqrt(term) ** 2
    return total, cmath.polar(total), cmath.rect(2, c.imag)


def root(c, limit):
    return (cmath.sqrt(c.real) if c.real < 0 else c.real**0.5), c**limit, complex(limit, c.imag) == c


@pytest.mark.parametrize("function", [escape_time, turning, root])
def test_pythons_complex_numbers_in_loops_and_branches(function):
    compiled = tracer.function(function, strict=True)
    for arguments in [(-0.5 + 0.25j, 20), (0.75 - 1j, 30), (-1.25 + 0j, 17)]:
        got, want = compiled(*arguments), function(*arguments)
        assert [*map(type, got)] == [*map(type, want)]
        np.testing.assert_allclose(np.hstack(got), np.hstack(want), 1e-14)


def test_pythons_errors(agree):
    agree(
        """
        ! 1 / (c - c)  |  ! (c - c) ** -1  |  ! float(c)  |  ! math.sqrt(c)  |  ! cmath.log(c - c)  |  ! int(c)
        ! cmath.exp(c * 2000)  |  ! np.zeros(2).fill(c)  |  bool(c), c != 1, np.float32(2) * c, x * c
        """,
        {"c": 0.5 + 2j, "x": np.ones(2, np.float32)},
    )


@pytest.mark.parametrize("options", [{}, {"kernels": False}])
def test_prints_and_lists_in_loops(capsys, options):
    def orbit(z, c, count):
        history = []
        for step in range(count):
            z = z * 1j + c
            history.append(z[0])
            if step % 16 == 0:
                print(step, z[:2], z[0], c, f"{z[1]:.2f}")
        return np.array(history), history[-1]

    compiled = tracer.function(orbit, strict=True, options=options)
    got, printed = compiled(Z[0], 0.5j, 40), capsys.readouterr().out
    np.testing.assert_equal(got, orbit(Z[0], 0.5j, 40))
    assert printed == capsys.readouterr().out != ""


def mixed(z, c):
    y = np.where(z.real > 0, z * c, np.array([1 - 2j, complex(-0.0, np.inf), 0.1j, 3])) @ z.T[:, :2].real
    return y[:, 0], abs(z).sum(), z.prod(0), z.max()


def test_the_text_form_gives_the_graph_back():
    concrete = tracer.function(mixed, strict=True).get_concrete_function(Z, 2j)
    for graph in (concrete.traced, concrete.optimized):
        parsed = tracer.ir.parse(str(graph))
        assert str(parsed) == str(graph)
        np.testing.assert_equal(*(tracer.ir.interpreter.run(g, Z, 2j) for g in (parsed, graph)))


def test_an_export_takes_and_gives_pairs(tmp_path):
    tracer.function(mixed).export(tmp_path / "mixed.onnx", Z, 1j, dynamic={"z": {0: "n"}})
    z = abs(np.vstack([Z, W]).real) + 0.25 + 1j * np.vstack([W, Z]).imag
    feeds = {"z": np.stack([z.real, z.imag], -1), "c": np.array([0.5, 2])}
    for got, want in zip(onnxruntime.InferenceSession(tmp_path / "mixed.onnx").run(None, feeds), mixed(z, 0.5 + 2j)):
        np.testing.assert_allclose(got, np.stack([want.real, want.imag], -1) if want.dtype == complex else want, 1e-14)


def test_dropping_the_imaginary_part_warns():
    with pytest.warns(np.exceptions.ComplexWarning):
        np.testing.assert_equal(tracer.function(lambda z: z.astype(float), strict=True)(Z), Z.real)


def test_a_python_complex_takes_a_float64_on_its_right_for_a_float():
    def f(x, z):
        return 1j * x[0], z - x[1], z / x[0], z * np.float64(2), z == x[0], x[0] * z, z + x.astype("f")[0], z ** x[0]

    x = np.array([2.0, 0.5])
    assert repr(tracer.function(f, strict=True)(x, 2 + 1j)) == repr(f(x, 2 + 1j))
    with pytest.raises(ZeroDivisionError):
        tracer.function(f, strict=True)(x * 0, 2 + 1j)
