"""A function follows the fields of its passes."""

import types

import numpy as np
import pytest

import tracer

X, Y = np.array([6.0]), np.array([2.0])


class Swap(tracer.Pass):
    new = "subtract"

    def __init__(self):
        self.runs, self.graphs = 0, []

    def run(self, graph):
        self.runs += 1
        self.graphs.append(graph)
        for node in graph.walk():
            node.op = self.new if node.op == "add" else node.op
        return graph


class OnnxSwap(tracer.OnnxPass):
    new = "Sub"

    def run_transform(self, graph, is_main_graph):
        for node in graph.node:
            node.op_type = self.new if node.op_type == "Add" else node.op_type
        return graph


def adding(rule):
    return tracer.function(lambda x, y: x + y, strict=True, passes=[rule])


@pytest.mark.parametrize(("kind", "product"), [(Swap, "multiply"), (OnnxSwap, "Mul")])
def test_a_changed_field_is_seen(kind, product, monkeypatch):
    function = adding(rule := kind())
    assert function(X, Y) == 4
    rule.new = product
    assert function(X, Y) == 12
    del rule.new
    assert (function(X, Y), function.trace_count) == (4, 2)
    monkeypatch.setattr(kind, "new", product)
    assert function(X, Y) == 12


def test_a_change_inside_a_field_is_seen():
    class Scale(tracer.Rewrite):
        def pattern(self, x, y):
            return x + y

        def replacement(self, x, y):
            return x * y * float(self.settings.factors[0]["of all"][0])

    rule, factor = Scale(), np.array([0.0])
    rule.settings = types.SimpleNamespace(factors=[{"of all": factor}])
    rule.settings.itself = rule.settings
    function = adding(rule)
    assert function(X, Y) == 0
    factor[0] = 2
    assert function(X, Y) == 24


def test_what_a_pass_notes_as_it_runs_compiles_nothing_again():
    function = adding(rule := Swap())
    for dtype in "dfdfdf":
        assert function(X.astype(dtype), Y.astype(dtype)) == 4
    assert (function.trace_count, rule.runs) == (2, 2)
