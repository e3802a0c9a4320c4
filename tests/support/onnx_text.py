"""Small ONNX models from ONNX's text form, and what onnxruntime makes of them before and after the passes."""

from collections import Counter

import numpy as np
import onnx

from tracer.backends.models import from_proto, optimize_model
from tracer.backends.standard.session import start

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def model(text, opset=17, **weights):
    """`text` is a graph, and any functions after it, which go in the domain `local`."""
    imports = f'"": {opset}' + "".join(f', "{name}": 1' for name in ("local", "com.microsoft") if f"{name}." in text)
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return proto


def run(proto, **feeds):
    return start(proto.SerializeToString(), threads=1).run(None, feeds)


def copied(proto):
    return onnx.ModelProto.FromString(proto.SerializeToString())


def counts(proto):
    return Counter(node.op_type for node in from_proto(copied(proto)).graph.all_nodes())


def optimized(proto, options=None, passes=(), **how):
    """The result is valid, has the original's interface, and its steps account for every node that came or went."""
    untouched = proto.SerializeToString()
    result = optimize_model(proto, options, passes, **how)
    after = result.to_proto()
    assert proto.SerializeToString() == untouched
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (proto.graph.input, proto.graph.output)
    names = {node.name for node in result.original.graph.all_nodes()}
    for _, removed, created in (rewrite for step in result.steps for rewrite in step.rewrites):
        assert names >= set(removed) and (names - set(removed)).isdisjoint(created)
        names = names - set(removed) | set(created)
    assert sorted(names) == sorted(node.name for node in result.model.graph.all_nodes())
    return after


def sample_inputs(proto, size):
    defaults = {tensor.name for tensor in proto.graph.initializer}
    feeds = {}
    for info in (info for info in proto.graph.input if info.name not in defaults):
        tensor = info.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else size for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[info.name] = np.asarray(normal(*shape) if dtype.kind == "f" else np.full(shape, size - 1), dtype)
    return feeds


def assert_agree(before, after, tolerance=0.0):
    for size in (1, 3):
        feeds = sample_inputs(before, size)
        for got, want in zip(run(after, **feeds), run(before, **feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0), strict=True)
