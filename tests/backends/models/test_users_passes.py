"""Users' passes of both kinds, on ONNX models and on decorated functions."""

import dataclasses

import numpy as np
import onnx
import pytest
from comparing import assert_same
from onnx_text import counts, model, normal, optimized, run

import tracer
from tracer import OnnxPass, Pass, PassError, register
from tracer.api.rewrite import Rewrite
from tracer.ir.passes import registry
from tracer.ir.passes.engine import Rules, rewrite

X, Y = normal(3, 4), normal(3, 4)
SUM = "g (float[n,4] x, float[n,4] y) => (float[n,4] z) { a = Add(x, y) z = Erf(a) }"


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@dataclasses.dataclass
class Swap(Pass):
    old: str = "add"
    new: str = "subtract"

    def run(self, graph):
        for node in graph.walk():
            node.op = self.new if node.op == self.old else node.op
        return graph


@dataclasses.dataclass
class OnnxSwap(OnnxPass):
    old: str = "Add"
    new: str = "Sub"

    def run_transform(self, graph, is_main_graph):
        for node in graph.node:
            node.op_type = self.new if node.op_type == self.old else node.op_type
        return graph


def replacing(op, rule):
    rules = Rules()
    rules.on(op)(rule)
    return type("Replace", (Pass,), {"run": lambda self, graph: rewrite(graph, rules)})()


def editing(change):
    return type("Edit", (OnnxPass,), {"run": lambda self, proto: change(proto.graph) or proto})()


@pytest.mark.parametrize("item", [Swap(), OnnxSwap()])
@pytest.mark.parametrize("shapes", [("3,4", "3,4"), ("n,4", "n,4"), ("n,4", "m,4"), ("?,?", "?,?")])
def test_a_pass_changes_a_file_whatever_its_sizes_are_called(item, shapes):
    text = "g (float[%s] x, float[%s] y) => (float[?,?] z) { a = Add(x, y) r = Relu(a) z = Add(r, y) }" % shapes
    after = optimized(model(text), passes=[item])
    assert counts(after) == {"Sub": 2, "Relu": 1}
    assert_same(run(after, x=X, y=Y), [np.maximum(X - Y, 0) - Y])


@pytest.mark.parametrize("item", [Swap(), OnnxSwap()])
def test_a_pass_reaches_subgraphs_and_comes_before_remapping(item):
    text = """g (float[3,4] x, bool c) => (float[3,4] z) { p = MatMul(x, w) q = Add(p, b) z = If(c) <then_branch =
        t () => (float[3,4] r) { r = Add(q, b) }, else_branch = e () => (float[3,4] s) { s = Neg(q) }> }"""
    after = optimized(model(text, w=np.eye(4, dtype=np.float32), b=Y[0]), passes=[item])
    assert_same(run(after, x=X, c=np.array(True)), [X - Y[0] - Y[0]])


def test_a_pass_that_does_nothing_leaves_every_node_as_it_was():
    text = """g (float[n,4] x) => (float[?] z) <int64[1] s = {-1}, float[1,1] c = {2}> {
        [first] g = Gemm<transB=1>(x, w, b)
        [second] r = Relu(g) [third] m = ReduceMean<axes=[0]>(r) [fourth] p = Mul(m, c) [fifth] z = Reshape(p, s) }"""
    before = model(text, w=X, b=normal(3))
    after = optimized(before, passes=[Swap("sin", "cos")], defaults=False)

    def outline(node):
        return node.name, node.domain, node.op_type, list(node.input), list(node.output), list(node.attribute)

    assert list(map(outline, after.graph.node)) == list(map(outline, before.graph.node))


@pytest.mark.parametrize("opset", [11, 13, 18, 23])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda b, node: b.emit("hypot", *node.inputs), np.hypot(X, Y)),
        (lambda b, node: b.broadcast_to(b.emit("sum", node.inputs[1], axes=(0,)), node.output.shape), Y.sum(0) + 0 * X),
        (lambda b, node: b.broadcast_to(b.constant(np.float32(2)), node.output.shape), 0 * X + 2),
        (lambda b, node: node.inputs[1], Y),
    ],
)
def test_new_nodes_are_written_at_the_models_opset(opset, rule, expected):
    before = model("g (float[n,4] x, float[n,4] y) => (float[n,4] z) { z = Add(x, y) }", opset)
    after = optimized(before, passes=[replacing("add", rule)])
    assert after.opset_import == before.opset_import
    assert_same(run(after, x=X, y=Y), [expected], atol=1e-6)


@pytest.mark.parametrize("opset", [11, 21])
def test_a_rewrite_by_two_numpy_functions_changes_a_file(opset):
    text = """g (float[n,4] x, float[4] y) => (float[n,4] z) <float one = {1}> { a = Softmax(x) p = Mul(a, y)
        s = Add(p, one) z = Log(s) }"""
    before, rule = model(text, opset), Rewrite(lambda x: np.log(1 + x), lambda x: np.log1p(x))
    tiny, zeros = np.full(4, 4e-20, np.float32), np.zeros((2, 4), np.float32)
    assert not run(before, x=zeros, y=tiny)[0].any()
    assert_same(run(optimized(before, passes=[rule]), x=zeros, y=tiny), [zeros + 1e-20], rtol=1e-6)


def test_what_an_opset_cannot_express_is_refused():
    before = model("g (int32[2] x) => (int32[2] z) { z = Add(x, x) }", 13)
    with pytest.raises(PassError, match=r"'Swap'.* bitwise_and.* opset 13"):
        optimized(before, passes=[Swap("add", "bitwise_and")])


def test_a_pass_can_change_weights():
    def prune(b, node):
        weights = node.attrs["value"]
        return b.constant(np.maximum(weights, 0)) if (weights < 0).any() else None

    w = normal(4, 40)
    after = optimized(
        model("g (float[n,4] x) => (float[n,40] z) { z = MatMul(x, w) }", w=w), passes=[replacing("constant", prune)]
    )
    assert_same([onnx.numpy_helper.to_array(tensor) for tensor in after.graph.initializer], [np.maximum(w, 0)])


def test_passes_of_both_kinds_run_in_the_order_given(tmp_path):
    passes = [Swap("add", "multiply"), OnnxSwap("Mul", "Div"), Swap("divide", "subtract")]
    function = tracer.function(lambda x, y: x + y, strict=True, passes=passes)
    assert_same(function(X, Y), X - Y)
    assert "as standard ONNX operators (the pass 'OnnxSwap'" in function.explain()
    function.export(tmp_path / "f.onnx", X, Y)
    assert counts(onnx.load(tmp_path / "f.onnx")) == {"Sub": 1}
    assert counts(optimized(model(SUM), passes=passes)) == {"Sub": 1, "Erf": 1}
    assert counts(optimized(model(SUM), passes=passes[::-1])) == {"Mul": 1, "Erf": 1}


def test_an_onnx_pass_works_in_a_function_that_prints(capsys):
    def noisy(x, y):
        for _ in range(2):
            x = x + y
            print("step")
        return x + y

    assert_same(tracer.function(noisy, strict=True, passes=[OnnxSwap()])(X, Y), X - Y - Y - Y)
    assert capsys.readouterr().out == "step\nstep\n"
    with pytest.raises(PassError, match="'OnnxSwap' broke"):
        tracer.function(noisy, passes=[OnnxSwap("Add", "Nothing")])(X, Y)
    assert not capsys.readouterr().out


def test_checks_still_fail_after_an_onnx_pass():
    function = tracer.function(lambda x, i: x[i] * 2, strict=True, passes=[OnnxSwap("Sin", "Cos")])
    assert_same(function(X, np.array([1])), X[[1]] * 2)
    with pytest.raises(IndexError):
        function(X, np.array([7]))


@pytest.mark.parametrize("passes", [[], [OnnxSwap("Sin", "Cos")]])
@pytest.mark.parametrize("inner", [4, 0])
def test_functions_get_gemm_unless_remapping_is_off(passes, inner):
    def dense(x, w, b):
        return x @ w + b

    args = X[:, :inner], normal(inner, 5), normal(5)
    for remapping, left in [(True, {"Gemm": 1}), (False, {"MatMul": 1, "Add": 1})]:
        function = tracer.function(
            dense, strict=True, passes=passes, options={"remapping": remapping, "kernels": False}
        )
        assert_same(function(*args), dense(*args), atol=1e-5)
        assert not inner or counts(function.get_concrete_function(*args).to_onnx()) == left


def test_a_poprt_pass_needs_only_another_import():
    seen = []

    class Visit(OnnxPass):
        def __init__(self):
            super().__init__()

        def run_transform(self, graph, is_main_graph):
            seen.append((graph.name, is_main_graph))
            return onnx.GraphProto.FromString(graph.SerializeToString())

        def run(self, onnx_model):
            onnx_model.graph.CopyFrom(self.traverse_graph(onnx_model.graph, self.run_transform))
            return onnx_model

    text = """g (float x, bool c) => (float z) { z = If(c) <then_branch = t () => (float r) { r = Abs(x) },
        else_branch = e () => (float s) { s = Neg(x) }> }"""
    assert counts(optimized(model(text), passes=[Visit()])) == counts(model(text))
    assert sorted(seen) == [("e", False), ("g", True), ("t", False)]
    with pytest.raises(TypeError, match=r"derive it from tracer\.OnnxPass"):
        type("Wrong", (Pass,), {"run_transform": Visit.run_transform})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: graph.node.remove(graph.node[0]), "broke the graph: .* reads 'a', which nothing defines"),
        (lambda graph: graph.node.remove(graph.node[1]), "broke the graph: .* returns 'z'"),
        (lambda graph: graph.node[0].input.__setitem__(0, "z"), "broke the graph: .* cycle"),
        (lambda graph: setattr(graph.node[0], "op_type", "Plus"), "broke the graph: .*Plus"),
        (lambda graph: setattr(graph.node[0], "op_type", "Less"), "broke the graph: .*bool"),
        (lambda graph: graph, "broke the graph: it returned GraphProto"),
        (lambda graph: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_broken_onnx_pass_is_named(change, message):
    with pytest.raises(PassError, match=f"the pass 'Edit' {message}"):
        optimized(model(SUM), passes=[editing(change)])


def test_a_pass_may_append_nodes_out_of_order():
    def negate_first(graph):
        graph.node[0].input[0] = "negated"
        graph.node.append(onnx.helper.make_node("Neg", ["x"], ["negated"]))

    assert_same(tracer.function(lambda x, y: x + y, strict=True, passes=[editing(negate_first)])(X, Y), Y - X)


def test_a_pass_may_not_change_a_functions_inputs():
    extra = onnx.helper.make_tensor_value_info("extra", onnx.TensorProto.FLOAT, [1])
    with pytest.raises(PassError, match="changed the function's inputs or outputs"):
        tracer.function(lambda x: -x, passes=[editing(lambda graph: graph.input.extend([extra]))])(X)


class Configured(Pass):
    level = 1

    def __init__(
        self, name: str, scale: float = 1, on=False, axes: tuple[int, ...] = (), limit: int | None = 3, any=None
    ):
        self.given = name, scale, on, axes, limit, any


@pytest.mark.parametrize(
    ("text", "given", "level"),
    [
        ("c:name=12", ("12", 1, False, (), 3, None), 1),
        (" c : name = a:0 : scale=2 : on=Yes ", ("a:0", 2.0, True, (), 3, None), 1),
        ("c:name='a,b', axes=[0, 1], limit=none,level=2.5,", ("a,b", 1, False, (0, 1), None, None), 2.5),
        (r"c:name=C:\x:axes=1:any=[Add, Mul]", (r"C:\x", 1, False, (1,), 3, ["Add", "Mul"]), 1),
    ],
)
def test_options_are_converted_as_the_pass_declares_them(text, given, level):
    register("c")(Configured)
    (instance,) = (item.instance for item in registry.resolve([text]))
    assert (repr(instance.given), instance.level) == (repr(given), level)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c", "needs the option 'name'"),
        ("c:name=a:scael=2", "no option 'scael'; did you mean 'scale'"),
        ("c:name=a:limit=2.5", "takes a whole number, not '2.5'"),
        ("c:name=a:on=maybe", "takes true or false"),
        ("c:name=a:name=b", "twice"),
        ("c:fast", "written c:key=value"),
        ("scale=2", "follows no pass"),
    ],
)
def test_wrong_options_are_refused(text, message):
    register("c")(Configured)
    with pytest.raises(PassError, match=message):
        registry.resolve([text])


def test_a_duplicate_name_is_refused_with_the_place_of_the_first():
    register("swap")(Swap)
    with pytest.raises(ValueError, match=r"already registered, by Swap at .*test_users_passes\.py:\d+"):
        register("swap")(OnnxSwap)


def test_running_a_cell_again_replaces_its_pass():
    cell = "@register('swap')\nclass Mine(Swap):\n    def __init__(self, old='sin'): super().__init__(old, {!r})"
    function = tracer.function(lambda x, y: x + y, strict=True, passes=["swap:old=add"])
    for number, (op, expected) in enumerate([("subtract", X - Y), ("multiply", X * Y)]):
        exec(
            compile(cell.format(op), f"<cell {number}>", "exec"),
            {"__name__": "__main__", "register": register, "Swap": Swap},
        )
        assert_same(function(X, Y), expected)
