"""Graphs that call into Python."""

import numpy as np
import pytest
from graph_cases import N, build, check
from primitive_cases import cases

from tracer.backends.errors import ProviderError, RunError
from tracer.backends.standard import HybridSession, Session, to_onnx
from tracer.ir import Node, parse
from tracer.ir.passes.engine import Rules, rewrite

LOOP = parse("""
file model = "model.py"
symbol n = 0 ..
symbol i = 0 .. n - 1
graph "f"(%x: float64[n], %go: bool[]) {
  %two: float64[] = constant(value=float64[] {2})
  %y: float64[n] = multiply(%x, %two)
  %z: float64[n] = for(%y, count=n, defines=i)
    region(%a: float64[n]) {
      %b: float64[n] = add(%a, %two)
      %c: float64[n] = callback(%b, what="smooth", slot=0, dtypes=[float64], shapes=[[n]])  @ model:7
      assert(%go, error="ValueError", message="stop")
      %d: float64[n] = subtract(%c, %b)
      return(%d)
    }
  return(%z, %z, %y, %y, %x, %two)
}""")
ARGUMENTS = [np.array([1.0, 2.0]), np.array(True)]
INTERRUPTED = [case for case in cases() if case.id == "sizes" or case.id.startswith(("stack", "control"))]


@pytest.mark.parametrize("spacing", [1, 3])
@pytest.mark.parametrize("case", [c for c in INTERRUPTED if c.id.endswith(("sizes", "float32"))], ids=lambda c: c.id)
def test_values_stacks_and_symbols_cross_callbacks(case, spacing):
    graph, calls = rewrite(case.graph, Rules()), []
    for inner in graph.graphs():
        for position in reversed(range(0, len(inner.nodes), spacing)):
            inner.nodes.insert(position, Node("callback", (), {"what": "tick", "slot": 0, "dtypes": (), "shapes": ()}))
    session = HybridSession(graph)
    check(case._replace(arguments=case.arguments[:12]), lambda arrays: session(arrays, [lambda: calls.append(1) or []]))
    assert calls


def test_hosts_own_their_arrays_and_callers_their_results():
    kept = np.zeros(2)

    def triple(b):
        b *= 3
        kept[:] = b
        return [kept]

    results = HybridSession(LOOP)(ARGUMENTS, [triple])
    assert [result.tolist() for result in results] == [[20, 28], [20, 28], [2, 4], [2, 4], [1, 2], 2]
    for position, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.may_share_memory(result, other) for other in [*results[:position], *ARGUMENTS, kept])


def test_a_host_may_reuse_its_buffer():
    def function(b):
        attrs = {"what": "next", "slot": 0, "dtypes": (buffer.dtype,), "shapes": ((),)}
        return [b.emit("subtract", b.emit("callback", **attrs), b.emit("callback", **attrs))]

    buffer = np.zeros(())
    assert HybridSession(build(function))([], [lambda: [np.add(buffer, 1, out=buffer)]]) == [-1]


def test_segments_load_when_reached_and_once():
    loaded = []
    session = HybridSession(LOOP, session=lambda graph, *how: loaded.append(graph) or Session(graph, *how))
    assert len(loaded) == 0
    session([np.zeros(0), np.array(True)], [None])
    assert len(loaded) == 1
    for _ in range(2):
        session(ARGUMENTS, [lambda b: [b]])
    assert len(loaded) == 3


@pytest.mark.parametrize("error", [KeyError("k"), StopIteration(), KeyboardInterrupt()], ids=repr)
def test_a_hosts_exception_passes_through(error):
    def host(b):
        raise error

    with pytest.raises(type(error)) as caught:
        HybridSession(LOOP)(ARGUMENTS, [host])
    assert caught.value is error


def test_a_host_in_a_loop_sees_the_callers_error_state():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        HybridSession(LOOP)(ARGUMENTS, [lambda b: [b / 0]])


def test_a_failed_check_stops_later_calls():
    seen = []
    with pytest.raises(RunError, match="stop") as caught:
        HybridSession(LOOP)([ARGUMENTS[0], np.array(False)], [lambda b: seen.append(b.tolist()) or [b]])
    assert seen == [[4, 6]]
    assert caught.value.check.op == "assert"


def test_wrong_types_are_refused():
    with pytest.raises(RunError, match=r"smooth gave float64\[1\], where the graph takes float64\[2\]"):
        HybridSession(LOOP)(ARGUMENTS, [lambda b: [b[:1]]])
    session = HybridSession(build(lambda b, x, y: [x], ("float64", (N,)), ("float64", (N,))))
    with pytest.raises(RunError, match=r"the caller gave float64\[1\]"):
        session([np.zeros(2), np.zeros(1)], [])
    with pytest.raises(RunError, match="ranks"):
        session([np.zeros(2)], [])


def test_a_missing_provider_is_refused_before_any_call():
    with pytest.raises(ProviderError):
        HybridSession(LOOP, ["NoSuchExecutionProvider"])


def test_export_names_the_call_and_its_line():
    with pytest.raises(ValueError, match=r"smooth at model\.py:7 runs in Python"):
        to_onnx(LOOP)
