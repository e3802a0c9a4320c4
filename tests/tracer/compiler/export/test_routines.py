"""Sorting, linear algebra and FFTs as standard operators: exported to plain onnxruntime, and with `kernels` off."""

import numpy as np
import onnx
import onnxruntime
import pytest
from comparing import assert_same, check
from onnx.reference import ReferenceEvaluator

import tracer
from tracer import Spec
from tracer.backends.standard.lowering import rotations
from tracer.backends.standard.lowering.routines import ROUTINES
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


def hard_matrices(random, rows, columns, dtype):
    i, j = np.indices((rows, columns))
    x, rank, limits = random.normal(size=i.shape), min(i.shape), np.finfo(dtype)
    u, v = (np.linalg.qr(random.normal(size=(size, rank))).Q for size in i.shape)
    plain = [x, 0 * x, 1 + 0 * x, i == j, abs(i - j) == 1, i + j, 1 / (1 + i + j), x > 1, u @ v.T, u[:, :1] @ v.T[:1]]
    scaled = [x / 1000 * limits.max, x * limits.tiny * 1000, x * 0.3**i, x * 0.3**j]
    return np.array([*plain, *scaled], dtype)


def assert_factors(a, u, values, vt, wanted):
    """Signs and bases are open, so the vectors are held to what defines them."""
    bound = 32 * np.finfo(a.dtype).eps
    assert u.dtype == values.dtype == vt.dtype == a.dtype
    a, u, values, vt = (x.astype(float) for x in (a, u, values, vt))
    largest, rank = np.abs(wanted).max(-1, keepdims=True, initial=0), values.shape[-1]
    assert (np.abs(values - wanted) <= bound * largest).all()
    assert (np.abs(u[..., :rank] * values[..., None, :] @ vt[..., :rank, :] - a) <= bound * largest[..., None]).all()
    for products in (u.mT @ u, vt @ vt.mT):
        assert (np.abs(products - np.eye(products.shape[-1])) <= bound).all()


@pytest.mark.parametrize(
    ("shape", "dtype", "full"),
    [
        ((1, 1), "f8", True),
        ((3, 3), "f4", True),
        ((7, 2), "f8", True),
        ((5, 12), "f8", False),
        ((70, 9), "f4", False),
        ((3, 0), "f8", True),
        (("n", 3), "f8", True),
        ((4, "n"), "f8", False),
    ],
)
def test_svd(random, shape, dtype, full):
    run = exported(lambda a: np.linalg.svd(a, full), Spec(("k", *shape), dtype))
    for n in (0, 2, 9) if "n" in shape else (None,):
        matrices = hard_matrices(random, *(n if size == "n" else size for size in shape), dtype)
        for a in (matrices, matrices[:0]):
            found, wanted = run(a), np.linalg.svd(a, full)
            assert [x.shape for x in found] == [x.shape for x in wanted]
            assert_factors(a, *found, wanted.S)


@pytest.mark.parametrize(("n", "dtype", "triangle"), [(1, "f8", "L"), (3, "f4", "U"), (10, "f8", "L")])
def test_eigh_reads_one_triangle(random, n, dtype, triangle):
    run = exported(lambda a: np.linalg.eigh(a, triangle), Spec(("k", n, n), dtype))
    lower = np.tril(hard_matrices(random, n, n, dtype))
    a, given = lower + np.tril(lower, -1).mT, np.where(np.tri(n), lower, np.nan)
    values, vectors = run(given if triangle == "L" else given.mT.copy())
    assert_factors(a, vectors, values, vectors.mT, np.linalg.eigvalsh(a))


def resting_on_svd(a, b):
    linalg, square = np.linalg, a.T @ a - np.eye(3, dtype=a.dtype)
    found = linalg.pinv(a, rtol=None), linalg.matrix_rank(a), linalg.matrix_rank(a, 2.0), linalg.norm(a, 2)
    found += linalg.norm(a, "nuc"), linalg.cond(square), linalg.pinv(square, hermitian=True), linalg.eigvalsh(square)
    return *found, linalg.svdvals(a), *linalg.lstsq(a, b, 1e-5), *linalg.lstsq(a, b[:, 0])[:3:2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_what_rests_on_svd(random, dtype):
    run = exported(resting_on_svd, Spec(("n", 3), dtype), Spec(("n", 2), dtype))
    for n, mask in [(8, 1), (3, 1), (2, 1), (8, [1, 0, 1]), (8, 0)]:
        a, b = (random.normal(size=(n, 3)) * mask).astype(dtype), random.normal(size=(n, 2)).astype(dtype)
        assert_close(run(a, b), resting_on_svd(a, b), 256)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_decomposition_of_what_is_not_finite_fails_a_check(bad):
    with pytest.raises(Exception, match="svd of a matrix that is not finite"):
        exported(lambda a: np.linalg.svdvals(a), np.eye(2))(np.diag([1, bad]))


@pytest.mark.parametrize("shape", [(65, 65), ("n", "n")])
def test_the_limit_of_decompositions_is_named(shape):
    with pytest.raises(tracer.TraceError, match=r"eigvalsh exports only .* at most 64"):
        exported(lambda a: np.linalg.eigvalsh(a), Spec(shape))


def test_a_constant_matrix_has_no_limit(random):
    a, b = random.normal(size=(200, 70)), random.normal(size=200)
    assert_close(exported(lambda b: np.linalg.lstsq(a, b), b)(b), np.linalg.lstsq(a, b), 64)


def decompositions(a):
    return *np.linalg.svd(a), *np.linalg.eigh(a)


def test_export_accepts_other_signs_and_bases(random, tmp_path):
    a = hard_matrices(random, 4, 4, "f8")[:10]
    tracer.function(decompositions).export(tmp_path / "model.onnx", a, dynamic={"a": {0: "k"}})
    for runtime in (onnxruntime.InferenceSession, ReferenceEvaluator):
        found = runtime(str(tmp_path / "model.onnx")).run(None, {"a": a})
        assert_factors(a, *found[:3], np.linalg.svdvals(a))
        assert not np.allclose(found[0], np.linalg.svd(a).U)


def test_decompositions_run_in_openvino(random, tmp_path):
    openvino = pytest.importorskip("openvino")
    a, path = hard_matrices(random, 5, 5, "f4"), tmp_path / "model.onnx"
    a = np.tril(a) + np.tril(a, -1).mT
    tracer.function(decompositions).export(path, a, dynamic={"a": {0: "k"}})
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    u, singular, vt, values, vectors = model(a).to_tuple()
    assert_factors(a, u, singular, vt, np.linalg.svdvals(a))
    assert_factors(a, vectors, values, vectors.mT, np.linalg.eigvalsh(a))


@pytest.mark.parametrize("fault", [lambda x: x * 1.001, lambda x: -x, lambda x: x.take([1, 0, 2], 1)])
def test_export_rejects_wrong_vectors(random, tmp_path, monkeypatch, fault):
    completed = rotations._completed
    monkeypatch.setattr(rotations, "_completed", lambda *arguments: fault(completed(*arguments)))
    with pytest.raises(tracer.TraceError, match="in the file and"):
        tracer.function(lambda a: np.linalg.svd(a).U).export(tmp_path / "model.onnx", random.normal(size=(5, 3, 3)))


def test_other_signs_do_not_excuse_a_wrong_result(random, tmp_path, monkeypatch):
    monkeypatch.setitem(ROUTINES, "det", lambda node, a, det=ROUTINES["det"]: [det(node, a)[0] * 1.001])
    scaled = tracer.function(lambda a: np.linalg.svd(a).U * np.linalg.det(a)[:, None, None])
    with pytest.raises(tracer.TraceError, match="in the file and"):
        scaled.export(tmp_path / "model.onnx", random.normal(size=(5, 3, 3)))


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
        return np.linalg.eigvals(a)

    line = spectrum.__code__.co_firstlineno + 1
    with pytest.raises(tracer.TraceError, match=rf"(?s)(?=.*eigvals)(?=.*test_routines.py:{line})"):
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
