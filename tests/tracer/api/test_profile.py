"""`profile` and the advice of `explain`. No test here depends on how long anything takes."""

import io
import json
import logging
import random
import subprocess
import sys

import numpy as np
import pytest

import tracer
from tracer.api import profiling

X = np.random.default_rng(0).normal(size=(300, 300))


@pytest.fixture(autouse=True)
def short_measurements(monkeypatch):
    monkeypatch.setattr(profiling, "_SECONDS", 0.03)


def relax(x, steps):
    y = x @ x
    for _ in range(steps):
        y[1:] = np.tanh(y[1:] + y[:-1])
        y = np.partition(y, 9, 0)
    return y


@pytest.mark.parametrize("kernels", [True, False])
def test_times_have_lines_and_providers_and_add_up(kernels):
    found = tracer.function(relax, strict=True, options={"kernels": kernels}).profile(X, 4)
    codes = {line.code for step in found.steps for line in step.lines}
    assert {"y = x @ x", "y[1:] = np.tanh(y[1:] + y[:-1])", "y = np.partition(y, 9, 0)"} <= codes
    assert {step.provider for step in found.steps} == {"CPUExecutionProvider"}
    assert sum(found.phases.values()) == pytest.approx(found.seconds)
    assert (found.phases["calls into Python"] > 0) == kernels
    for part in ("Plain NumPy takes", "tracing", "compiling", "guards", "copies", "test_profile.py:"):
        assert part in str(found)


def test_the_page_has_heat_and_the_trace_nests(tmp_path):
    found = tracer.function(relax, strict=True).profile(X, 4)
    assert sum(found._comparison()._description.seconds.values()) > 0
    found.save(tmp_path / "page.html")
    found.save_trace(tmp_path / "trace.json")
    whole, *events = json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]
    assert {"node", "statement"} <= {event["cat"] for event in events}
    assert all(event["ts"] + event["dur"] <= whole["dur"] * 1.001 for event in events)
    with pytest.raises(ValueError, match=r"\.html, \.json or \.txt"):
        found.save(tmp_path / "page.pdf")


class Model:
    __slots__ = ("calls", "history", "rng", "weights")

    def __init__(self):
        self.weights, self.calls, self.history, self.rng = np.zeros(3), 0.0, [], np.random.default_rng(1)

    @tracer.function(strict=True)
    def step(self, x):
        global TOTAL
        x += self.rng.normal() + np.random.rand() + random.random()
        self.weights += x
        self.calls, TOTAL = self.calls + 1, TOTAL + 1
        self.history.append(x.sum())
        print("step")
        logging.getLogger("model").warning("step")


TOTAL = 0.0


def test_nothing_changes_and_nothing_is_printed(capsys, caplog):
    model, x = Model(), np.ones(3)
    streams = random.getstate(), np.random.get_state()[1:3]
    assert model.step.profile(x).numpy_seconds > 0
    assert (x.tolist(), model.weights.tolist(), model.calls, model.history, TOTAL) == ([1] * 3, [0] * 3, 0, [], 0)
    assert model.rng.random() == np.random.default_rng(1).random()
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), streams)
    assert not capsys.readouterr().out and not caplog.records


@pytest.mark.slow
def test_what_numpy_imports_meanwhile_stays():
    code = "import numpy as np, tracer; tracer.function(lambda x: np.unique(x)).profile(np.ones(3)); np.ma.nomask"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nothing_is_written_to_a_file():
    def report(x, file):
        print(x.sum(), file=file)
        file.write("done")

    file = io.StringIO()
    assert "was not timed" in str(tracer.function(report, strict=True).profile(X, file))
    assert file.getvalue() == ""


def test_a_call_that_fails_or_is_refused_says_so():
    with pytest.raises(tracer.TraceError, match=r"test_profile.py:\d+.* fails, so it has no profile.*out of bounds"):
        tracer.function(lambda x, i: x[i]).profile(X, np.array(999))
    with pytest.raises(tracer.TraceError, match="cannot be compiled"):
        tracer.function(lambda x: open(__file__).close(), strict=True).profile(X)


def test_tensorboard_gets_the_chrome_trace(tmp_path):
    tracer.summary.trace_on(graph=False, profiler=True)
    tracer.function(lambda x: x + 1, strict=True)(X)
    tracer.summary.trace_export("run", tmp_path)
    assert json.loads((tmp_path / "run" / "trace.json").read_text("utf-8"))["traceEvents"]


def test_explain_tells_what_did_not_fuse_and_what_to_do():
    def function(x):
        weights = np.exp(x[0])
        return relax(x * weights, 9)

    text = tracer.function(function, strict=True).explain(X)
    assert "exp; stored, since it would otherwise be computed 300 times over" in text
    assert "on one thread, since it calls partition" in text
    assert "partition enters Python in every step" in text


def test_a_spec_stands_for_an_array():
    function, spec = tracer.function(lambda x, i: x[i] / x[0], strict=True), tracer.Spec(("n", 3))
    assert "one pass over [5, 3]" in function.explain(spec, tracer.Spec(5, int))
    assert function.profile(spec, tracer.Spec(5, int)).seconds > 0
    with pytest.raises(TypeError, match="has not been called yet"):
        tracer.function(relax).compare()
