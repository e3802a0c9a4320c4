"""`compare_files`."""

import itertools
import os
import random

import numpy as np
import onnx
import pytest
from export_programs import PROGRAMS
from onnx import helper, numpy_helper, parser
from onnx_files import nodes

import tracer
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
    assert changes(comparison) == {("changed", "Abs")}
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


LOOP = """(float[2] x, float[2] y, int64 n, bool c) => (float[2] a, float[2] b) {
    a, b = Loop(n, c, x, y) <body = l (int64 i, bool k, float[2] p, float[2] q) => (bool m, float[2] r, float[2] s) {
        m = Identity(k)  r = Sub(p, q)  s = Sin(q) }> }"""
AFTER_BRANCH = """(float[2] x, bool c) => (float[2] a) {
    w = If(c) <then_branch = t () => (float[2] u) { u = Exp(x) }, else_branch = e () => (float[2] v) { v = Sin(x) }>
    z = Cos(w)  a = Sub(w, z) }"""
HALVES = "(float[4] x) => (float[2] a) { p, q = Split<num_outputs = 2>(x)  a = Sub(p, q) }"
PAIR = "(float[2] x, float[2] y) => (float[2] a, float[2] b) { a = Exp(x)  b = Sin(y) }"
CLIP = "(float[2] x) => (float[2] a) <float c = {1}> { a = Clip(x, c) }"
NESTED = """(float[2] x) => (float[2] a) { a = own.f(x) }
    <domain: "own", opset_import: ["own": 1]> f (x) => (y) { y = own.h(x) }
    <domain: "own", opset_import: ["": 18]> h (x) => (y) { y = Exp(x) }"""


@pytest.mark.parametrize(
    ("text", "old", "new", "sentence"),
    [
        (LOOP, "Sub(p, q)", "Sub(q, p)", "It reads p, q in model.onnx, and q, p in b.onnx."),
        (LOOP, "Sin(q)", "Sin(p)", "It reads q in model.onnx, and p in b.onnx."),
        (LOOP, "Sin(q)", "Sin(y)", "It reads q in model.onnx, and y in b.onnx."),
        (LOOP, "float[2] p, float[2] q", "float[2] q, float[2] p", "It reads another value"),
        (LOOP, "a, b = Loop", "b, a = Loop", "It reads Loop in model.onnx, and result 1 of Loop in b.onnx."),
        (AFTER_BRANCH, "Sub(w, z)", "Sub(x, z)", "It reads If, Cos in model.onnx, and x, Cos in b.onnx."),
        (HALVES, "Sub(p, q)", "Sub(q, p)", "and result 1 of Split, Split in b.onnx."),
        (PAIR, "float[2] a, float[2] b", "float[2] b, float[2] a", "output 0, named a in model.onnx, and output 1"),
        (PAIR, "float[2] x, float[2] y", "float[2] y, float[2] x", "input 0, named x in model.onnx, and input 1"),
        (PAIR, "y)", "z)", "input 1, named y in model.onnx, and input 1, named z"),
        (CLIP, "x, c", "x, , c", "given the operands [0, 1] in model.onnx, and given the operands [0, 2]"),
        (CLIP, "[2] x", "[2] x, float c", "fixed in model.onnx, and the default of the input c"),
        (NESTED, "Exp", "Sin", "the functions it calls"),
    ],
)
def test_files_that_differ_only_in_their_wiring_are_told_apart(saved, text, old, new, sentence):
    assert not changes(compare_files(saved(text), saved(text, "same.onnx")))
    found = compare_files(saved(text), saved(text.replace(old, new), "b.onnx"))._overall.changes
    assert sentence in " ".join(change.reason.sentence for change in found.values())


def exported(function, path, *args, **settings):
    tracer.function(function, strict=True).export(path, *args, **settings)
    return path


def test_one_more_addition_is_one_add_and_one_constant(tmp_path):
    a = exported(lambda x: ((x * 3 + 5) * 7 - 11) / 13, tmp_path / "a.onnx", np.ones(4))
    b = exported(lambda x: (((x + 2) * 3 + 5) * 7 - 11) / 13, tmp_path / "b.onnx", np.ones(4))
    difference = compare_files(a, b)._overall
    assert [(change.status, difference.item(key).label) for key, change in difference.changes.items()] == [
        ("added", "2.0"),
        ("added", "Add"),
    ]
    assert difference.item(list(difference.changes)[1]).inputs[0].origin == "input x"


def edit(graph, rng):
    """Makes one edit, and gives the statuses that it should show."""
    (node,) = rng.sample([x for x in graph.node if x.op_type in ("Add", "Mul", "Sub", "Div")], 1)
    at, kind = list(graph.node).index(node), rng.choice(["put in", "operator", "constant", "take out"])
    weights = [x for x in graph.initializer if x.name in node.input]
    if kind == "put in":
        graph.node.insert(at, helper.make_node("Neg", [node.input[0]], ["spare"]))
        graph.node[at + 1].input[0] = "spare"
        return ["added"]
    if kind == "constant" and weights:
        weights[0].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights[0]) + 1, weights[0].name))
        return ["changed"]
    reads = [name for x in nodes(graph) for name in x.input]
    is_last = node.output[0] in [x.name for x in graph.output]
    if (
        kind == "take out"
        and weights
        and node.input[1] == weights[0].name
        and not is_last
        and reads.count(node.input[1]) == 1
    ):
        for reader in nodes(graph):
            reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
        graph.initializer.remove(weights[0])
        graph.node.remove(node)
        return ["removed"] * 2
    node.op_type = "Sub" if node.op_type == "Add" else "Add"
    return ["changed"]


def renumber(graph):
    """As an exporter would, so that names are no help."""
    names = {x.name: f"w{n}" for n, x in enumerate(graph.initializer)}
    for n, node in enumerate(graph.node):
        node.name = f"{node.op_type}_{n}"
    for node in nodes(graph):
        node.input[:] = [names.get(name, name) for name in node.input]
    for x in graph.initializer:
        x.name = names[x.name]


@pytest.mark.parametrize("name", ["encoder", "preprocess", "detect"])
def test_a_single_edit_is_found_alone(name, tmp_path):
    program = PROGRAMS[name]
    first = exported(program.function, tmp_path / "a.onnx", *program.make(program.example), dynamic=program.dynamic)
    for seed in range(int(os.environ.get("TRACER_FUZZ_PROGRAMS", 8))):
        model = onnx.load(first)
        wanted = edit(model.graph, random.Random(seed))
        renumber(model.graph)
        onnx.save(model, tmp_path / "b.onnx")
        found = compare_files(first, tmp_path / "b.onnx")._overall.changes
        assert [change.status for change in found.values()] == wanted, (seed, found)


def test_exports_have_scopes_that_fold_into_one_path(tmp_path):
    def norm(x):
        return x / x.sum()

    def layer(x):
        head = x.T
        return norm(np.exp(head)) + head[0] * norm(x)

    def network(x):
        for _ in (1, 2, 3):
            x = layer(x)
        return x

    path = exported(network, tmp_path / "a.onnx", np.ones((4, 4)))
    names = [node.name for node in onnx.load(path).graph.node]
    scopes = [name.rpartition("/")[0] for name in names]
    layers = [scope for scope, _ in itertools.groupby(scope.partition("/")[0] for scope in scopes)]
    assert layers == ["layer", "layer_1", "layer_2"] and {"layer_2/norm", "layer_2/norm_1"} <= set(scopes)
    titles = {group.title for item in compare_files(path)._description.first.values() for group in item.groups}
    assert "sum" not in titles and "layer_1" in titles


def test_a_second_call_does_not_take_the_scope_of_another_function(tmp_path):
    def block(x):
        return np.sin(x)

    def block_1(x):
        return np.exp(x)

    path = exported(lambda x: block_1(block(block(x))), tmp_path / "a.onnx", np.ones(4, np.float32))
    assert [node.name for node in onnx.load(path).graph.node] == ["block/sin", "block_1/sin", "block_1_1/exp"]


def test_a_scope_that_is_interrupted_is_drawn_in_order(saved):
    path = saved("""(float[4] x) => (float[4] y) {
        ["a/1"] p = Exp(x)  ["a/2"] q = Exp(p)  ["b/1"] r = Exp(q)  ["b/2"] s = Exp(r)  ["a/3"] y = Exp(s) }""")
    items = [item for item in compare_files(path)._description.first.values() if item.is_node]
    assert [[group.title for group in item.groups] for item in items] == [["a"], ["a"], ["b"], ["b"], []]
