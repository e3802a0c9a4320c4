"""`compare_files`."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from tracer.backends.errors import ModelError
from tracer.backends.models import optimize_model, read_model, to_proto
from tracer.viewer import compare_files

WASTEFUL = """(float[n, 4] x) => (float[n, 4] y) <float[4] bias = {1, 2, 3, 4}> {
    [copy] a = Identity(x)
    [first] b = Relu(a)
    [second] c = Relu(a)
    [unused] d = Exp(x)
    [sum] e = Add(b, c)
    [shift] y = Add(e, bias)
}"""
BRANCH = """(bool c, float[4] x) => (float[4] y) {
    y = If(c) <then_branch = yes () => (float[4] p) { p = %s(x) }, else_branch = no () => (float[4] q) { q = Neg(x) }>
}"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="model.onnx", change=lambda graph: None, **how):
        model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
        change(model.graph)
        onnx.save(model, tmp_path / name, **how)
        return tmp_path / name

    return save


def changes(comparison):
    difference = comparison._overall
    return {
        (change.status, difference.item(key).name or difference.item(key).op)
        for key, change in difference.changes.items()
    }


def test_one_file_is_compared_with_its_optimized_self(saved):
    path = saved(WASTEFUL)
    content, comparison, wanted = path.read_bytes(), compare_files(path), optimize_model(read_model(path))
    assert to_proto(comparison.optimized) == wanted.to_proto()
    assert comparison.steps == wanted.steps
    assert (len(comparison.traced.graph), path.read_bytes()) == (6, content)
    assert changes(comparison) == {("removed", "copy"), ("removed", "second"), ("removed", "unused")}
    assert comparison._overall.changes["node second"].counterparts == ("node first",)
    assert "Nothing uses its result.\n         -Exp  unused" in str(comparison)
    assert "%4: f32[n, 4] = Exp(x)" in str(comparison)


def test_two_files_are_matched_by_structure_where_names_differ(saved):
    def rename(graph):
        for n, node in enumerate(graph.node):
            node.name = f"other_{n}"

    a, b = saved(WASTEFUL), saved(WASTEFUL.replace("bias", "offset"), "renamed.onnx", rename)
    assert changes(compare_files(a, b)) == set()
    assert str(compare_files(a, b)).startswith("model.onnx against renamed.onnx: 6 nodes -> 6 (nothing changed)")


def test_two_files_show_changed_operators_and_weights_and_new_nodes(saved):
    other = (
        WASTEFUL.replace("Add(b, c)", "Sub(b, c)")
        .replace("3, 4}", "3, 5}")
        .replace("[unused] d = Exp(x)", "[more] f = Abs(b)")
    )
    assert changes(compare_files(saved(WASTEFUL), saved(other, "b.onnx"))) == {
        ("changed", "sum"),
        ("changed", "bias"),
        ("removed", "unused"),
        ("added", "more"),
    }


def test_a_change_inside_a_branch_is_found_there(saved):
    comparison = compare_files(saved(BRANCH % "Abs"), saved(BRANCH % "Exp", "b.onnx"))
    assert changes(comparison) == {("removed", "Abs"), ("added", "Exp")}
    for key in comparison._overall.changes:
        assert [group.title for group in comparison._overall.item(key).groups] == ["If", "then"]


def test_a_node_put_in_does_not_shift_the_numbered_ones(saved):
    rest = "b = Add(a, x)\n c = Relu(b)\n y = Add(c, c) }"
    a = saved("(float[4] x) => (float[4] y) { a = Exp(x)\n" + rest)
    b = saved("(float[4] x) => (float[4] y) { spare = Add(x, x)\n a = Exp(x)\n" + rest, "b.onnx")
    assert changes(compare_files(a, b)) == {("added", "Add")}


def test_external_weights_are_compared_but_not_embedded(saved):
    def weights(last):
        array = np.append(np.zeros(99_999), last).astype(np.float32)
        return lambda graph: graph.initializer.append(numpy_helper.from_array(array, "w"))

    text = "(float[100000] x) => (float[100000] y) { y = Add(x, w) }"
    a, b = (saved(text, f"{n}.onnx", weights(n), save_as_external_data=True, location=f"{n}.data") for n in (0, 1))
    assert changes(compare_files(a, b)) == {("changed", "w")}
    assert len(compare_files(a, b).to_html()) < 200_000


def test_a_file_that_is_no_model_is_named(saved, tmp_path):
    (tmp_path / "notes.onnx").write_text("not a model")
    with pytest.raises(ModelError, match=r"notes\.onnx is not an ONNX model"):
        compare_files(saved(WASTEFUL), tmp_path / "notes.onnx")
    with pytest.raises(FileNotFoundError):
        compare_files(tmp_path / "missing.onnx")
