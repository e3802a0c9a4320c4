"""`f.compare`, as objects, text and DOT."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tracer
from tracer.ir.passes.engine import Rules, rewrite
from tracer.viewer.comparison import compare_compiled
from tracer.viewer.timing import Span, Timing

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
RULES = Rules()


@RULES.on("tanh")
def tanh_as_sine(b, node):
    """Near zero the two are alike.

    This paragraph is not shown.
    """
    return b.emit("sin", *node.inputs)


def compiled(function, **settings):
    return tracer.function(function, strict=True, **settings)


def wasteful(x):
    y = np.tanh(x) * 1.0
    return y + np.tanh(x) / 2


def changes(comparison):
    """(status, operator, rule, the operators of its counterparts) for all but constants."""
    difference = comparison._overall
    return {
        (status, difference.item(key).op, reason.rule, *(difference.item(other).op for other in others))
        for key, (status, reason, others) in difference.changes.items()
        if not difference.item(key).floats
    }


def titles(sketch, kind):
    paths = {item.groups[: n + 1] for item in sketch.values() for n in range(len(item.groups))}
    return sorted((path[-1].title, path[-1].note) for path in paths if path[-1].kind == kind)


def test_it_holds_the_graphs_and_steps():
    f = compiled(wasteful)
    comparison, concrete = f.compare(X), f.get_concrete_function(X)
    assert (comparison.traced, comparison.optimized) == (concrete.traced, concrete.optimized)
    assert [step.name for step in comparison.steps] == ["arithmetic", "common_subexpressions", "dead_code"]
    assert comparison.steps[-1].graph is comparison.optimized


def test_each_change_has_its_rule_and_its_counterpart():
    assert changes(compiled(wasteful).compare(X)) == {
        ("removed", "multiply", "drop_neutral_operand", "tanh"),
        ("removed", "tanh", "common_subexpression", "tanh"),
        ("removed", "divide", "divide_by_power_of_two", "multiply"),
        ("added", "multiply", "divide_by_power_of_two", "divide"),
    }


def test_text_has_counts_passes_and_a_diff():
    text = str(compiled(wasteful).compare(X))
    line = wasteful.__code__.co_firstlineno + 1
    assert text.startswith("wasteful(x: f32[3, 4]): 7 nodes -> 4 (5 removed, 2 added)")
    assert re.search(r"\n  tanh +2 +1  -1\n", text)
    assert "2. common_subexpressions: 1 removed\n       The same value was already computed." in text
    assert re.search(rf"\n- %2: f32\[3, 4\] = multiply\(%1, 1.0\) +test_comparison.py:{line} ", text)
    assert "\n+ %5: f32[3, 4] = multiply(%1, 0.5)" in text
    assert "nothing changed" in str(compiled(lambda x: x + x).compare(X))


def test_colour_is_only_for_a_terminal(monkeypatch, tmp_path, capsys):
    comparison = compiled(wasteful).compare(X)
    plain = str(comparison)
    assert "\x1b" not in plain
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[31m- %2" in str(comparison)
    assert re.sub(r"\x1b\[\d+m", "", str(comparison)) == plain
    comparison.save(tmp_path / "diff.txt")
    assert (tmp_path / "diff.txt").read_text("utf-8") == plain + "\n"
    monkeypatch.setenv("NO_COLOR", "1")
    assert str(comparison) == plain


def test_an_unknown_ending_is_refused_and_the_file_kept(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(ValueError, match=r"\.html, \.dot or \.txt"):
        compiled(wasteful).compare(X).save(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_text("utf-8") == "mine"


def test_arguments_state_and_random_streams_are_left_alone(capsys):
    class Walker:
        def __init__(self):
            self.steps, self.rng = 0, np.random.default_rng(0)

        @compiled
        def step(self, x):
            x += self.rng.normal(size=x.shape) + np.random.rand()
            self.steps += 1
            print("stepped")
            return x.sum()

    walker, x = Walker(), np.zeros(3)
    np.random.seed(1)
    assert str(walker.step.compare(x)).startswith("step(x: f64[3])")
    assert (x.tolist(), walker.steps, capsys.readouterr().out) == ([0, 0, 0], 0, "")
    assert walker.rng.random() == np.random.default_rng(0).random()
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_a_spec_a_signature_or_the_last_call_stands_for_the_arguments():
    spec = tracer.Spec(("batch", 4), np.float32)
    f, declared = compiled(wasteful), compiled(wasteful, input_signature=[spec])
    for comparison in (f.compare(spec), declared.compare(), declared.compare(x=X)):
        assert str(comparison).startswith("wasteful(x: f32[batch, 4]): 7 nodes -> 4")
    with pytest.raises(TypeError, match="has not been called yet"):
        f.compare()
    f(X[0])
    assert str(f.compare()).startswith("wasteful(x: f32[4])")


def test_what_cannot_be_traced_says_why():
    with pytest.raises(tracer.TraceError, match="cannot be compiled"):
        compiled(lambda x: np.save("never", x)).compare(X)


def test_a_pass_that_keeps_no_record_is_found_out():
    class SubtractInstead(tracer.Pass):
        def run(self, graph):
            for node in graph.nodes:
                node.op = {"add": "subtract"}.get(node.op, node.op)
                node.inputs = node.inputs[::-1] if node.op == "divide" else node.inputs
            return graph

    comparison = compiled(lambda x, y: np.exp(x + y) / y, passes=[SubtractInstead()]).compare(X, X + 3)
    assert changes(comparison) == {
        ("changed", "add", "SubtractInstead", "add"),
        ("changed", "divide", "SubtractInstead", "divide"),
    }
    assert "Subtract instead." in str(comparison)
    assert "~ %1: f32[3, 4] = subtract(x, y)" in str(comparison)


def test_a_rule_is_explained_by_its_docstring():
    class Approximate(tracer.Pass):
        def run(self, graph):
            return rewrite(graph, RULES)

    text = str(compiled(lambda x: np.tanh(x), passes=[Approximate()]).compare(X))
    assert "Near zero the two are alike.\n" in text
    assert "paragraph" not in text


def test_an_onnx_pass_between_calls_into_python_is_named_though_not_drawn():
    class Idle(tracer.OnnxPass):
        def run_transform(self, graph, is_main_graph):
            return graph

    assert "Not shown: Idle" in str(compiled(lambda x: x + np.random.rand(), passes=[Idle()]).compare(X))
    assert "1. Idle: nothing changed" in str(compiled(lambda x: x + x, passes=[Idle()]).compare(X))


def test_a_hoisted_node_leaves_its_loop():
    def scaled(x, y):
        for _ in range(100):
            x = x * np.sqrt(y)
        return x

    comparison = compiled(scaled).compare(X, X + 3)
    assert changes(comparison) == {("changed", "sqrt", "hoist_invariant", "sqrt")}
    description = comparison._description
    places = [
        [g.title for x in s.values() if x.op == "sqrt" for g in x.groups] for s in (description.first, description.last)
    ]
    assert places == [["for"], []]


def test_a_loop_is_titled_with_its_count_even_if_that_is_a_symbol():
    def total(x):
        result = 0.0
        for value in x:
            result += value
        return result

    assert titles(compiled(total).compare(tracer.Spec(("n",), np.float64))._description.last, "loop")[0][1].endswith(
        " steps"
    )


def test_repeated_layers_fold_and_kernels_are_those_that_run():
    def block(x, w):
        h = np.tanh(x @ w) + 1
        return h / np.sqrt((h * h).sum(axis=-1, keepdims=True))

    def network(x, weights):
        for w in weights:
            x = block(x, w)
        return x

    f = compiled(network)
    arguments = np.ones((200, 200), np.float32), [np.ones((200, 200), np.float32) for _ in range(4)]
    description = f.compare(*arguments)._description
    assert titles(description.first, "repeat") == [("block", "4 times")]
    assert len(titles(description.last, "turn")) == 4
    f(*arguments)
    assert len(titles(description.fused, "kernel")) == f._last.compiled.executable.program.kernel_count
    assert all(item.groups for item in description.fused.values() if item.op in ("tanh", "sum", "divide"))


def test_time_on_a_rewritten_node_goes_to_its_original():
    f = compiled(lambda a, b: np.exp(a @ b))
    f(X, X.T.copy())
    made = f._last.compiled
    planned = {node.op: node for stage in made.executable.program.summary for node in stage.fused}
    spans = [Span([planned[op]], seconds) for op, seconds in {"sum": 1, "multiply": 2, "exp": 4}.items()]
    description = compare_compiled(made, timing=Timing([*spans, Span([], 8)], {}))._description
    assert {description.last[key].op: time for key, time in description.seconds.items()} == {"matmul": 3, "exp": 4}
    assert description.other_seconds == {"not from any line": 8}


def test_big_constants_stay_out():
    table = tracer.constant(np.random.default_rng(0).random(200_000))
    comparison = compiled(lambda x: x + table).compare(np.float64(1))
    assert len(comparison.to_html()) < len(compiled(wasteful).compare(X).to_html()) + 1000
    assert len(comparison.to_dot()) < 2000


def hostile():
    def named(x):
        return x * 1.0 + x

    named.__name__ = 'a"]; b -> c; \\N <b>&amp;\n\x1b[2J\\'
    return compiled(named).compare(X)


def test_names_stay_text_in_dot_and_on_a_terminal():
    assert "\x1b" not in str(hostile())
    dot = hostile().to_dot()
    assert r'label="a\"]; b -> c; \\N <b>&amp;amp;\\n\\x1b[2J\\(x: f32[3, 4])"' in dot
    assert 'label="- multiply"' in dot
    assert re.sub(r'"(\\.|[^"\\])*"', "", dot).count("->") == 8


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_the_names_as_they_are():
    drawn = subprocess.run(["dot", "-Tsvg"], input=hostile().to_dot(), capture_output=True, text=True, check=True)
    assert r"\N &lt;b&gt;&amp;amp;\n" in drawn.stdout
    assert drawn.stdout.count('class="edge"') == 8


def test_the_example_prints_a_diff_and_writes_a_page(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["compare.py", str(tmp_path / "page.html")])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "compare.py"), run_name="__main__")
    assert "hoist_invariant" in capsys.readouterr().out
    assert "<title>descend" in (tmp_path / "page.html").read_text(encoding="utf-8")
