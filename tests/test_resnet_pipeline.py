"""The example that ships a whole pipeline as one file."""

import runpy
import types
from pathlib import Path

import numpy as np
import onnx
import pytest
from comparing import assert_same

import tracer


@pytest.fixture
def example():
    return types.SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "resnet_pipeline.py")))


def small_weights(rng):
    shapes = {"fc.weight": (10, 8), "fc.bias": (10,)}
    for conv, norm, shape in [
        ("conv1", "bn1", (4, 3, 3, 3)),
        ("layer1.0.conv1", "layer1.0.bn1", (8, 4, 3, 3)),
        ("layer1.0.conv2", "layer1.0.bn2", (8, 8, 3, 3)),
        ("layer1.0.downsample.0", "layer1.0.downsample.1", (8, 4, 1, 1)),
    ]:
        shapes[f"{conv}.weight"] = shape
        shapes |= {f"{norm}.{part}": shape[:1] for part in ("weight", "bias", "running_mean", "running_var")}
    return {key: np.float32(rng.normal(key.endswith("var") * 2, 0.3, shape)) for key, shape in shapes.items()}


def test_one_file_classifies_pixels_at_two_batch_sizes(example, tmp_path, recwarn):
    rng, network, shipped = np.random.default_rng(0), tmp_path / "network.onnx", tmp_path / "classifier.onnx"
    onnx.save(example.resnet_as_onnx(small_weights(rng)), network)
    batches = [rng.integers(0, 256, shape, np.uint8) for shape in [(1, 230, 240, 3), (3, 251, 224, 3)]]
    example.ship(network, batches[0], shipped)
    assert not recwarn
    onnx.checker.check_model(shipped, full_check=True)
    assert [(entry.domain, entry.version) for entry in onnx.load(shipped).opset_import] == [("", 21)]
    plain = example.classifier(tracer.load(network)).python_function
    network.unlink()
    for images, results in zip(batches, example.serve(shipped, batches), strict=True):
        assert results[0].shape == (len(images), 5)
        assert_same(results, list(plain(images).values()), 1e-4, 1e-6)


@pytest.mark.downloads
def test_the_pretrained_network_knows_a_temple(example, tmp_path, capsys, recwarn):
    for name in ("huggingface_hub", "PIL", "sklearn"):
        pytest.importorskip(name)
    example.main(["-o", str(tmp_path / "classifier.onnx")])
    _, one, two = capsys.readouterr().out.split("\n\n")
    assert not [warning for warning in recwarn if "could not be checked" in str(warning.message)]
    assert one.splitlines()[1] == two.splitlines()[1]
    assert all(word in one.partition("china.jpg:")[2] for word in ("monastery", "palace"))
