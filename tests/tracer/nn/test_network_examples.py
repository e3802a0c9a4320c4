"""The two examples, and their networks in plain onnxruntime and on a GPU provider."""

import gzip
import runpy
import types
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tracer import autograd, nn
from tracer.nn.devices import gpu as gpu_device

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.normal(size=(5, 1, 28, 28)).astype(np.float32), RANDOM.integers(0, 10, 5)


def example(name):
    return types.SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "examples" / f"{name}.py")))


def test_both_min_max_layers_stretch_their_input():
    layers = example("custom_layers")
    (hybrid := layers.HybridMinMax()).hybridize(strict=True)
    for layer in (layers.MinMax(), hybrid):
        np.testing.assert_allclose(layer(np.arange(1.0, 7)), [0, 0.2, 0.4, 0.6, 0.8, 1])
        assert not layer(np.ones(6)).any()


def test_a_scaled_dense_layer_trains_its_weights_alone():
    layer, x = example("custom_layers").ScaledDense(3, [2.0]), np.ones((1, 2))
    layer.initialize(nn.init.Constant(1))
    with autograd.record():
        y = layer(x)
    y.backward()
    nn.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert (y.tolist(), layer(x).tolist(), layer.scales.data().tolist()) == ([[4] * 3], [[-4] * 3], [2])


@pytest.mark.slow
def test_the_custom_layers_learn(capsys):
    example("custom_layers").main()
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if line.startswith("step")]
    assert losses[-1] < losses[0] / 10


def test_idx_files_are_read(tmp_path):
    mnist, digits = example("mnist_hooks"), RANDOM.integers(0, 256, (3, 28, 28), np.uint8)
    images = b"\0\0\x08\x03" + np.array(digits.shape, ">u4").tobytes() + digits.tobytes()
    for name in ("train", "t10k"):
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{name}-labels.idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x03\x07\x00\x09")
    x, labels = mnist.load_digits(tmp_path)[1]
    np.testing.assert_allclose(x[:, 0] * digits.std() + digits.mean(), digits, atol=1e-3)
    assert labels.tolist() == [7, 0, 9]
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x03\x07")
    with pytest.raises(SystemExit, match="not a whole IDX file"):
        mnist.load_digits(tmp_path)


def test_an_export_takes_any_batch_and_leaves_hooks_out(tmp_path):
    net, calls = nn.Sequential(nn.Conv2D(2, 3, 4, activation="relu"), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(3)), []
    net.initialize(nn.init.Xavier())
    hook = net.register_forward_hook(lambda *_: calls.append(1))
    with hook, autograd.record(), pytest.warns(UserWarning, match="hooks are left out"):
        net.export(tmp_path / "net.onnx", IMAGES[:1])
    (found,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": IMAGES})
    np.testing.assert_allclose(found, net(IMAGES), rtol=1e-4, atol=1e-5)
    assert not calls


@pytest.mark.slow
def test_mnist_is_learned_plotted_and_exported(tmp_path):
    pytest.importorskip("mlxtend")
    mnist, plot, model = example("mnist_hooks"), tmp_path / "plot.png", tmp_path / "net.onnx"
    net, accuracy = mnist.main(["--plot", str(plot), "--export", str(model)])
    assert accuracy >= 0.93 and plot.read_bytes().startswith(b"\x89PNG")
    held = mnist.load_digits()[1][0]
    (found,) = onnxruntime.InferenceSession(model).run(None, {"x": held})
    np.testing.assert_array_equal(found.argmax(axis=1), net(held).argmax(axis=1))


@pytest.mark.slow
def test_forward_and_backward_run_on_a_gpu_provider(gpu):
    results = []
    for is_on_gpu in (True, False):
        np.random.seed(0)
        net = example("mnist_hooks").make_network()
        net.collect_params().reset_ctx(gpu_device() if is_on_gpu else None)
        net.hybridize(is_on_gpu, strict=True)
        with autograd.record():
            losses = nn.SoftmaxCrossEntropyLoss()(net(IMAGES), LABELS)
        losses.backward()
        assert not is_on_gpu or gpu in str(net.explain())
        results.append([losses.asnumpy(), *(p.grad() for p in net.collect_params().values())])
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
