"""The default passes together, their log, and users' passes."""

import pytest
from graph_cases import N, build, check
from primitive_cases import cases

from tracer.ir import IRError, parse, run
from tracer.ir.graph import Source
from tracer.ir.passes import Pass, get_registered_passes, optimize, register, registry
from tracer.ir.passes.engine import Rules, recording, rewrite

SIMPLE = "(%x: V) { %a: V = copy(%x) %one = 1.0 %b: V = multiply(%a, %one) %c: V = add(%b, %x) return(%c) }"
CASES = {}
for case in cases():
    CASES.setdefault(case.id.split("-")[0], []).append(case)


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.mark.parametrize("name", CASES)
def test_every_case_survives_text_and_optimization(name):
    for case in CASES[name]:
        parsed = parse(text := str(case.graph))
        assert str(parsed) == text
        optimized, _ = optimize(parsed, {})
        check(case._replace(arguments=case.arguments[:3] + case.arguments[-1:]), lambda xs, g=optimized: run(g, *xs))


def test_steps_record_each_rewrite_and_leave_the_input_alone(text):
    graph = text(SIMPLE)
    before = str(graph)
    optimized, steps = optimize(graph, {})
    assert [(step.name, [(entry.rule, entry.node.id) for entry in step.rewrites]) for step in steps] == [
        ("identities", [("drop_identity", graph.nodes[0].id)]),
        ("arithmetic", [("drop_neutral_operand", graph.nodes[2].id)]),
        ("dead_code", [("dead_code", graph.nodes[1].id)]),
    ]
    assert optimized is steps[-1].graph
    assert [node.id for node in optimized.nodes] == [graph.nodes[3].id]
    assert str(graph) == before


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"disable_meta_optimizer": True}, ["copy", "constant", "multiply", "add"]),
        ({"disable_model_pruning": True}, ["copy", "add"]),
        ({"arithmetic_optimization": False}, ["constant", "multiply", "add"]),
        ({"dependency_optimization": False}, ["copy", "constant", "add"]),
    ],
)
def test_options(text, options, left):
    assert [node.op for node in optimize(text(SIMPLE), options)[0].nodes] == left


def test_loop_optimization_is_an_option(text):
    graph = text("(%x: V) { %r: V = for(%x, count=n, defines=i) region(%a: V) { return(%a) } return(%r) }")
    assert optimize(graph, {})[0].nodes == []
    assert optimize(graph, {"loop_optimization": False})[0].op_counts() == {"for": 1}


def test_a_long_chain_needs_no_recursion():
    def chain(b, x):
        for _ in range(1500):
            x = b.emit("sin", b.emit("copy", x))
        return [x]

    assert optimize(build(chain, ("float64", (N,))), {})[0].op_counts() == {"sin": 1500}


def test_new_nodes_are_logged_with_the_line_of_the_old(text):
    rules, graph = Rules(), text("(%x: V) { %a: V = sin(%x) return(%a) }")
    graph.nodes[0].source = Source("model.py", 3)

    @rules.on("sin")
    def flip_twice(b, node):
        return b.emit("negative", b.emit("cos", *node.inputs))

    with recording() as log:
        result = rewrite(graph, rules)
    ((rule, node, created),) = log
    assert (rule, node.id, list(created)) == ("flip_twice", graph.nodes[0].id, result.nodes)
    assert [(node.op, node.source.line) for node in created] == [("cos", 3), ("negative", 3)]


def test_a_rule_may_not_change_a_type(text):
    rules = Rules()
    rules.on("add")(lambda b, node: b.constant(1.0))
    with pytest.raises(IRError, match="changed the type"):
        rewrite(text(SIMPLE), rules)


class Subtract(Pass):
    def run(self, graph):
        for node in graph.walk():
            node.op = "subtract" if node.op == "add" else node.op
        return graph


def test_users_passes_run_last_and_on_a_copy(text):
    register("subtract")(Subtract)
    graph = text("(%x: V) { %a: V = add(%x, %x) return(%a) }")
    for item, name in [("subtract", "subtract"), (Subtract(), "Subtract")]:
        result, steps = optimize(graph, {}, [item])
        assert (result.op_counts(), steps[-1].name) == ({"subtract": 1}, name)
    assert graph.op_counts() == {"add": 1}


def test_registering(text):
    register("subtract")(register("subtract")(Subtract))
    assert get_registered_passes()["subtract"] is Subtract
    with pytest.raises(ValueError, match="already registered"):
        register("subtract")(Pass)
    with pytest.raises(ValueError, match="did you mean 'subtract'"):
        optimize(text(SIMPLE), {}, ["subtrakt"])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda graph: None, IRError, "'Broken' broke the graph: it returned NoneType"),
        (lambda graph: graph.nodes.clear() or graph, IRError, "'Broken' broke the graph: .* not defined"),
        (lambda graph: graph.outputs.clear() or graph, IRError, "changed the types"),
        (lambda graph: 1 / 0, IRError, "the pass 'Broken' raised ZeroDivisionError"),
        (lambda graph: Pass().run(graph), IRError, "must define run"),
    ],
)
def test_a_broken_pass_is_named(text, function, error, message):
    broken = type("Broken", (Pass,), {"run": staticmethod(function)})
    with pytest.raises(error, match=message):
        optimize(text(SIMPLE), {}, [broken()])
