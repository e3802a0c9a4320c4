"""Generated programs give NumPy's answers on every back end, and the comparison can fail.

A program runs as NumPy, in the interpreter before and after the passes, as standard ONNX, as kernels, and in both forms
of a file. The kernels may be for baseline x86-64, and their arrays border on guard pages. A fuzzer that runs with
`strict` lists the refusals that it accepts. Where falling back is common, there is a floor for the share that compiles.
"""

import random
import re

import numpy as np
import pytest
from array_programs import array_program
from control_programs import control_program
from differential import cases, check, settings
from hypothesis import given
from list_programs import list_program

from tracer import Pass
from tracer.backends.kernels.cpu import loops
from tracer.ir.passes.engine import Rules, rewrite


@settings(quick=40)
@given(cases(array_program))
def test_array_programs(case):
    check(case)


@pytest.mark.slow
@settings(quick=25)
@given(cases(control_program))
def test_control_flow(case):
    check(case)


@pytest.mark.slow
def test_lists():
    compiled = []

    @settings(quick=15)
    @given(cases(list_program))
    def agree(case):
        compiled.append(check(case))

    agree()
    # About nine in ten compile. The spare ones are for chance, which matters in a short run.
    assert sum(compiled) >= 0.85 * len(compiled) - 3


class RegroupProducts(Pass):
    """`a * 3` as `a + a + a + 0 * a`, which is wrong only for infinities."""

    def run(self, graph):
        rules = Rules()

        @rules.on("multiply")
        def expand(b, node):
            x, factor = node.inputs
            if factor.constant is None or factor.shape or factor.constant != 3:
                return None
            return b.emit("add", b.emit("add", b.emit("add", x, x), x), b.emit("subtract", x, x))

        return rewrite(graph, rules)


def seeded_programs(count):
    return (array_program(random.Random(seed)) for seed in range(count))


@pytest.mark.slow
def test_a_wrong_rewrite_is_caught():
    # About one program in 250 shows the fault. Those that plainly cannot are not compiled.
    def may_show_it(case):
        return re.search(r"\* 3\b", case.source) and any(np.isinf(x.values).any() for x in case.calls[0])

    with pytest.raises(AssertionError, match="differs from NumPy"):
        for case in filter(may_show_it, seeded_programs(5000)):
            check(case, passes=[RegroupProducts()])


def test_an_off_by_one_in_a_kernel_is_caught(monkeypatch):
    right = loops._last_lanes
    monkeypatch.setattr(loops, "_last_lanes", lambda count, lanes: right(count + 1, lanes))
    with pytest.raises(AssertionError, match=r"(a kernel|a native file) differs from NumPy"):
        for case in seeded_programs(400):
            check(case)
