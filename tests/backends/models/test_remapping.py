"""Padding that is folded into pools, and remapping in old opsets and old versions of the format."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_text import counts, model, normal, optimized, sample_inputs

from tracer.backends.models import optimize_model
from tracer.viewer.comparison import compare_files

IMAGE = "g (float[n,4,6,7] x) => (float[?,?,?,?] y)"
WEIGHTS = {"kernel": normal(4, 4, 3, 3), "gain": normal(4), "shift": normal(4), "variance": np.abs(normal(4)) + 0.5}
NORMED = IMAGE + "{ c = Conv(x, kernel) y = BatchNormalization(c, gain, shift, shift, variance) }"


def as_written(proto):
    """onnxruntime's own passes fold padding too, and would hide a difference."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])


def assert_same(before, after, tolerance=1e-5, **feeds):
    feeds = feeds or sample_inputs(before, 2)
    for got, want in zip(as_written(after).run(None, feeds), as_written(before).run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def padded(pool, pads=(1, 2, 1, 0), fill=0.0, opset=19):
    amounts = np.int64([0, 0, *pads[:2], 0, 0, *pads[2:]])
    return model(IMAGE + f"{{ p = Pad(x, pads, fill) {pool}(p) }}", opset, pads=amounts, fill=np.float32(fill))


@pytest.mark.parametrize(
    ("pool", "how", "is_folded"),
    [
        ("y = AveragePool<kernel_shape=[3,3]>", {}, True),
        ('y = AveragePool<kernel_shape=[3,3], auto_pad="VALID", strides=[2,2]>', {}, True),
        ("y = AveragePool<kernel_shape=[3,3], pads=[1,0,0,1], count_include_pad=1>", {}, True),
        ("y = AveragePool<kernel_shape=[3,3], dilations=[2,2]>", {}, True),
        ("y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>", {"pads": (1, 2, 0, 0)}, True),
        ("y = LpPool<kernel_shape=[3,3], pads=[1,0,0,1]>", {}, True),
        ("y = MaxPool<kernel_shape=[3,3], pads=[1,0,0,1]>", {"fill": -np.inf}, False),
        ("y = AveragePool<kernel_shape=[3,3], pads=[1,0,0,1]>", {}, False),
        ("y = AveragePool<kernel_shape=[3,2]>", {}, False),
        ("y = AveragePool<kernel_shape=[3,3], pads=[0,1,0,0], count_include_pad=1>", {}, False),
        ('y = AveragePool<kernel_shape=[3,3], auto_pad="SAME_UPPER", count_include_pad=1>', {}, False),
        ("y = AveragePool<kernel_shape=[3,3], strides=[3,3], ceil_mode=1>", {"pads": (0, 0, 1, 1)}, False),
        ("y = AveragePool<kernel_shape=[3,3]>", {"fill": 1.0}, False),
        ("y = AveragePool<kernel_shape=[3,3]>", {"pads": (1, -1, 0, 0)}, False),
        ("y = MaxPool<kernel_shape=[3,3]>", {}, False),
    ],
)
def test_padding_becomes_a_pools_own_where_that_is_exact(pool, how, is_folded):
    before = padded(pool, **how)
    after = optimized(before)
    assert ("Pad" not in counts(after)) == is_folded
    assert_same(before, after)


@pytest.mark.parametrize("opset", [17, 19])
def test_rounding_up_keeps_its_windows(opset):
    folded = 0
    for stride, own, start, end in itertools.product((1, 2, 3), (0, 1), (0, 1), (0, 1)):
        settings = f"ceil_mode=1, count_include_pad=1, strides={[stride] * 2}, pads={[own] * 4}"
        before = padded(f"y = AveragePool<kernel_shape=[3,3], {settings}>", (start, 1, end, end), opset=opset)
        after = optimize_model(before).to_proto()
        folded += "Pad" not in counts(after)
        assert_same(before, after)
    assert folded == 16


def test_a_window_that_is_longer_than_the_padded_input_keeps_its_average():
    text = (
        "g (float[1,1,n] x) => (float[1,1,?] y) { p = Pad(x, pads) y = AveragePool<kernel_shape=[3], strides=[2]>(p) }"
    )
    before = model(text, 18, pads=np.int64([0, 0, 0, 0, 0, 1]))
    assert_same(before, optimize_model(before).to_proto(), x=np.ones((1, 1, 1), np.float32))


def padded_maximum(dtype, fill, pool):
    text = f"g ({dtype}[1,1,4] x) => ({dtype}[1,1,?] y) {{ p = Pad(x, pads, fill) {pool}(p) }}"
    return model(text, pads=np.int64([0, 0, 1, 0, 0, 1]), fill=np.array(fill, dtype))


@pytest.mark.parametrize(
    ("dtype", "fill", "dilation", "is_folded"),
    [("uint8", 0, 1, True), ("int8", -128, 1, True), ("int8", 0, 1, False), ("uint8", 0, 5, False)],
)
def test_the_least_integer_is_folded_into_a_maximum(dtype, fill, dilation, is_folded):
    before = padded_maximum(dtype, fill, f"y = MaxPool<kernel_shape=[2], dilations=[{dilation}]>")
    after = optimized(before)
    assert ("Pad" not in counts(after)) == is_folded
    assert_same(before, after, x=np.array([[[-3, 0, 5, -128]]]).astype(dtype))


def test_padding_stays_where_the_indices_of_a_maximum_are_read():
    before = padded_maximum("uint8", 0, "y, where = MaxPool<kernel_shape=[2]>")
    before.graph.output.append(helper.make_tensor_value_info("where", onnx.TensorProto.INT64, [None] * 3))
    assert counts(optimized(before)) == counts(before)


@pytest.mark.parametrize("opset", [7, 8, 9, 10])
@pytest.mark.parametrize(
    ("text", "left"),
    [
        (NORMED, "Conv"),
        (IMAGE + "{ p = Pad<pads=[0,0,1,1,0,0,1,1]>(x) y = AveragePool<kernel_shape=[3,3]>(p) }", "AveragePool"),
        (IMAGE + "{ p = Pad<pads=[0,0,1,1,0,0,1,1], value=2.0>(x) y = Conv(p, kernel) }", "Pad Conv"),
        ("g (float[n,4] x) => (float[n,4] y) { p = MatMul(x, w) y = Add(p, shift) }", "Gemm"),
        ("g (float[n,4] x) => (float[n,n] y) { t = Transpose(x) y = MatMul(x, t) }", "Transpose MatMul"),
    ],
)
def test_remapping_in_old_opsets(text, left, opset):
    before = model(text, opset, w=normal(4, 4), **WEIGHTS)
    after = optimized(before)
    assert (list(counts(after).elements()), after.opset_import) == (left.split(), before.opset_import)
    assert_same(before, after)


def test_a_batch_norm_of_each_element_stays():
    text = "g (float[n,4,3,3] x) => (float[n,4,1,1] y) { c = Conv(x, k) y = BatchNormalization<spatial=0>(c, s,s,s,s) }"
    before = model(text, 7, k=WEIGHTS["kernel"], s=WEIGHTS["variance"].reshape(4, 1, 1))
    assert counts(optimized(before)) == counts(before)


def test_nothing_is_remapped_before_opset_7():
    before = model(NORMED, 6, **WEIGHTS)
    assert counts(optimize_model(before).to_proto()) == counts(before)


def with_weights_as_inputs(text, opset, version):
    proto = model(text, opset, **WEIGHTS)
    listed = [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in proto.graph.initializer]
    proto.graph.input.insert(0, listed[0])
    proto.graph.input.extend(listed[1:])
    proto.ir_version = version
    return proto


@pytest.mark.parametrize("opset", [8, 9, 11])
def test_the_weights_of_version_3_are_constants(opset):
    before = with_weights_as_inputs(NORMED, opset, 3)
    after = optimize_model(before).to_proto()
    onnx.checker.check_model(after, full_check=True)
    assert (counts(after), after.ir_version, len(after.graph.initializer)) == ({"Conv": 1}, 3, 2)
    for session in map(as_written, (before, after)):
        assert ([x.name for x in session.get_inputs()], session.get_overridable_initializers()) == (["x"], [])
    assert_same(before, after)


def test_a_comparison_of_version_3_shows_the_same_folding(tmp_path):
    onnx.save(with_weights_as_inputs(NORMED, 9, 3), tmp_path / "old.onnx")
    steps = compare_files(tmp_path / "old.onnx").steps
    assert [rewrite.rule for step in steps for rewrite in step.rewrites] == ["fuse_batch_norm"]


def test_version_3_keeps_its_inputs_where_nothing_is_folded():
    before = with_weights_as_inputs(NORMED, 9, 3)
    after = optimized(before, {"remapping": False})
    assert (after.graph.input, after.ir_version) == (before.graph.input, 3)


def test_the_listed_weights_of_version_4_are_defaults():
    before = with_weights_as_inputs(NORMED, 9, 4)
    after = optimized(before)
    assert counts(after) == counts(before)
    assert_same(before, after, x=normal(1, 4, 6, 7), gain=normal(4))
