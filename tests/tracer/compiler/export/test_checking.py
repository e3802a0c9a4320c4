"""`f.export` compares the file with the function: what it catches, what it lets pass, and what it leaves alone."""

import dataclasses
import functools
import io
import logging
import os

import numpy as np
import onnx
import pytest

import tracer
from tracer import Spec
from tracer.backends.standard import files
from tracer.backends.standard.lowering.elementwise import ELEMENTWISE
from tracer.backends.standard.lowering.structure import STRUCTURE
from tracer.compiler.export import checking

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*is left out")
strict = functools.partial(tracer.function, strict=True)
X = np.arange(6.0).reshape(2, 3) - 2
VECTOR, SQUARE = Spec(["n"], np.float64), Spec(["n", "n"], np.float64)
WEIGHT = np.linspace(-1, 1, 74).reshape(37, 2)


@dataclasses.dataclass(frozen=True)
class Pair:
    left: object
    right: object


class Layer:
    def __init__(self, weight):
        self.weight = weight


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.onnx").write_text("old")
    return path


@pytest.fixture
def wrong_sine(monkeypatch):
    monkeypatch.setitem(ELEMENTWISE, "sin", lambda x: x.op("Sin") * 1.001)


def assert_untouched(path):
    assert (os.listdir(path.parent), path.read_text("utf-8")) == ([path.name], "old")


def in_place(x):
    x[0] = np.sin(x[0])


def chatty(stream):
    def run(x):
        print(x, file=stream)
        return np.sin(x)

    return run


@pytest.mark.parametrize(
    ("function", "args", "name"),
    [
        (lambda x: np.sin(x), [X], "output"),
        (lambda x: {"a": x, "b": [x, np.sin(x)]}, [Spec([None, 3])], "b_1"),
        (lambda x, y: np.sin(x - y), [VECTOR, VECTOR], "output"),
        (lambda p: Pair(p.left, np.sin(p.right)), [Pair(X, VECTOR)], "right"),
        (lambda layers: np.sin(layers[0].weight), [[Layer(VECTOR)]], "output"),
        (lambda x: np.sin(np.log(x)), [VECTOR], "output"),
        (lambda x: np.sin(x @ WEIGHT), [Spec([None, None], np.float64)], "output"),
        (lambda x: np.sin(np.linalg.cholesky(x)), [SQUARE], "output"),
        (in_place, [X], "x_out"),
        (chatty(io.StringIO()), [X], "output"),
    ],
)
def test_a_wrong_file_is_refused_and_the_old_one_stays(path, wrong_sine, function, args, name):
    with pytest.raises(tracer.TraceError, match=rf"test_checking.py:\d+.*the output '{name}'.* in Python"):
        strict(function).export(path, *args)
    assert_untouched(path)


def test_the_check_can_be_turned_off(path, wrong_sine):
    strict(lambda x: np.sin(x)).export(path, X, check=False)
    onnx.checker.check_model(path)


def test_a_size_that_is_not_really_free_is_found(path, monkeypatch):
    monkeypatch.setitem(STRUCTURE, "reshape", lambda _, x: x.reshape((6,)))
    function = strict(lambda x: x.ravel())
    with pytest.raises(tracer.TraceError, match=r"x: float64\[6, 3\].*the file fails"):
        function.export(path, X, dynamic={"x": [0]})
    function.export(path, X)


def test_a_wrong_integer_is_refused_beside_inexact_floats(path, monkeypatch):
    monkeypatch.setitem(ELEMENTWISE, "floor_divide", lambda a, b: a / b)
    with pytest.raises(tracer.TraceError, match=r"'output_1' at \[\d+\] is -?\d in the file"):
        strict(lambda i: (np.exp(i), i // 4)).export(path, Spec([50], np.int32))


def test_external_data_is_checked_before_it_replaces_anything(path, wrong_sine, monkeypatch):
    monkeypatch.setattr(files, "INLINE_LIMIT", 2000)
    weight = np.arange(1000.0)
    with pytest.raises(tracer.TraceError, match="in the file"):
        strict(lambda x: np.sin(x * weight)).export(path, 1.0)
    assert_untouched(path)
    strict(lambda x: x * weight).export(path, 1.0)
    assert sorted(os.listdir(path.parent)) == ["model.onnx", "model.onnx.data"]
    assert np.array_equal(tracer.load(path)(2.0), weight * 2)


def positive_only(x):
    assert (x > 0).all()
    return np.log(x)


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = np.where(n % 2, 3 * n + 1, n // 2), steps + 1
    return steps


def chaos(x):
    for _ in range(100):
        x = np.sin(3 * x) * 2
    return x


def kept(x):
    rows = []
    for row in x:
        if row[0] > 9:
            rows.append(row)
    return rows, 1 if x.sum() > 9 else 0.5


HILBERT = 1 / (np.arange(12)[:, None] + np.arange(12) + 1)
RIGHT = {
    "rejects signs": (positive_only, VECTOR),
    "rejects odd sizes": (lambda x: x.reshape(-1, 4), VECTOR),
    "needs equal sizes": (lambda x, y: x + y, Spec([None]), Spec([None])),
    "needs small indices": (lambda i: WEIGHT[0][i], Spec([9], np.int64)),
    "needs a sorted table": (lambda x, table: np.searchsorted(table, x), VECTOR, Spec([30], np.float64)),
    "casts NaN": (lambda x: np.sqrt(x).astype(np.uint32), VECTOR),
    "cancels": (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, Spec([200])),
    "cancels in a sum": (lambda x: (x - x.mean()).sum(), Spec([5000])),
    "solves badly": (lambda a, b: np.linalg.solve(a, b), HILBERT, np.ones(12)),
    "is chaotic": (chaos, Spec([20])),
    "rounds at an edge": (lambda i: np.floor(np.exp(np.log(i))).astype(int), np.arange(1, 300)),
    "leaves ties open": (lambda i: (np.argsort(i), np.partition(i, 3), np.argpartition(i, 3)), Spec([400], np.int32)),
    "has complex numbers": (lambda z, w: (z * w, (z * w).sum()), Spec(["n"], np.complex64), 2j),
    "returns a list and a number": (kept, Spec(["n", 2])),
    "loops": (collatz, Spec([], np.int64)),
    "returns nothing": (lambda x: None, X),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_file_passes_in_silence(path, name):
    function, *args = RIGHT[name]
    strict(function).export(path, *args)
    onnx.checker.check_model(path)


@pytest.mark.parametrize("option", ["fast_math", "auto_mixed_precision"])
def test_lossy_options_may_lose_accuracy(path, option):
    weight = WEIGHT.astype(np.float32)
    strict(lambda x: (x @ weight + 1e4) - 1e4, options={option: True}).export(path, Spec(["n", 37]))
    onnx.checker.check_model(path)


def test_a_function_that_accepts_no_sample_is_exported_with_a_warning(path, monkeypatch):
    def demanding(x):
        assert x[0] == 42
        return x

    def endless(x):
        while x != 42:
            x = x * 1
        return x

    with pytest.warns(UserWarning, match="could not be checked.*a type that depends on the data"):
        strict(lambda x: np.array(kept(x)[0]).sum(axis=0)).export(path, Spec([3, 2]))
    monkeypatch.setattr(checking, "_PATIENCE_WITH_WHILE", 0.01)
    with pytest.warns(UserWarning, match="could not be checked.*AssertionError"):
        strict(demanding).export(path, VECTOR)
    with pytest.warns(UserWarning, match="could not be checked.*too long"):
        strict(endless).export(path, Spec([]))
    onnx.checker.check_model(path)


def test_a_pass_may_change_the_results(path):
    class Subtract(tracer.OnnxPass):
        def run_transform(self, graph, is_main_graph):
            graph.node[0].op_type = "Sub"
            return graph

    with pytest.warns(UserWarning, match="passes given .* may intend it"):
        strict(lambda x, y: x + y, passes=[Subtract()]).export(path, X, X)
    assert not tracer.load(path)(X, X).any()


@pytest.mark.parametrize("stream", [None, io.StringIO()])
def test_the_check_leaves_no_trace(path, capsys, caplog, stream):
    model, history, total, rng, calls = Layer(np.ones(3)), [], np.zeros(3), np.random.RandomState(1), 0
    inner = strict(lambda x: x * 2)

    def run(x, parts):
        nonlocal calls
        print(x, file=stream)
        logging.warning("running")
        np.random.seed(0)
        rng.seed(0)
        calls += 1
        history.append(x.sum())
        model.weight = model.weight * 2
        total[:] += x[0]
        x += 1
        parts["b"][0] = 7
        return inner(x) * model.weight

    x, parts, streams = X.copy(), {"b": X.copy()}, repr([np.random.get_state(), rng.get_state()])
    strict(run).export(path, x, parts, dynamic={"x": [0]})
    assert [x.tolist(), parts["b"].tolist(), total.tolist()] == [X.tolist(), X.tolist(), [0, 0, 0]]
    assert (history, calls, model.weight.tolist(), inner.trace_count) == ([], 0, [1, 1, 1], 0)
    assert repr([np.random.get_state(), rng.get_state()]) == streams
    assert (*capsys.readouterr(), caplog.text, stream.getvalue() if stream else "") == ("", "", "", "")
