"""Graphs as short text, and the check that a pass turns one into another with the same results.

The text is the IR's own, less the header. A capital letter stands for a type, and a bare `%c = 2.0` for a constant.
"""

import re

import numpy as np
import pytest
from graph_cases import assert_matches

from tracer.ir import dims, parse, run, verify
from tracer.ir.passes.engine import Rules, recording, rewrite

HEADER = """
symbol n = 0 ..
symbol m = 0 ..
symbol k = 0 ..
symbol i = 0 .. n - 1
symbol j = 0 .. n - 1
symbol count = 0 ..
symbol other = 0 ..
"""
TYPES = {"S": "float64[]", "V": "float64[n]", "M": "float64[n, m]", "T": "float64[m, n]", "B": "bool[]", "I": "int64[]"}
FLOATS = [0.0, -0.0, 1.0, -1.5, 0.1, 3.0, 5e-324, np.inf, np.nan]


def from_text(text):
    def constant(match):
        type = "bool[]" if match[2] in ("true", "false") else "float64[]" if "." in match[2] else "int64[]"
        return f"{match[1]}: {type} = constant(value={type} {{{match[2]}}})"

    text = re.sub(r"(%\w+) = (-?[\d.]+(?:e-?\d+)?|true|false)", constant, text)
    return parse(HEADER + 'graph "f"' + re.sub(r": ([A-Z])\b", lambda match: f": {TYPES[match[1]]}", text))


def without_names(graph):
    graph = rewrite(graph, Rules())
    for inner in graph.graphs():
        for value in [*inner.inputs, *(value for node in inner.nodes for value in node.outputs)]:
            value.name = None
    return str(graph)


def outcome(graph, arguments):
    try:
        return run(graph, *arguments)
    except AssertionError as error:
        return str(error)


def assert_same_results(before, after):
    random = np.random.default_rng(0)
    for size in (0, 1, 2, 3, 3, 4, 4, 5):
        sizes = {symbol: size + offset * (size % 2) for offset, symbol in enumerate(before.input_symbols())}
        arguments = [
            np.asarray(random.choice({"f": FLOATS, "i": [0, 1, 2, 7], "b": [0, 1]}[x.dtype.kind], shape), x.dtype)
            for x in before.inputs
            for shape in [[dims.evaluate(dim, sizes) for dim in x.shape]]
        ]
        expected, actual = outcome(before, arguments), outcome(after, arguments)
        if isinstance(expected, str) or isinstance(actual, str):
            assert actual == expected
        else:
            for result, wanted in zip(actual, expected, strict=True):
                assert_matches(result, wanted)


@pytest.fixture
def text():
    return from_text


@pytest.fixture
def same_results():
    return assert_same_results


@pytest.fixture
def rewrites():
    """Checks that a pass, or a table of rules, turns `before` into `after`, or with no `after` does nothing.

    `after` leaves out the signature, and the nodes that nothing reads any more. Gives the names in the log.
    """

    def check(transform, before, after=None):
        graph = from_text(before)
        original = str(graph)
        with recording() as log:
            result = rewrite(graph, transform) if isinstance(transform, Rules) else transform(graph)
        verify(result)
        assert str(graph) == original
        assert bool(log) == (after is not None)
        if after is None:
            assert str(result) == original
            return set()
        assert_same_results(graph, result)
        if isinstance(transform, Rules):
            drop_unread_nodes(result)
        assert without_names(result) == without_names(from_text(before[: before.index("{") + 1] + after + "}"))
        return {entry.rule for entry in log}

    return check


def drop_unread_nodes(graph):
    """Unlike the dead code pass, this leaves the results of branches and loops alone."""
    read = set(graph.outputs)
    for node in graph.nodes[::-1]:
        if node.outputs and read.isdisjoint(node.outputs) and not node.regions and node.op not in ("bind", "callback"):
            graph.nodes.remove(node)
        else:
            read.update(node.reads())
