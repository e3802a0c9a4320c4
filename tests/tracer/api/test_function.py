"""The decorator: calling, caching, signatures, options and reports."""

import copy
import functools
import linecache
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from comparing import assert_same, check
from platforms import interrupted

import tracer
from tracer import Spec

X = np.arange(1.0, 7.0)
strict = functools.partial(tracer.function, strict=True)


@strict
def affine(x, gain=2.0, *, bias=1):
    """Scales and shifts."""
    return x * gain + bias


class Model:
    def __init__(self):
        self.weight = X.copy()

    @strict
    def __call__(self, x):
        return affine(x * self.weight)

    @strict(input_signature=[Spec(("n", 6), np.float64)])
    def rows(self, x):
        return x @ self.weight


def test_keywords_and_defaults_share_a_trace():
    compiled = strict(affine.python_function)
    for result in (compiled(X), compiled(X, 2.0), compiled(gain=2.0, x=X), compiled(X, bias=1)):
        assert_same(result, X * 2 + 1)
    assert (compiled.trace_count, compiled.__name__, compiled.__doc__) == (1, "affine", "Scales and shifts.")
    with pytest.raises(TypeError, match=r"affine\(\) missing 1 required"):
        compiled()


def test_nested_containers_and_variable_arguments():
    def run(tree, *rest, **named):
        return {"sum": [tree["a"][0] + rest[1], (tree["b"], None)], **named}, rest[0], "text"

    tree = {"b": 2.5, "a": [X, X]}
    assert_same(strict(run)(tree, 3, X, z=X, y=1), run(tree, 3, X, z=X, y=1))


def test_methods_and_nested_decorated_functions():
    model = Model()
    outer = strict(lambda x: model(x) + model.__call__(x))
    assert_same(outer(X), (X * X * 2 + 1) * 2)
    assert_same(model(X), X * X * 2 + 1)


def test_other_decorators_are_traced_through():
    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    @functools.cache
    def table(size):
        return np.arange(size) * 2.0

    check(twice(lambda x: x + table(len(x))), (X,), (X[:3],))


def test_new_lengths_and_floats_stop_retracing():
    compiled = strict(lambda x, rate, k: (x - rate * x.mean())[::-1][: len(x) // 2] + k)
    for n in range(2, 202):
        x = np.arange(float(n))
        assert_same(compiled(x, n / 7, n * 3), compiled.python_function(x, n / 7, n * 3))
    assert compiled.trace_count <= 3


def test_a_retrace_storm_warns_once_and_is_explained():
    compiled = strict(lambda x, name: x + len(name))
    with pytest.warns(tracer.RetraceWarning, match="name is") as caught:
        for n in range(70):
            assert_same(compiled(X, "a" * n), X + n)
    assert len(caught) == 1
    assert "trace 70: it no longer held that name is" in compiled.explain()
    compiled(X, "")
    assert compiled.trace_count == 71, "the cache is bounded"


def test_an_input_signature_makes_one_trace_for_all_sizes():
    @strict(input_signature=[Spec(("n", 3), np.float32), Spec(("n",), np.int64), Spec((), np.float32)])
    def run(x, y, gain):
        return x.sum(axis=1) * gain + y, x[1:]

    for n in (4, 1, 0, 9):
        args = np.ones((n, 3), np.float32), np.arange(n), np.float32(2)
        assert_same(run(*args[:2], 2.0), run.python_function(*args))
    assert run.trace_count == 1
    with pytest.raises(TypeError, match=r"y must match Spec\(\('n',\), int64\), where n is 2"):
        run(np.ones((2, 3), np.float32), np.arange(3), 1)
    with pytest.raises(TypeError, match="x must match"):
        run(np.ones((2, 3)), np.arange(2), 1)
    assert_same(Model().rows(np.eye(6)), X)


def test_checks_come_before_the_sizes_that_they_protect():
    compiled = strict(lambda v: v[5] + np.zeros(len(v) - 2), input_signature=[Spec(("n",), float)])
    with pytest.raises(IndexError):
        compiled(np.ones(1))


def test_concrete_functions():
    compiled = strict(affine.python_function)
    compiled(X)
    concrete = compiled.get_concrete_function(X)
    assert compiled.trace_count == 1
    assert_same(concrete(X * 2), X * 4 + 1)
    assert str(tracer.ir.parse(str(concrete.traced))) == str(concrete.traced)
    assert {node.source.file for node in concrete.optimized.nodes} == {__file__}
    with pytest.raises(TypeError, match="x must match"):
        concrete(X[:2])
    assert_same(compiled.get_concrete_function(Spec([None], float))(X[:2]), X[:2] * 2 + 1)


def test_options_take_effect_on_the_next_call():
    compiled, pinned = strict(lambda x: x.T.T), strict(lambda x: x + 1, options={"kernels": True})
    with tracer.options({"kernels": False}):
        assert "standard ONNX" in compiled.explain(X)
        assert "fused kernels" in pinned.explain(X)
    assert "fused kernels" in compiled.explain(X)
    with tracer.options(eager=True):
        eager = strict(lambda x: next(iter([id(x)])))
        assert (eager(X), eager.trace_count) == (id(X), 0)
    tracer.set_options(constant_folding=False)
    try:
        assert not tracer.get_options()["constant_folding"]
    finally:
        tracer.set_options(constant_folding=True)
    with pytest.raises(ValueError, match="did you mean 'constant_folding'"):
        tracer.set_options(constant_fold=True)


def test_debug_stripper_removes_asserts_and_prints_only(capsys):
    def run(x, i):
        print("seen")
        assert x[0] > 0
        if x[1] > 0:
            raise ValueError("kept")
        return x[i]

    compiled = strict(run, options={"debug_stripper": True})
    assert compiled(-X, np.array(2)) == -3
    assert not capsys.readouterr().out
    with pytest.raises(ValueError, match="kept"):
        compiled(X, np.array(2))
    with pytest.raises(IndexError):
        compiled(-X, np.array(9))


def test_a_users_pass_runs_after_the_defaults():
    class AddToSubtract(tracer.Pass):
        def run(self, graph):
            for node in graph.nodes:
                node.op = "subtract" if node.op == "add" else node.op
            return graph

    assert_same(strict(lambda x: x + 2, passes=[AddToSubtract()])(X), X - 2)


def test_a_provider_that_cannot_be_had():
    with pytest.raises(tracer.ProviderError, match="cuda"):
        strict(lambda x: x + 1, providers="cuda")(X)
    assert_same(strict(lambda x: x + 1, providers=["cpu"])(X), X + 1)


def test_numpys_own_error_comes_from_the_users_line():
    @strict
    def run(x):
        return x + np.ones(4)

    with pytest.raises(ValueError, match=r"could not be broadcast together with shapes \(6,\) \(4,\)") as caught:
        run(X)
    assert [entry.name for entry in caught.traceback[1:]] == ["_call", "run"]
    assert caught.value.__context__ is None


def test_a_refusal_names_the_line_and_the_cause():
    @strict
    def run(x):
        return x + os.getpid()

    with pytest.raises(tracer.TraceError, match=r"test_function.py:\d+: .*getpid.*\n    return x \+ os") as caught:
        run(X)
    assert len(caught.traceback) == 2


def test_pickling_and_copying():
    assert pickle.loads(pickle.dumps(affine)) is affine
    model = copy.deepcopy(Model())
    assert_same(pickle.loads(pickle.dumps(model.__call__))(X), X * X * 2 + 1)


def test_a_notebook_cell_is_rewritten(monkeypatch):
    text = "import numpy as np\ndef run(x):\n    return np.sin(x * 0) if x[0] > 0 else -x\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    scope = {}
    exec(compile(text, "<cell 1>", "exec"), scope)
    check(scope["run"], (X,), (-X,))


def test_without_source_state_is_still_guarded():
    scope = {"np": np, "gain": 2}
    exec("def run(x):\n    out = np.zeros(len(x))\n    out[1:] = x[:-1] * float(x[0]) * gain\n    return out", scope)
    compiled = check(scope["run"], (X,))
    scope["gain"] = 5
    assert_same(compiled(X), scope["run"](X))


def run_python(code, **environment):
    clean = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", "import os, sys, signal, numpy as np, tracer\n" + code]
    return subprocess.run(command, env=clean | environment, capture_output=True, text=True, timeout=60, check=True)


@pytest.mark.slow
def test_a_call_needs_no_onnx_and_turns_telemetry_off():
    code = "tracer.function(lambda x: x + 1)(np.ones(3))\n"
    code += "print('onnx' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    result = run_python(code)
    assert (result.stdout, result.stderr) == ("False 1\n", "")
    assert run_python(code, ORT_DISABLE_TELEMETRY="true").stdout == "False true\n"


def test_a_signal_stops_a_long_loop():

    @strict
    def spin(x):
        while x[0] > 0:
            x = x * x
        return x

    spin(np.zeros(1))
    with interrupted():
        spin(np.ones(1))
    assert_same(spin(np.zeros(1)), np.zeros(1))


def test_a_loop_over_a_set_display_keeps_pythons_order():
    def run(x):
        for n in {8, 0, 16, 3, 11, 19, 32}:
            x = x * 2 + n
        return x, [n for n in {24, 8, 0, 16, 5}]

    assert_same(strict(run)(X), run(X))


def test_fast_math_combines_a_row_of_constants():
    run = tracer.function(lambda x, a: x + a + 1 + 2 + 3 + 4, strict=True, options={"fast_math": True})
    assert_same(run(X, 1.0), X + 11, rtol=1e-15)
