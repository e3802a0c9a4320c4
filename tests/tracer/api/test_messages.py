"""Warnings, errors and reports tell the truth, and say what to do next."""

import math
import warnings

import numpy as np
import pytest

import tracer

X = np.linspace(0, 1, 5000)


def test_a_break_names_its_page(tmp_path):
    def save(x):
        np.save(tmp_path / "x.npy", x)

    with pytest.warns(tracer.FallbackWarning, match=r"docs/fallbacks\.md"):
        tracer.function(save)(X)
    with pytest.raises(tracer.TraceError, match=r"docs/fallbacks\.md"):
        tracer.function(save, strict=True)(X)


def test_retracing_names_its_page(as_shipped):
    labelled = tracer.function(lambda x, name: {name: np.exp(x) * 2})
    with warnings.catch_warnings(record=True, action="always") as caught:
        for n in range(12):
            labelled(X, f"a{n}")
    assert [x.category for x in caught] == [tracer.RetraceWarning, tracer.FallbackWarning]
    assert all("docs/retracing.md" in str(x.message) for x in caught)


def test_a_lack_of_source_is_named():
    exec("def branch(x):\n    return x * 2 if x.sum() > 0 else x", scope := {})
    with pytest.raises(tracer.TraceError, match="needs the function's source"):
        tracer.function(scope["branch"], strict=True)(X)


def test_explain_tells_of_calls_that_ran_again():
    @tracer.function
    def total(x):
        found = 0.0
        for value in x:
            try:  # noqa: SIM105
                found += math.sqrt(value - 0.5)
            except ValueError:
                pass
        return found

    with pytest.warns(tracer.FallbackWarning):
        total(X)
    assert "Some calls ran again in Python" in total.explain()


def test_explain_tells_when_compiling_is_switched_off():
    line = tracer.function(lambda x: x * 2 + 1)
    for _ in range(2):
        with np.errstate(all="raise"):
            assert "runs as plain NumPy, because of" in line.explain()
        line(X)
    assert "plain NumPy" not in line.explain()


def test_explain_lists_a_reduction_to_one_number():
    assert "one pass over [100]: multiply, sum" in tracer.function(lambda x: (x * x).sum()).explain(X[:100])


def test_a_comparison_keeps_a_removed_node_in_its_loop():
    def smooth(x, rate):
        for _ in range(100):
            x = (1 - rate) * (x / 4) + X[:]
        return x

    assert tracer.function(smooth).compare(X, 0.5).to_text().count("for 100 steps") == 1


def test_a_pinv_in_a_loop_does_not_enter_python():
    def distances(points, covariance):
        return np.array([p @ np.linalg.pinv(covariance) @ p for p in points])

    compiled, points = tracer.function(distances, strict=True), X.reshape(-1, 2)[:50]
    for covariance in (np.array([[2.0, 1], [1, 3]]), np.ones((2, 2)), np.zeros((2, 2))):
        np.testing.assert_allclose(compiled(points, covariance), distances(points, covariance), rtol=1e-13)
    assert "Python" not in compiled.explain().partition("Guards")[0]
    with pytest.raises(np.linalg.LinAlgError):
        compiled(points, np.full((2, 2), np.nan))


def test_a_list_whose_items_change_type_exports(tmp_path):
    def best(x):
        pair = [0.0, 0.0]
        for value in x:
            if value > pair[0]:
                pair = [value, 2 * value]
        return pair

    tracer.function(best).export(tmp_path / "best.onnx", X[:9])
    model = tracer.load(tmp_path / "best.onnx")
    assert model(np.arange(9.0)) == (8, 16) and model(-np.ones(9)) == (0, 0)


def test_an_export_names_the_types_that_a_result_may_have(tmp_path):
    with pytest.raises(tracer.TraceError, match=r"ndim 1 or an array of float64 with ndim 2[\s\S]*docs/export.md"):
        tracer.function(lambda x: x if x[0] > 0 else x[None]).export(tmp_path / "either.onnx", X)
