"""Files hold the operators that runtimes look for, however they were spelled, and keep NumPy's NaNs and infinities."""

import math
import warnings

import numpy as np
import pytest
import scipy.special
from onnx_files import File, normal, with_specials

import tracer
from tracer import nn

BATCH = {"x": {0: "batch"}}
GAIN, BIAS = normal(64), normal(1, 64)[0]
ROOT = math.sqrt(2 / math.pi)


def top(x, axis=-1):
    return x.max(axis, keepdims=True)


def total(x, axis=-1):
    return x.sum(axis, keepdims=True)


def mean(x, axis=-1):
    return x.mean(axis, keepdims=True)


def softmax(x, axis=-1):
    e = np.exp(x - top(x, axis))
    return e / total(e, axis)


def softmax_without_keepdims(x):
    e = np.exp(x - np.max(x, axis=2)[:, :, None])
    return e * (1 / np.sum(e, axis=2))[..., np.newaxis]


def layer_norm(x):
    return (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * GAIN + BIAS


def layer_norm_by_hand(x):
    centred = x - total(x) / x.shape[-1]
    return BIAS + GAIN * centred * (1e-6 + mean(centred**2)) ** -0.5


def rms_norm(x):
    return GAIN * (x * (1 / np.sqrt(mean(np.square(x)) + 1e-6)))


ONE_OPERATOR = [
    ("Softmax", softmax),
    ("Softmax", lambda x: softmax(x, 1)),
    ("Softmax", softmax_without_keepdims),
    ("Softmax", lambda x: scipy.special.softmax(x, -1)),
    ("LogSoftmax", lambda x: x - top(x) - np.log(total(np.exp(x - top(x))))),
    ("LogSoftmax", lambda x: x - (np.log(total(np.exp(x - top(x)))) + top(x))),
    ("LayerNormalization", layer_norm),
    ("LayerNormalization", layer_norm_by_hand),
    ("LayerNormalization", lambda x: (x - mean(x, (1, 2))) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-3)),
    ("RMSNormalization", rms_norm),
    ("Gelu", lambda x: 0.5 * x * (1 + np.tanh(ROOT * (x + 0.044715 * x**3)))),
    ("Gelu", lambda x: x * (0.5 * (np.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)) + 1))),
    ("Gelu", lambda x: x / 2 * (1 + scipy.special.erf(x / math.sqrt(2)))),
    ("Gelu", lambda x: nn.operators.gelu(x)),
    ("Relu", lambda x: np.maximum(x, 0)),
    ("Relu", lambda x: np.clip(x, 0, None)),
    ("Relu", lambda x: np.where(x < 0, 0, x)),
    ("Clip", lambda x: np.clip(x, -1, 0.5)),
    ("Clip", lambda x: np.minimum(np.maximum(x, 0), 6)),
    ("Clip", lambda x: np.maximum(np.minimum(x, 1), -1)),
    ("Pad", lambda x: np.pad(x, [(0, 0), (1, 2), (3, 0)], constant_values=7)),
    ("Pad", lambda x: np.pad(x, [(2, 1), (0, 0), (0, 0)])),
    ("Pad", lambda x: np.pad(x, [(0, 0), (2, 2), (40, 63)], "reflect")),
    ("Pad", lambda x: np.pad(x, [(0, 0), (9, 0), (70, 100)], "edge")),
    ("Resize", lambda x: x.repeat(2, 1).repeat(3, 2)),
    ("ReduceMean", lambda x: x.mean(-1)),
    ("ReduceMean", lambda x: total(x, 1) / 5),
    ("ReduceL1", lambda x: abs(x).sum(-1)),
    ("ReduceL2", lambda x: np.linalg.norm(x, axis=-1, keepdims=True)),
    ("ReduceSumSquare", lambda x: (x**2).sum(1)),
]


@pytest.mark.parametrize(("operator", "function"), ONE_OPERATOR)
def test_one_operator(operator, function):
    x = normal(3, 5, 64)
    file = File(function, x, dynamic=BATCH, opset=23 if operator.startswith("RMS") else None)
    assert file.operators == {operator: 1}
    for given in (x, normal(1, 5, 64) * 9, x[:0], *with_specials(x)):
        file.agrees(given, tolerance=2e-6)


def test_wrapping():
    file = File(lambda x: np.pad(x, [(1, 1), (0, 5)], "wrap"), x := normal(3, 8))
    assert file.operators == {"Pad": 1}
    file.agrees(x)


def swapped_axes(x):
    e = np.exp(x - x.max(-1))
    return e / e.sum(-1)


# Each looks like an operator, and is not that.
LOOKALIKES = [
    ("Softmax", lambda x: np.exp(x) / total(np.exp(x))),
    ("Softmax", swapped_axes),
    ("Softmax", lambda x: np.exp(x - top(x, 0)) / total(np.exp(x - top(x, 0)))),
    ("LogSoftmax", lambda x: x - np.log(total(np.exp(x - top(x))))),
    ("LayerNormalization", lambda x: (x - mean(x)) / (x.std(-1, keepdims=True) + 0.1)),
    ("LayerNormalization", lambda x: (x - mean(x)) / np.sqrt(x.var(-1, ddof=1, keepdims=True) + 1e-5)),
    ("LayerNormalization", lambda x: (x - mean(x, 0)) / np.sqrt(x.var(0, keepdims=True) + 1e-5)),
    ("LayerNormalization", lambda x: (x - mean(x)) / np.sqrt(x.var(-1) + 1e-5)),
    ("RMSNormalization", rms_norm),
    ("Gelu", lambda x: 0.5 * x * (1 + np.tanh(0.8 * (x + 0.044715 * x**3)))),
    ("Gelu", lambda x: 0.5 * (1 + np.tanh(ROOT * (x + 0.044715 * x**3)))),
    ("Relu", lambda x: np.where(x > 0, x, 0)),
    ("Relu", lambda x: 1 / np.maximum(x, 0)),
    ("Clip", lambda x: np.minimum(np.maximum(x, 1), -1)),
    ("Pad", lambda x: np.pad(x, 70, "reflect")),
    ("Pad", lambda x: np.pad(x, 2, "symmetric")),
    ("Resize", lambda x: np.tile(x, (2, 2))),
]


@pytest.mark.parametrize(("operator", "function"), LOOKALIKES)
def test_lookalikes(operator, function):
    file = File(function, x := normal(64, 64))
    assert operator not in file.operators
    for given in (x, *with_specials(x)):
        file.agrees(given, tolerance=2e-6)


@pytest.mark.parametrize("function", [function for _, function in ONE_OPERATOR[:20]])
@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_other_dtypes_keep_their_accuracy(function, dtype):
    file = File(function, x := normal(3, 5, 64, dtype=dtype), opset=23)
    with warnings.catch_warnings(action="ignore"):
        for given in (x, *with_specials(x)):
            file.agrees(given, tolerance=1e-13 if dtype == np.float64 else 4e-3)


def test_a_softmax_over_very_many_is_accurate():
    x = np.zeros(3_000_000, np.float32)
    x[0] = 1
    File(softmax, x[:9], dynamic=BATCH).agrees(x, tolerance=1e-6)


def test_a_free_axis_of_a_matrix_may_be_long():
    def log_softmax(x):
        return x - top(x) - np.log(total(np.exp(x - top(x))))

    x = np.tile(np.float32([0, -2]), (2, 1_500_000))
    for function in (softmax, log_softmax):
        (found,) = File(function, x[:, :9], dynamic={"x": {1: "length"}})(x)
        np.testing.assert_allclose(found, function(x.astype(float)), rtol=1e-6)


def test_a_checked_size_keeps_a_softmax_in_float32():
    def short(x):
        assert x.shape[1] <= 1024
        return softmax(x)

    file = File(short, normal(2, 9), dynamic={"x": {1: "length"}})
    (node,) = [node for node in file.model.graph.node if node.op_type == "Softmax"]
    assert node.input == ["x"]


@pytest.mark.parametrize("shape", [(2, 3, 7, 8), (3, 7, 8)])
@pytest.mark.parametrize("mask", ["none", "added", "chosen"])
def test_attention(mask, shape):
    def attend(q, k, v):
        scores, sees = q @ k.mT / math.sqrt(8), np.tri(q.shape[-2], dtype=np.float32)
        scores = scores + (1 - sees) * -1e10 if mask == "added" else scores
        return softmax(np.where(sees, scores, -np.inf) if mask == "chosen" else scores) @ v

    q, k, v = normal(3, *shape)
    file = File(attend, q, k, v, opset=23, dynamic={name: {-2: "tokens"} for name in "qkv"})
    # onnxruntime's lets a NaN through a mask that chooses.
    assert ("Attention" in file.operators) == (mask != "chosen") != ("Softmax" in file.operators)
    for keys in (k, *with_specials(k)):
        file.agrees(q, keys, v, tolerance=2e-6)
    assert "Attention" not in File(attend, q, k, v).operators


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_weights_stay_narrow(dtype):
    weights, scale = (normal(256, 256) * 30).astype(dtype), normal(256)
    for function in (lambda x: x @ weights.astype(np.float32) * scale, lambda x: x @ (weights * scale).T):
        file = File(function, x := normal(2, 256))
        assert file.model.ByteSize() < 1.2 * weights.nbytes
        file.agrees(x, tolerance=1e-6)


def test_compare_shows_the_rewrites_and_an_option_stops_them():
    spec = tracer.Spec(("batch", 64), np.float32)
    assert "This is ONNX's `Softmax`." in tracer.function(softmax).compare(spec).to_text()
    with tracer.options(remapping=False):
        assert "Softmax" not in File(softmax, spec).operators


@pytest.mark.parametrize(
    "function",
    [lambda x: np.log(abs(x) + 1e-300), lambda x: -(abs(x) - 1e-60), lambda x: (x * (1 + 1e-9) - x) / (1 - 1e-9)],
)
def test_constants_that_vanish_in_float32_survive_onnxruntimes_optimizer(function):
    File(function, x := np.array([0.0, 1.0, 3.0])).agrees(x, tolerance=1e-15)
    File(function, x).agrees(0 * x)


ZEROS, TENTHS = np.float32([-0.0, 0.0, -0.0]), np.full((16, 300_000), 0.1, np.float32)


def written_into_nothing(x):
    y = x.copy()
    y[0:0] = x[:1] * 2
    return y


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.clip(np.maximum(x, 0), 0.1, 6), normal(5, dtype=float)),
        (lambda x: 1 / (np.maximum(x, 0) + np.maximum(2 * x, 0)), ZEROS),
        (lambda x: np.arctan2(np.where(x < 1, x, -x) - abs(x), -1), ZEROS),
        (lambda x: (x.sum(1) / np.float64(3)).astype(np.int64), np.float32([[1e9, 0, 0]])),
        (lambda x: (x.T * (x[0] * 0 + 1)[:, None]).sum(0), TENTHS),
        (lambda x: (x.T * 2 + x[:, 0]).sum(0), TENTHS),
        (lambda x: np.fft.irfft(x), np.array([complex(1, np.nan), 2 + 1j, complex(3, np.inf)])),
        (lambda x: np.fft.irfft(x, 262), np.array([complex(1, np.nan), 2 + 1j])),
        (written_into_nothing, normal(2)),
    ],
)
def test_edges(function, x):
    File(function, x).agrees(x, tolerance=1e-6)


def test_attention_over_a_row_that_the_least_float_masks():
    def attend(q, sees):
        return softmax(q @ q.T + np.where(sees, np.float32(0), np.finfo(np.float32).min)) @ q

    File(attend, q := normal(4, 8), np.ones((4, 4), bool), opset=23).agrees(q, np.tri(4, k=-1) > 0, tolerance=1e-6)


def test_a_free_number_of_tiny_images_is_not_resized():
    assert "Resize" not in File(lambda x: x.repeat(2, 1).repeat(2, 2), normal(3, 2, 2), dynamic=BATCH).operators
