"""Sorting, linear algebra and FFTs as standard operators: exported to plain onnxruntime, and with `kernels` off."""

import numpy as np
import onnx
import onnxruntime
import pytest
from comparing import assert_same, check

import tracer
from tracer import Spec
from tracer.ir import parse


@pytest.fixture
def random():
    return np.random.default_rng(0)


def exported(function, *examples):
    model = tracer.function(function, strict=True).get_concrete_function(*examples).to_onnx()
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda *arrays: session.run(None, {item.name: x for item, x in zip(session.get_inputs(), arrays)})


def assert_close(results, wanted, ulps):
    for got, want in zip(results, map(np.asarray, wanted), strict=True):
        want = np.stack([want.real, want.imag], -1) if want.dtype.kind == "c" else want
        scale = (
            np.finfo(want.dtype).eps * np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
        )
        assert_same(got, want, atol=ulps * scale)


def ordering(x, y):
    table = np.sort(y)
    found = np.sort(x, 0), np.argsort(x, stable=True), np.median(x, 0), np.searchsorted(table, x), np.isin(x, y)
    found += (*np.unique(x, True, True, True), np.lexsort((y, y > 0)), np.digitize(x, [-1, 0, 2]), np.setdiff1d(x, y))
    return (*found, np.percentile(x, [10, 50], 1), np.partition(x, 1)[:, 1], np.interp(y, [0, 1, 2], [5, 3, 4]))


@pytest.mark.parametrize(("dtype", "free"), [("float32", True), ("int16", False)])
def test_sorting_and_searching(random, dtype, free):
    def arguments(n):
        x, y = (random.integers(-4, 5, shape).astype(dtype) for shape in [(n, 3), n])
        if dtype == "float32":
            x[:1, 0] = np.nan
        return x, y

    run = exported(ordering, *([Spec(("n", 3), dtype), Spec(("n",), dtype)] if free else arguments(20)))
    for n in (20, 1, 6) if free else (20,):
        x, y = arguments(n)
        assert_close(run(x, y), ordering(x, y), 0)


def algebra(a, b):
    positive = a @ a.mT
    return (
        np.linalg.solve(a, b),
        np.linalg.inv(a),
        np.linalg.cholesky(positive),
        *np.linalg.slogdet(a),
        np.linalg.det(a),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_linear_algebra(random, dtype):
    run = exported(algebra, Spec(("k", "n", "n"), dtype), Spec(("n",), dtype))
    for k, n in [(3, 4), (1, 40), (2, 1), (0, 3), (2, 0)]:
        a = (np.linalg.qr(random.normal(size=(k, n, n))).Q * random.uniform(0.7, 1.4, n)).astype(dtype)
        b = random.normal(size=n).astype(dtype)
        (*found, logarithm, determinant), (*wanted, wanted_logarithm, wanted_determinant) = run(a, b), algebra(a, b)
        assert_close(found, wanted, 32)
        # Rounding each element once moves the logarithm by up to this, however small it is. Both sides do so.
        sensitivity = np.abs(np.linalg.inv(a).mT * a).sum(axis=(1, 2)).max(initial=0)
        bound = 2 * sensitivity * np.finfo(dtype).eps
        assert_same(logarithm, wanted_logarithm, atol=bound)
        assert_same(determinant, wanted_determinant, rtol=bound)
    with pytest.raises(Exception, match="Singular matrix"):
        run(np.ones((1, 2, 2), dtype), np.ones(2, dtype))


def spectra(x):
    half = np.fft.rfft(x, norm="ortho")
    return np.fft.fft(x), half, np.fft.irfft(half * 1j, x.shape[-1]), np.fft.ifft2(half), np.fft.fftfreq(x.shape[-1])


@pytest.mark.parametrize(("dtype", "length"), [("float64", "n"), ("float32", 1000), ("float64", 64)])
def test_transforms_stay_accurate_at_any_length(random, dtype, length):
    run = exported(spectra, Spec((2, length), dtype))
    for n in (1, 2, 15, 16, 1009) if length == "n" else (length,):
        x = random.normal(size=(2, n)).astype(dtype)
        assert_close(run(x), spectra(x), 16)


def test_what_cannot_export_says_so_by_name_and_line(tmp_path):
    def spectrum(a):
        return np.linalg.eigvalsh(a)

    line = spectrum.__code__.co_firstlineno + 1
    with pytest.raises(tracer.TraceError, match=rf"(?s)(?=.*eigvalsh)(?=.*test_routines.py:{line})"):
        tracer.function(spectrum).export(tmp_path / "model.onnx", np.eye(2))


@pytest.mark.parametrize("kernels", [True, False])
def test_a_failed_factorization_raises_linalgerror(kernels):
    def iterate(a, x):
        for _ in range(5):
            x = np.linalg.solve(np.linalg.cholesky(a), np.sort(x)) + np.fft.fft(x).real
        return x

    calls = [(a, np.array([2.0, 1])) for a in (np.array([[2.0, 1], [1, 3]]), np.ones((2, 2)))]
    check(iterate, *calls, rtol=1e-13, raises=np.linalg.LinAlgError, kernels=kernels)


def test_a_singular_matrix_raises_linalgerror_after_an_effect(capsys):
    @tracer.function(strict=True)
    def invert(a):
        print("inverting")
        return np.linalg.inv(a)

    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        invert(np.zeros((2, 2)))
    assert capsys.readouterr().out == "inverting\n"


@pytest.mark.parametrize(("function", "example"), [(algebra, [np.eye(2), np.ones(2)]), (spectra, [Spec((2, "n"))])])
def test_graphs_survive_the_text_form(function, example):
    text = str(tracer.function(function).get_concrete_function(*example).traced)
    assert str(parse(text)) == text
