"""Ships a whole image classifier as one ONNX file: pixels in, the five likeliest classes out.

pip install '.[resnet]'
python examples/resnet_pipeline.py [photo.jpg ...] [--network resnet.onnx] [-o classifier.onnx]
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tracer

WEIGHTS, LABELS = "timm/resnet18.a1_in1k", "microsoft/resnet-50"
PHOTO, CROP = 256, 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def classifier(network: Callable[[np.ndarray], np.ndarray]) -> Any:
    @tracer.function(strict=True)
    def classify(images: np.ndarray) -> dict[str, np.ndarray]:
        _, height, width, _ = images.shape
        top, left = (height - CROP) // 2, (width - CROP) // 2
        pixels = images[:, top : top + CROP, left : left + CROP].astype(np.float32) / 255
        logits = network(((pixels - MEAN) / DEVIATION).transpose(0, 3, 1, 2))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        classes = np.argsort(-logits, axis=1, kind="stable")[:, :5]
        probabilities = np.take_along_axis(odds, classes, axis=1) / odds.sum(axis=1, keepdims=True)
        return {"classes": classes, "probabilities": probabilities}

    return classify


def ship(network: Path, images: np.ndarray, path: Path) -> None:
    """`export` inlines the network, converts its opset, and checks the file against `classify` at two sizes."""
    classify = classifier(tracer.load(network))
    classify.export(path, images[:1], dynamic={"images": {0: "batch", 1: "height", 2: "width"}})


def serve(path: Path, batches: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """All that the receiver of the file needs: no tracer, and none of the code above."""
    session = onnxruntime.InferenceSession(path)
    return [session.run(["classes", "probabilities"], {"images": images}) for images in batches]


def resnet_as_onnx(weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    """The weights are published without a graph. This writes one at opset 11, as old as many in model zoos."""
    nodes = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, conv: str, norm: str, stride: int = 1) -> str:
        padding = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[padding] * 4)
        parts = "weight", "bias", "running_mean", "running_var"
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", convolve("pixels", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted(key.removesuffix(".conv2.weight") for key in weights if key.endswith(".conv2.weight")):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = add("Relu", add("Add", convolve(y, f"{block}.conv2", f"{block}.bn2"), shortcut))
    logits = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)

    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, ["batch", 3, CROP, CROP])],
        [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, ["batch", len(weights["fc.bias"])])],
        [numpy_helper.from_array(array, key) for key, array in weights.items() if array.dtype == np.float32],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description="Exports cropping, normalising, a ResNet and its top five as one file."
    )
    parser.add_argument("photos", nargs="*", type=Path, help="by default, the two that come with scikit-learn")
    parser.add_argument("--network", type=Path, help=f"an ImageNet classifier in ONNX (default: {WEIGHTS})")
    parser.add_argument("-o", "--output", type=Path, default=Path("classifier.onnx"))
    arguments = parser.parse_args(argv)
    try:
        from huggingface_hub import hf_hub_download
        from PIL import Image, ImageOps
        from safetensors.numpy import load_file
        from sklearn.datasets import load_sample_images
    except ModuleNotFoundError as error:
        sys.exit(f"This example needs {error.name}. In the repository's root, run: pip install '.[resnet]'")

    photos = arguments.photos or [Path(name) for name in load_sample_images().filenames]
    try:
        images = np.stack([ImageOps.fit(Image.open(photo).convert("RGB"), (PHOTO, PHOTO)) for photo in photos])
    except OSError as error:
        parser.error(str(error))
    labels = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_text("utf-8"))["id2label"]
    with tempfile.TemporaryDirectory() as folder:
        if (network := arguments.network) is None:
            network = Path(folder, "resnet18.onnx")
            onnx.save(resnet_as_onnx(load_file(hf_hub_download(WEIGHTS, "model.safetensors"))), network)
        ship(network, images, arguments.output)
    print(f"Wrote {arguments.output} ({arguments.output.stat().st_size / 1e6:.0f} MB).")

    names = [photo.name for photo in photos]
    if len(photos) == 1:
        images, names = np.concatenate([images, images[:, :, ::-1]]), [*names, "its mirror image"]
    for classes, probabilities in serve(arguments.output, [images[:1], images]):
        print(f"\nA batch of {len(classes)} in plain onnxruntime:")
        for name, *row in zip(names, classes, probabilities):
            print(f"  {name}:", ", ".join(f"{labels[str(n)].partition(',')[0]} {p:.0%}" for n, p in zip(*row)))


if __name__ == "__main__":
    main()
