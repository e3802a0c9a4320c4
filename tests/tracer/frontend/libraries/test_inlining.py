"""Libraries' Python code is traced like the user's, and gives what the library itself gives."""

import colorsys
import contextlib
import inspect
import io
import os
import re
import sys
import typing
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.stats
from comparing import assert_same, check
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_absolute_error
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tracer

X = np.linspace(0.5, 4.0, 8)
ROWS = np.random.default_rng(0).normal(size=(60, 6))
LABELS = ROWS[:, :3].argmax(1)


def test_a_function_of_scikit_learn():
    spoiled = np.where(X > 3, np.nan, X)
    check(lambda a, b: mean_absolute_error(a, b), (X, X[::-1].copy()), (X, spoiled), rtol=1e-14, raises=ValueError)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "make",
    [lambda: make_pipeline(StandardScaler(), PCA(3), LogisticRegression()), lambda: MLPClassifier(8, max_iter=5)],
    ids=["pipeline", "network"],
)
def test_an_estimator_compiles_whole_and_its_attributes_are_state(make):
    model = make().fit(ROWS, LABELS)
    compiled = tracer.function(model.predict_proba, strict=True)
    assert_same(compiled(ROWS), model.predict_proba(ROWS), rtol=1e-12)
    model.fit(ROWS * 2 + 1, LABELS[::-1])
    assert_same(compiled(ROWS), model.predict_proba(ROWS), rtol=1e-12)
    with pytest.raises(ValueError, match="features"):
        compiled(ROWS[:, :2])


def test_fitted_attributes_can_be_read():
    scaler = StandardScaler().fit(ROWS)
    compiled = tracer.function(lambda x: (x - scaler.mean_) / scaler.scale_, strict=True)
    assert_same(compiled(ROWS), scaler.transform(ROWS))
    scaler.fit(ROWS * 3)
    assert_same(compiled(ROWS), scaler.transform(ROWS))


def test_functions_of_scipy_and_of_the_standard_library():
    def run(x):
        return scipy.stats.skew(x * x), scipy.signal.detrend(x, type="constant"), colorsys.rgb_to_yiq(*x[:3])

    check(run, (X,), (X**3,), rtol=1e-12, atol=1e-14)


def test_a_pure_function_that_cannot_be_traced_into_runs_from_the_graph():
    compiled = tracer.function(lambda x: scipy.linalg.sqrtm(x + 1) * 2)
    with pytest.warns(tracer.FallbackWarning, match="sqrtm has no compiled form, so it runs in Python"):
        assert_same(compiled(np.eye(3)), scipy.linalg.sqrtm(np.eye(3) + 1) * 2)
    assert compiled._last.compiled


def test_a_refusal_inside_a_library_names_the_users_line_and_call():
    with pytest.raises(
        tracer.TraceError, match=r"test_inlining.py:\d+: .*getsource has no compiled form, and cannot be traced"
    ):
        tracer.function(lambda x: inspect.getsource(check), strict=True)(X)


def test_a_librarys_warning_is_given_once_a_call_and_can_be_an_error():
    def run(x):
        return scipy.stats.skew(x), x[int(x[0])]

    compiled, nearly_constant = tracer.function(run), 1 + np.arange(8) % 2 * 2.0**-52
    seen = []
    for function in (run, compiled, compiled):
        with pytest.warns(RuntimeWarning, match="Precision loss") as caught:
            function(nearly_constant)
            with pytest.raises(IndexError):
                function(nearly_constant * 64)
        seen.append([(x.filename, x.lineno) for x in caught if "Precision" in str(x.message)])
    assert seen[0] == seen[1] == seen[2]
    assert compiled._last.compiled
    with warnings.catch_warnings(action="ignore"), pytest.raises(RuntimeWarning, match="Precision loss"):
        warnings.simplefilter("error", RuntimeWarning)
        compiled(nearly_constant)


def test_a_warning_names_the_caller_that_its_stacklevel_asks_for():
    def helper(x, level):
        if x[0] > 0:
            warnings.warn("careful", stacklevel=level)

    def run(x, level):
        helper(x, level)

    for level in (1, 2, 3):
        with pytest.warns(UserWarning) as caught:
            for function in (run, tracer.function(run, strict=True)):
                function(X, level)
        assert len({(x.filename, x.lineno) for x in caught}) == 1 and len(caught) == 2


_Floats = np.float32 | np.float64
_NUMBER = re.compile(r"(\d+)x")


def test_questions_about_types():
    def run(x, dtype, text):
        assert dtype in _Floats.__args__ and sys.version_info >= (3, 11)
        x = x.filled(0) if np.ma.isMaskedArray(x) else x
        scale = int(_NUMBER.match(text)[1]) * len(typing.get_args(_Floats))
        return np.ones(8, np.common_type(x)) + np.asarray(x, dtype) * scale, isinstance(x[0], _Floats)

    check(run, (X, np.float32, "3x"), (np.arange(8), np.float64, "4x"), (X, int, "3x"), raises=AssertionError)


def test_attribute_errors_as_type_tests():
    def run(x, name):
        y = np.cos(x)
        try:
            y.name = name.title()
        except AttributeError:
            y = y + 1
        return y, inspect.getattr_static(y, "name", None)

    check(run, (X, "cosine"), (X, None), rtol=1e-15)


def test_flags_and_shared_memory():
    def run(x):
        y = x * 2
        flags = [(a.flags.c_contiguous, a.flags["F"], a.flags.writeable) for a in (x, y, y.T, x[::2], x[:1])]
        return flags, np.may_share_memory(x, y), np.shares_memory(x, x)

    for x in (ROWS, ROWS.T, ROWS[:, ::2]):
        check(run, (x,))
    compiled, fixed = tracer.function(run, strict=True), ROWS.copy()
    assert compiled(fixed) == run(fixed)
    fixed.flags.writeable = False
    assert compiled(fixed) == run(fixed)


def test_signatures_and_the_environment(monkeypatch):
    def score(x, power=2):
        return x**power

    def run(x):
        bound = inspect.signature(score).bind(x)
        bound.apply_defaults()
        return score(*bound.args) * int(os.environ.get("TRACER_TEST_GAIN", "1"))

    compiled = check(run, (X,))
    score.__defaults__ = (1,)
    monkeypatch.setenv("TRACER_TEST_GAIN", "5")
    assert_same(compiled(X), X * 5)


def test_catch_warnings():
    def run(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("hidden", stacklevel=1)
            mean = np.nanmean(x)
        warnings.warn("shown", stacklevel=1)
        return mean

    with pytest.warns(UserWarning) as caught:
        filters = list(warnings.filters)
        check(run, (X,), rtol=1e-15)
        assert warnings.filters == filters
    assert [str(x.message) for x in caught] == ["shown"] * 4


def test_errstate_as_a_decorator():
    inverse = np.errstate(divide="ignore")(lambda x: 1 / x)
    check(lambda x: inverse(x) + 1, (X - 1,))


def test_redirected_output_goes_where_python_sends_it():
    def run(x, stream):
        with contextlib.redirect_stdout(stream):
            print(x.sum())

    with pytest.raises(tracer.TraceError, match=r"setting sys\.stdout"):
        tracer.function(run, strict=True)(X, io.StringIO())
    with pytest.warns(tracer.FallbackWarning):
        tracer.function(run)(X, stream := io.StringIO())
    assert stream.getvalue() == "18.0\n"


def test_seterr_that_is_put_back():
    def run(x):
        before = np.seterr(divide="ignore")
        with np.errstate(over="ignore"):
            y, inside = 1 / x, np.geterr()
        np.seterr(**before)
        return y, inside, np.geterr()

    compiled = tracer.function(run, strict=True)
    for mode in ("warn", "ignore"):
        with np.errstate(all=mode):
            assert_same(compiled(X), run(X))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.seterr(divide="ignore"), "does not put back"),
        (lambda x: np.seterr(all="raise"), "only NumPy can do"),
        (lambda x: warnings.simplefilter("ignore"), "only directly inside `catch_warnings`"),
        (lambda x: warnings.catch_warnings(action="error").__enter__(), "only NumPy can do"),
        (lambda x: warnings.catch_warnings().__enter__(), "entered and not left"),
    ],
)
def test_settings_that_outlast_the_call_are_refused(function, reason):
    before = np.geterr(), list(warnings.filters)
    with pytest.raises(tracer.TraceError, match=reason):
        tracer.function(function, strict=True)(X)
    assert (np.geterr(), warnings.filters) == before
