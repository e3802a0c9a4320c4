"""Gradients through ONNX models, against differences of what onnxruntime computes."""

import catalogue
import numpy as np
import onnx
import pytest
from onnx_text import model

import tracer
from tracer import nn
from tracer.api.model_formulas import FORMULAS
from tracer.backends.models.lifting import ELEMENTWISE

RANDOM = np.random.default_rng(0)
X = (RANDOM.permutation(48).reshape(2, 2, 3, 4) / 16 - 1.47).astype(np.float32)
WEIGHTS = {
    name: RANDOM.normal(size=shape).astype(np.float32)
    for name, shape in {"k": (2, 1, 2, 2), "m": (5, 24), "two": 2, "four": 4}.items()
}
WEIGHTS |= {
    "half": np.float32(0.5),
    "positive": np.float32([2, 3]),
    "picks": np.array([[[[2, 0]]]]),
    "zero": np.array(0),
}
WEIGHTS |= {
    "one": np.array([1]),
    "last": np.array([-1]),
    "far": np.array([-99]),
    "ends": np.array([0, 0, 1, 0, 0, 1, 0, 2]),
}
ACTIVATIONS = "Relu LeakyRelu Elu Sigmoid Softplus HardSigmoid HardSwish Erf Gelu Softmax LogSoftmax Dropout Tanh Trilu"
REDUCTIONS = [op for op in FORMULAS if op.startswith("Reduce")]
BODIES = [
    *(f"y = {op}(x)" for op in [*ACTIVATIONS.split(), "GlobalAveragePool", "GlobalMaxPool", "Transpose"]),
    *(f"y = {op}<keepdims=0>(x, last)" for op in REDUCTIONS),
    'y = Gelu<approximate="tanh">(x)',
    "a = PRelu(x, four) b = Clip(a, , half) c = Max(b, x, half) y = Sum(a, b, c)",
    "a = Exp(x) b = Pow(a, one) c = Reciprocal(b) d = Div(x, c) e = Cast<to=11>(d) y = CastLike(e, x)",
    "a = Flatten(x) y = Gemm<transB=1, alpha=0.5, beta=2.0>(a, m, half)",
    "y = MatMul(x, four)",
    'a = Mod<fmod=1>(x, half) y = Einsum<equation="abcd,d->ac">(a, four)',
    "y = Attention<is_causal=1>(x, x, x)",
    "y = InstanceNormalization(x, two, positive)",
    'y = Conv<group=2, auto_pad="SAME_LOWER", strides=[2, 1]>(x, k)',
    "y = ConvTranspose<group=2, pads=[1, 0, 0, 1], strides=[1, 2], output_padding=[0, 1]>(x, k, two)",
    "y = MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(x)",
    "y = LayerNormalization(x, four, four)",
    "y = BatchNormalization(x, two, two, two, positive)",
    "y = Conv<group=2, pads=[1, 0, 0, 1], strides=[1, 2]>(x, k, two)",
    "y = MaxPool<kernel_shape=[2, 2], pads=[1, 0, 1, 0]>(x)",
    "y = AveragePool<kernel_shape=[2, 3], pads=[1, 1, 1, 1], strides=[2, 1]>(x)",
    "s = Shape<end=1>(x) t = Concat<axis=0>(s, last) a = Reshape(x, t) b = Unsqueeze(a, one) y = Squeeze(b)",
    "s = Shape(x) a = ConstantOfShape(s) b = Expand(four, s) c = Add(a, b) d = Mul(c, x) y = Tile(d, s)",
    "s = Shape(x) n = Gather(s, zero) u = Squeeze(one) r = Range(zero, n, u) y = Gather<axis=-1>(x, r)",
    "a, b = Split<axis=2, num_outputs=2>(x) y = Mul(a, b)",
    "y = Slice(x, last, far, last, last)",
    "y = Pad(x, ends, half)",
    "y = GatherElements<axis=3>(x, picks)",
]


def loaded(tmp_path, body, opset=23):
    proto = model(f"g (float[n, 2, 3, 4] x) => (float[] y) {{ {body} }}", opset, **WEIGHTS)
    onnx.save(proto, path := tmp_path / "model.onnx")
    return tracer.load(path)


def assert_has_gradient(function, x):
    def total(x):
        y = function(x)
        return (y * np.cos(np.arange(y.size)).reshape(y.shape)).sum()

    nudges = np.eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape) / 256
    wanted = np.reshape([(total(x + nudge) - total(x - nudge)) * 128 for nudge in nudges], x.shape)
    np.testing.assert_allclose(tracer.grad(total)(x), wanted, atol=2e-3 * abs(wanted).max())


@pytest.mark.parametrize("body", BODIES)
def test_operators(tmp_path, body):
    with catalogue.interpreted():
        assert_has_gradient(loaded(tmp_path, body), X)


def test_every_formula_is_tried():
    assert not [op for op in FORMULAS.keys() - ELEMENTWISE.keys() if not any(f"= {op}" in body for body in BODIES)]


def test_an_old_softmax_spans_several_axes(tmp_path):
    assert_has_gradient(loaded(tmp_path, "y = Softmax(x)", 11), X)


@pytest.mark.slow
def test_an_exported_network_at_several_sizes(tmp_path):
    net = nn.HybridSequential(nn.Conv2D(3, 2, activation="tanh"), nn.BatchNorm(), nn.Dense(4, "gelu"), nn.LayerNorm())
    net.initialize(nn.init.Xavier())
    net.export(path := tmp_path / "net.onnx", X)
    ours, theirs = (tracer.grad(lambda x, f=f: np.sin(f(x)).sum()) for f in (net, tracer.load(path)))
    for x in (X, X[:1], np.concatenate([X, -X])):
        np.testing.assert_allclose(theirs(x), ours(x), atol=1e-5)


def test_an_old_batch_norm_in_training_mode_is_refused(tmp_path):
    function = loaded(tmp_path, "y, a, b, c, d = BatchNormalization(x, two, two, two, positive)", 9)
    with pytest.raises(tracer.TraceError, match="BatchNormalization, with training_mode"):
        tracer.grad(lambda x: function(x).sum())(X)


def test_an_unknown_operator_is_named_only_if_a_gradient_needs_it(tmp_path):
    function = loaded(tmp_path, "y = Selu(x)")
    with pytest.raises(tracer.TraceError, match=r"model.onnx, because of its operator Selu"):
        tracer.grad(lambda x: function(x).sum())(X)
    assert tracer.grad(lambda w, x: w * function(x).sum())(1.0, X) == pytest.approx(function(X).sum(), rel=1e-5)
