"""ONNX's own test cases of operators: what onnxruntime passes, it still passes after `tracer optimize`.

By default those of a few operators, since making them all takes long. `TRACER_TEST_NODE_CASES` names others, by
ONNX's modules (`conv pad`), or `all`.
"""

import importlib
import os
import pkgutil
import random
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.loader import load_model_tests
from onnx_text import copied

from tracer import Pass
from tracer.backends.models import optimize_model
from tracer.backends.standard.session import start
from tracer.cli import main
from tracer.ir.graph import Node


def load_cases():
    state = np.random.get_state()
    with warnings.catch_warnings(action="ignore"):
        names = sorted(module.name for module in pkgutil.iter_modules(node_cases.__path__) if not module.ispkg)
        chosen = os.environ.get("TRACER_TEST_NODE_CASES", "").split()
        for name in chosen or ["reshape", "slice", "loop", "gemm", *random.Random(0).sample(names, 8)]:
            load_model_tests(kind="node") if name == "all" else importlib.import_module(f"{node_cases.__name__}.{name}")
    np.random.set_state(state)
    return list(node_cases._NodeTestCases)


def plain(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) if np.isscalar(x) else x


def outputs(proto, feeds):
    session = start(proto.SerializeToString(), threads=1)
    return session.run(None, {x.name: feeds[x.name] for x in proto.graph.input})


def loads(proto):
    try:
        return bool(start(proto.SerializeToString(), threads=1))
    except Exception:
        return False


def assert_close(got, want, case):
    if isinstance(want, list | tuple):
        for a, b in zip(got, want, strict=True):
            assert_close(a, plain(b), case)
    elif want is None or want.dtype.kind in "OSU":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got, want, case.rtol, case.atol, strict=True)


def with_constants(proto, feeds, first):
    """The inputs from `first` on are constants, and the shape of each output is one more output."""
    proto = copied(proto)
    graph = proto.graph
    for info in list(graph.input)[first:]:
        if isinstance(feeds[info.name], np.ndarray) and info.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(feeds[info.name], info.name))
            graph.input.remove(info)
    for info in [info for info in graph.output if info.type.HasField("tensor_type")]:
        graph.node.append(helper.make_node("Shape", [info.name], [f"{info.name} shape"]))
        graph.output.append(helper.make_tensor_value_info(f"{info.name} shape", onnx.TensorProto.INT64, [None]))
    proto.ir_version = max(proto.ir_version, 4)
    return proto


class Renew(Pass):
    """Changes no meaning, but makes every node one that has to be written anew."""

    def run(self, graph):
        for node in graph.nodes:
            node.id = Node("", ()).id
        return graph


@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.name)
def test_a_case_that_onnxruntime_passes_still_passes(case, tmp_path):
    proto, ((inputs, expected),) = copied(case.model), case.data_sets
    feeds = {info.name: plain(x) for info, x in zip(proto.graph.input, inputs)}
    onnx.save(proto, tmp_path / "in.onnx")
    assert main(["optimize", str(tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx")]) == 0
    result = onnx.load(tmp_path / "out.onnx")
    assert (result.graph.input, result.graph.output) == (proto.graph.input, proto.graph.output)
    try:
        assert_close(outputs(proto, feeds), expected, case)
    except Exception:
        assert loads(result) or not loads(proto)
        pytest.skip("onnxruntime does not pass it")
    assert_close(outputs(result, feeds), expected, case)

    # Folding rounds float16 after each operator, as ONNX says. onnxruntime keeps float32 from one to the next.
    is_chain = len(proto.graph.node) > 1 and any(getattr(x, "dtype", None) == np.float16 for x in feeds.values())
    for first, passes in [(1, [])] if is_chain else [(0, []), (1, []), (1, [Renew()])]:
        variant = with_constants(proto, feeds, first)
        try:
            wanted = outputs(variant, feeds)
        except Exception:
            continue
        assert_close(outputs(optimize_model(variant, passes=passes).to_proto(), feeds), wanted, case)
