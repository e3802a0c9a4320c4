import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import tracer


def weights(dtype=ml_dtypes.bfloat16, n=4):
    random = np.random.default_rng(n)
    w, x = random.integers(-8, 8, (2, n, n)) / 4
    return {"w": w.astype(dtype), "x": x.astype("f4"), "i": np.array([2, 0, 1])}


def test_captured_weights_compile_and_export(tmp_path):
    w, x, _ = weights(n=8).values()
    f = tracer.function(lambda x: x @ w.astype(np.float32), strict=True)
    np.testing.assert_array_equal(f(x), x @ w.astype(np.float32))
    w[0] = 3
    np.testing.assert_array_equal(f(x), x @ w.astype(np.float32))
    f.export(tmp_path / "f.onnx", x)
    (got,) = onnxruntime.InferenceSession(tmp_path / "f.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(got, f(x))


def test_an_argument_is_not_exported_as_a_constant(tmp_path):
    with pytest.raises(tracer.TraceError):
        tracer.function(lambda w, x, i: w * x).export(tmp_path / "f.onnx", *weights().values())


def test_every_bit_pattern_widens_exactly():
    w = np.arange(2**16, dtype="u2").view(ml_dtypes.bfloat16)
    assert tracer.function(lambda w: w.astype("f4"), strict=True)(w).tobytes() == w.astype("f4").tobytes()


def test_moves_and_promotion(lines):
    text = """
        w[i].astype("f4")  |  w.T.reshape(-1)[::2].astype(float)  |  w[1]  |  w[1, 2]  |  float(w[0, 0])
        w.view("u1")  |  w.astype("f4", order="F")
        x * w  |  w + x.astype(float)  |  x @ w.T  |  w @ w  |  np.dot(x, w)  |  np.einsum("ij,kj", x, w)  |  x < w
        np.concatenate([w, w])  |  np.where(x > 0, w, x)  |  np.asarray(w, "f4")  |  w.dtype == ml_dtypes.bfloat16
    """
    lines.agree(text, weights(), weights(ml_dtypes.float8_e4m3fn, 5))


def test_writes(lines):
    lines.each("x += w; x[0] = w[1]; w[0] = w[2]; w[1, 1] = 0.3; x", weights())


def test_nothing_is_computed_in_a_small_float(lines):
    lines.refused("w * 2  |  w + w  |  w.sum()  |  np.exp(w)  |  x.astype(w.dtype)  |  w.astype(int)  |  -w", weights())
