"""The traced graph is what the user wrote, and the page of a profile holds all of its time."""

import copy
import linecache
import re

import fields
import numpy as np
import pytest
import workloads

import tracer
from tracer.ir import interpreter, verify

X = np.arange(6.0).reshape(2, 3)
BENCHMARKS = workloads.ARRAY | workloads.LOOP | fields.ARRAY | fields.LOOP


def code(node):
    return linecache.getline(node.source.file, node.source.line).strip()


def there_and_back(a):
    b = np.transpose(a * 2, [1, 0])
    return np.transpose(b, [1, 0])


def test_two_transposes_are_traced_and_a_pass_cancels_them():
    comparison = tracer.function(there_and_back, strict=True).compare(X)
    assert [code(node)[:6] for node in comparison.traced.nodes if node.op == "transpose"] == ["b = np", "return"]
    assert "transpose" not in comparison.optimized.op_counts()
    assert "transposes" in [step.name for step in comparison.steps]
    with tracer.options(disable_meta_optimizer=True):
        assert (f := tracer.function(there_and_back, strict=True)).compare(X).optimized.op_counts()["transpose"] == 2
        assert np.array_equal(f(X), X * 2)


def mix(q, k):
    return np.exp(q) @ k


def heads(x):
    split = (x * 2).reshape(2, 3, 4)
    turned = split.transpose(1, 0, 2)
    q = turned[1:]
    k = turned[:2].mT
    scale = np.sqrt(x.sum())
    return mix(q, k) / scale


@pytest.mark.parametrize("given", [np.ones(24), tracer.Spec([24], float)])
def test_each_view_stands_where_it_was_written(given):
    comparison = (f := tracer.function(heads, strict=True)).compare(given)
    verify(comparison.traced)
    shown = [(node.op, code(node).split()[0]) for node in comparison.traced.nodes if node.op != "constant"]
    views = [("reshape", "split"), ("transpose", "turned"), ("slice", "q"), ("slice", "k"), ("transpose", "k")]
    assert shown[1:7] == [*views, ("sum", "scale")]
    assert "A view of a view is read in one step." in str(comparison)
    assert not [node for node in comparison.optimized.nodes if node.op in ("slice", "transpose") and "@" in code(node)]
    x = np.arange(24.0) / 24
    np.testing.assert_allclose(interpreter.run(f.get_concrete_function(given).traced, x)[0], heads(x))


def test_a_view_shows_the_writes_made_since():
    def changed(x):
        y = x * 2
        column = y.T[1]
        before = column + 0
        y[0] = 7
        return before + column

    traced = tracer.function(changed, strict=True).compare(X).traced
    assert np.array_equal(interpreter.run(traced, X)[0], changed(X))


# What a line must hold for an operation to come from it. Any call may hold others.
SIGNS = {"add": r"\+", "subtract": "-", "multiply": r"\*", "divide": "/", "matmul": "@", "transpose": r"\.T|\[|@"}
SIGNS |= {"slice": r"\[|for |, .* = ", "update_slice": r"\[.*=|= ", "exp": "exp", "sqrt": "sqrt", "power": r"\*\*"}


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_benchmarks_have_true_lines_and_times_that_add_up(name):
    function, make = BENCHMARKS[name]
    profile = tracer.function(function, strict=True).profile(*copy.deepcopy(make()))
    comparison = profile._comparison()
    verify(comparison.traced)
    for node in comparison.traced.walk():
        if node.op in SIGNS and node.source:
            # Indices and the steps of loops take arithmetic of their own.
            own = r"|\[|while |for " * (node.output.dtype.kind == "i")
            assert re.search(rf"{SIGNS[node.op]}|\w\({own}", code(node)), (node.op, code(node))
    page = comparison._description
    others = sum(page.other_seconds.values())
    for times in (page.seconds.values(), [line.seconds for line in page.lines]):
        assert sum(times) + others == pytest.approx(profile.seconds)
    in_table = sum(line.seconds for step in profile.steps for line in step.lines if line.place)
    assert sum(page.seconds.values()) == pytest.approx(in_table)


def lines_of(function, *args):
    page = tracer.function(function, strict=True).profile(*args)._comparison()._description
    return page, [[page.last[key] for key in line.items] for line in page.lines]


def test_a_product_with_a_vector_has_the_time():
    page, lines = lines_of(lambda a, v: a @ v, np.ones((900, 900)), np.ones(900))
    assert lines[0][0].op == "matmul" and page.seconds[lines[0][0].id] > 0


def test_a_line_is_one_row_and_equal_layers_have_their_own_times():
    def project(x, weights):
        for w in weights:
            q, k, v = x @ w, x @ w.T, (x + 1) @ w
            x = workloads.softmax(q + k + v)
        return x

    page, lines = lines_of(project, np.ones((256, 256)), [np.full((256, 256), n / 9) for n in range(4)])
    (products,) = [line for line in lines if any(item.op == "matmul" for item in line)]
    assert sum(item.op == "matmul" and page.seconds[item.id] > 0 for item in products) == 12
    assert "add" not in [line[0].op for line in lines if any(item.op in ("exp", "max") for item in line)]


def test_a_product_that_takes_in_its_bias_keeps_its_time():
    def layer(x, w):
        p = x @ w
        return p + w[0]

    x = np.ones((8, 8), np.float32)
    profile = tracer.function(layer, strict=True, options={"kernels": False}).profile(x, x.copy())
    assert [line.code for step in profile.steps if "Gemm" in step.name for line in step.lines] == ["p = x @ w"]


def test_composed_views_keep_the_line_of_their_kind():
    def cut(x):
        turned = x.T
        rest = turned[1:]
        return np.exp(rest.T)

    nodes = tracer.function(cut, strict=True).compare(X).optimized.nodes
    assert [code(node) for node in nodes if node.op == "slice"] == ["rest = turned[1:]"]
