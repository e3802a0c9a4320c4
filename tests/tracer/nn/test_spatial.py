"""Convolutions and pooling: against their definitions, finite differences, and PyTorch where it is installed."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tracer
from tracer.nn.spatial import average_pool, convolve, max_pool

RNG = np.random.default_rng(0)
# The shapes of the input and the weight, then the strides, the padding, the dilation and the groups.
CONVOLUTIONS = [
    ((2, 4, 7, 6), (6, 2, 3, 2), (2, 1), (1, 2), (1, 2), 2),
    ((9, 3, 9), (4, 3, 2), (3,), (1,), (1,), 1),
    ((64, 2, 4, 8), (3, 2, 3, 3), (2, 2), (1, 1), (1, 1), 1),
    ((1, 2, 4, 5, 4), (2, 1, 2, 3, 1), (2, 2, 3), (0, 1, 2), (2, 1, 1), 2),
]
# The shape of the input, then the window, the strides, the padding and ceil_mode.
POOLS = [
    ((2, 3, 6, 7), (3, 2), (2, 2), (1, 0), True),
    ((9, 2, 8), (3,), (2,), (1,), False),
    ((2, 2, 5, 7), (2, 2), (3, 2), (1, 1), True),
]
X, W = RNG.normal(size=(8, 2, 6, 5)), RNG.normal(size=(4, 2, 3, 2))
STEPS = (2, 1), (1, 1), (1, 1)


def compiled(function, **options):
    return tracer.function(function, strict=True, options=options)


def network(x, w):
    h = np.tanh(convolve(x, w, *STEPS))
    return average_pool(max_pool(h, (2, 2), (1, 2), (1, 0)), (3, 2), (2, 2), (1, 0), ceil_mode=True)


def loss(x, w):
    return np.sin(network(x, w)).sum()


def slope(function, operands, directions, step=1e-6):
    above, below = (np.asarray(function(*(x + t * d for x, d in zip(operands, directions)))) for t in (step, -step))
    return (above - below) / (2 * step)


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_a_convolution_is_its_definition_and_its_gradients_are_its_adjoints(case):
    shape, kernel, strides, padding, dilation, groups = case
    x, w = RNG.normal(size=shape), RNG.normal(size=kernel)
    y = convolve(x, w, *case[2:])
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding)])
    for out, *place in np.ndindex(y.shape[1:]):
        first = out // (kernel[0] // groups) * kernel[1]
        window = (slice(i * s, i * s + k * d, d) for i, s, k, d in zip(place, strides, kernel[2:], dilation))
        terms = padded[:, first : first + kernel[1], *window] * w[out]
        assert abs(y[:, out, *place] - terms.reshape(len(x), -1).sum(1)).max() < 1e-12

    def forward_and_back(x, w, g):
        y, back = tracer.vjp(lambda x, w: convolve(x, w, *case[2:]), x, w)
        return y, *back(g)

    g, dx, dw = (RNG.normal(size=a.shape) for a in (y, x, w))
    for kernels in (True, False):
        got, of_x, of_w = compiled(forward_and_back, kernels=kernels)(x, w, g)
        np.testing.assert_allclose(got, y, atol=1e-12)
        assert np.vdot(of_x, dx) == pytest.approx(np.vdot(g, convolve(dx, w, *case[2:])), rel=1e-10)
        assert np.vdot(of_w, dw) == pytest.approx(np.vdot(g, convolve(x, dw, *case[2:])), rel=1e-10)


def test_pooling_at_the_edges():
    x = -np.arange(1.0, 7.0).reshape(1, 1, 6)
    assert max_pool(x, (3,), (2,), (1,)).tolist() == [[[-1, -2, -4]]]
    assert max_pool(x, (3,), (2,), (1,), ceil_mode=True).tolist() == [[[-1, -2, -4, -6]]]
    assert max_pool(x, (2,), (3,), (0,), ceil_mode=True).tolist() == [[[-1, -4]]]
    assert average_pool(x, (3,), (2,), (1,), True).tolist() == [[[-1, -3, -5, -3]]]
    assert average_pool(x, (3,), (2,), (1,), True, count_include_pad=False).tolist() == [[[-1.5, -3, -5, -6]]]


def test_a_tie_gives_its_gradient_to_the_first_element_and_never_to_the_padding():
    x = np.array([[[[1, 1, -np.inf], [1, 1, -np.inf], [0, 2, 2]]]])
    with tracer.options(kernels=False):
        gradient = tracer.grad(lambda x: max_pool(x, (2, 2), (2, 2), (0, 0), ceil_mode=True).sum())(x)
    assert gradient.tolist() == [[[[1, 0, 1], [0, 0, 0], [0, 1, 1]]]]


@pytest.mark.slow
def test_first_and_second_derivatives_match_finite_differences():
    directions = tuple(RNG.normal(size=x.shape) for x in (X, W))
    gradients = compiled(tracer.grad(loss, (0, 1)))
    assert sum(map(np.vdot, gradients(X, W), directions)) == pytest.approx(slope(loss, (X, W), directions), rel=1e-6)
    with tracer.options(kernels=False):
        _, products = tracer.jvp(tracer.grad(loss, (0, 1)), (X, W), directions)
    for n, product in enumerate(products):
        np.testing.assert_allclose(product, slope(lambda *xs, n=n: gradients(*xs)[n], (X, W), directions), atol=1e-6)


def test_vmap_over_examples_and_over_weights():
    with tracer.options(kernels=False):
        each = tracer.vmap(tracer.grad(loss, (0, 1)), (0, None))(X.reshape(4, 2, 2, 6, 5), W)
        of_x, of_w = tracer.grad(loss, (0, 1))(X, W)
        by_weight = tracer.vmap(network, (None, 0))(X, np.stack([W, -W]))
    np.testing.assert_allclose(each[0].reshape(X.shape), of_x, atol=1e-12)
    np.testing.assert_allclose(each[1].sum(0), of_w, atol=1e-12)
    np.testing.assert_allclose(by_weight, [network(X, W), network(X, -W)], atol=1e-12)


@pytest.mark.parametrize("kernels", [True, False])
def test_one_trace_serves_any_batch_and_image_size(kernels):
    specs = [tracer.Spec(("batch", 2, "height", "width"), "float32"), tracer.Spec(W.shape, "float32")]
    f = tracer.function(network, strict=True, input_signature=specs, options={"kernels": kernels})
    w = W.astype("float32")
    for shape in (3, 2, 6, 5), (0, 2, 6, 5), (1, 2, 9, 8):
        x = RNG.normal(size=shape).astype("float32")
        np.testing.assert_allclose(f(x, w), network(x, w), atol=1e-5, strict=True)
    with pytest.raises(ValueError, match="does not fit"):
        f(np.zeros((1, 2, 0, 5), "float32"), w)


def test_an_export_has_the_usual_operators_and_a_free_batch_size(tmp_path):
    x, w, path = X.astype("float32"), W.astype("float32"), tmp_path / "network.onnx"
    compiled(network).export(path, x, w, dynamic={"x": {0: "batch"}})
    onnx.checker.check_model(path, full_check=True)
    assert {"Conv", "MaxPool", "AveragePool"} <= {node.op_type for node in onnx.load(path).graph.node}
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": x[:3], "w": w})
    np.testing.assert_allclose(y, network(x[:3], w), atol=1e-5)


def test_forward_and_backward_on_a_gpu(gpu):
    operands, both = (X.astype("float32"), W.astype("float32")), tracer.value_and_grad(loss, (0, 1))
    value, gradients = tracer.function(both, strict=True, providers=gpu)(*operands)
    assert value == pytest.approx(loss(X, W), abs=1e-3)
    for got, wanted in zip(gradients, compiled(both, kernels=False)(*operands)[1]):
        np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_dtypes_are_promoted_as_by_numpy():
    def mixed(x, w):
        return convolve(x.astype("uint8"), w, *STEPS), max_pool(w.astype("float16"), (2, 2), (1, 1), (0, 0))

    operands = abs(X), W.astype("float32")
    assert [y.dtype for y in mixed(*operands)] == ["float32", "float16"]
    for got, wanted in zip(compiled(mixed, kernels=False)(*operands), mixed(*operands)):
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: convolve(x[0], W, *STEPS), ValueError, "takes 4 axes"),
        (lambda x: convolve(x, W[0, 0], *STEPS), ValueError, "weight has the shape"),
        (lambda x: convolve(x[:, :1], W, *STEPS), ValueError, "takes 2 channels"),
        (lambda x: convolve(x, W, *STEPS, groups=3), ValueError, "into 3 groups"),
        (lambda x: convolve(x, W, (1, 0), (0, 0), (1, 1)), ValueError, "strides must hold"),
        (lambda x: convolve(x, W, (1, 1), 0, (1, 1)), ValueError, "padding must hold"),
        (lambda x: convolve(x, W, (1, 1), (0, 0), (3, 1)), ValueError, "does not fit"),
        (lambda x: max_pool(x, (2, 2), (1, 1), (2, 0)), ValueError, "less than its window"),
        (lambda x: average_pool(x, (2,), (1,), (0,)), ValueError, "takes 3 axes"),
        (lambda x: max_pool(x > 0, (2, 2), (1, 1), (0, 0)), TypeError, "not bool"),
    ],
)
def test_bad_arguments_are_named(function, error, message):
    for form in function, compiled(function):
        with pytest.raises(error, match=message):
            form(X)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_and_gradients_are_pytorchs(dtype, kernels):
    torch = pytest.importorskip("torch")

    def compare(ours, name, shapes, steps, their_steps):
        # Few distinct values make ties.
        operands = [(RNG.integers(-2, 3, shape) / 4).astype(dtype) for shape in shapes]
        tensors = [torch.tensor(x, requires_grad=True) for x in operands]
        wanted = getattr(torch.nn.functional, f"{name}{len(shapes[0]) - 2}d")(*tensors, *their_steps)
        wanted.sin().sum().backward()
        gradient = tracer.grad(lambda xs: np.sin(ours(*xs, *steps)).sum())
        y, gradients = compiled(lambda xs: (ours(*xs, *steps), gradient(xs)), kernels=kernels)(operands)
        for got, theirs in zip([y, *gradients], [wanted.detach(), *(x.grad for x in tensors)]):
            np.testing.assert_allclose(got, theirs.numpy(), atol=1000 * np.finfo(dtype).eps, strict=True)

    for case in CONVOLUTIONS:
        compare(convolve, "conv", case[:2], case[2:], (None, *case[2:]))
    for shape, *steps in POOLS:
        compare(max_pool, "max_pool", [shape], steps, (*steps[:3], 1, steps[3]))
        for counts_padding in (True, False):
            compare(average_pool, "avg_pool", [shape], (*steps, counts_padding), (*steps, counts_padding))


def test_an_export_gives_conv_its_bias(tmp_path):
    weight, bias = np.ones((4, 3, 3), "f"), np.arange(4, dtype="f")
    layer = tracer.function(lambda x: convolve(x, weight, (1,), (0,), (1,)) + bias[:, None], strict=True)
    layer.export(tmp_path / "layer.onnx", tracer.Spec(("n", 3, 9)))
    assert [node.op_type for node in onnx.load(tmp_path / "layer.onnx").graph.node] == ["Conv"]
