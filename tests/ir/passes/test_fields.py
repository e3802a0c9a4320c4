"""A function follows what its passes read."""

import os
import sys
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


NEW, RUNS, SETTINGS = "subtract", 0, types.ModuleType("settings")
SETTINGS.new = "subtract"


class Choice:
    __slots__ = ("calls", "new")

    def __init__(self):
        self.new, self.calls = "subtract", 0


def from_a_global():
    return NEW


def swapping(choose):
    class Chooses(tracer.Pass):
        def run(self, graph):
            global RUNS
            RUNS += 1
            for node in graph.walk():
                node.op = choose() if node.op == "add" else node.op
            return graph

    return adding(Chooses())


@pytest.mark.parametrize("place", ["global", "decorated", "module", "object", "list", "environment", "function"])
def test_a_change_to_what_its_code_reads_is_seen(place, monkeypatch):
    choice, names, here = Choice(), ["subtract"], sys.modules[__name__]
    choose, change = {
        "global": (from_a_global, lambda: monkeypatch.setattr(here, "NEW", "multiply")),
        "decorated": (
            tracer.function(from_a_global, options={"eager": True}),
            lambda: monkeypatch.setattr(here, "NEW", "multiply"),
        ),
        "module": (lambda: SETTINGS.new, lambda: monkeypatch.setattr(SETTINGS, "new", "multiply")),
        "object": (lambda: choice.new, lambda: setattr(choice, "new", "multiply")),
        "list": (lambda: names[-1], lambda: names.append("multiply")),
        "environment": (lambda: os.environ.get("NEW", "subtract"), lambda: monkeypatch.setenv("NEW", "multiply")),
        "function": (lambda: from_a_global(), lambda: monkeypatch.setattr(here, "from_a_global", lambda: "multiply")),
    }[place]
    function = swapping(choose)
    for dtype in "dfdf":
        choice.calls += 1
        assert function(X.astype(dtype), Y.astype(dtype)) == 4
    assert function.trace_count == 2
    change()
    assert function(X, Y) == 12


def test_the_closure_of_a_rewrite_is_watched():
    factor = 1.0
    function = adding(tracer.Rewrite(lambda x, y: x + y, lambda x, y: x * y * factor))
    assert function(X, Y) == 12
    factor = 2.0
    assert function(X, Y) == 24


def test_a_field_that_the_pass_changes_is_still_watched():
    class Tidies(Swap):
        def run(self, graph):
            self.new = self.new.lower()
            return super().run(graph)

    function = adding(rule := Tidies())
    rule.new = "Subtract"
    assert (function(X, Y), function(X, Y), function.trace_count) == (4, 4, 1)
    rule.new = "Multiply"
    assert function(X, Y) == 12
