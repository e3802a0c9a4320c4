"""A pass over ONNX protobufs, used on a decorated function and on a file.

python examples/replace_add_with_sub.py
tracer optimize model.onnx --custom-pass-config examples/replace_add_with_sub.py --passes replace_add_with_sub
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import tracer


@tracer.register("replace_add_with_sub")
class ReplaceAddWithSub(tracer.OnnxPass):
    """Turns every Add into a Sub."""

    def run_transform(self, graph: onnx.GraphProto, is_main_graph: bool) -> onnx.GraphProto:
        for node in graph.node:
            if node.op_type == "Add":
                node.op_type = "Sub"
        return graph


def add(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x + y


def main() -> None:
    x, y = np.float32([10, 20, 30]), np.float32([1, 2, 3])
    print("Without the pass:", tracer.function(add)(x, y))
    print("From Python:", tracer.function(add, passes=["replace_add_with_sub"])(x, y), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "add.onnx"), Path(folder, "sub.onnx")
        tracer.function(add).export(before, x, y)
        arguments = ["--custom-pass-config", __file__, "--passes", "replace_add_with_sub"]
        subprocess.run([sys.executable, "-m", "tracer", "optimize", before, "-o", after, *arguments], check=True)
        print("From the command line:", tracer.load(after)(x, y))


if __name__ == "__main__":
    main()
