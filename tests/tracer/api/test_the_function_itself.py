"""A decorated function has the attributes, the signature and the defaults of its Python function."""

import functools
import inspect

import numpy as np
import onnxruntime
import pytest
import scipy.integrate
import scipy.optimize
from comparing import assert_same

import tracer

X = np.linspace(-1.0, 2.0, 9)
strict = functools.partial(tracer.function, strict=True)


def test_an_event_stays_terminal():
    def landed(t, y):
        return y[0]

    landed.terminal = True
    solution = scipy.integrate.solve_ivp(lambda t, y: [y[1], -9.8], (0, 10), [10.0, 0.0], events=strict(landed))
    assert solution.t[-1] < 2


def test_an_attribute_of_the_decorated_function_is_seen_inside_a_trace():
    @strict
    def scaled(x):
        return x * getattr(scaled, "gain", 1)

    assert_same(scaled(X), X)
    scaled.gain = 3
    assert_same(scaled(X), X * 3)
    del scaled.gain
    assert not hasattr(scaled, "gain")


def test_a_bound_method_has_no_self():
    class Model:
        @strict
        def line(self, x, a, b):
            return a * x + b

    assert list(inspect.signature(Model().line).parameters) == ["x", "a", "b"]
    assert inspect.getfullargspec(Model.line).args == ["self", "x", "a", "b"]
    np.testing.assert_allclose(scipy.optimize.curve_fit(Model().line, X, 2 * X + 1)[0], [2, 1])


def test_new_defaults_and_new_code_are_used():
    def run(x, gain=1.0, *, bias=0.0):
        return x * gain + bias

    compiled = strict(run)
    compiled(X)
    run.__defaults__ = (2.0,)
    assert_same(compiled(X), X * 2)
    run.__kwdefaults__["bias"] = 1.0
    assert_same(compiled(X), X * 2 + 1)
    compiled.__code__ = (lambda x, power=1, *, bias=0: x**power - bias).__code__
    assert_same(compiled(X, power=2), X**2 - 1)


def test_an_export_has_the_new_defaults(tmp_path):
    def run(x, gain=1.0):
        return x * gain

    compiled = strict(run)
    run.__defaults__ = (2.0,)
    compiled.export(tmp_path / "run.onnx", X)
    assert_same(onnxruntime.InferenceSession(tmp_path / "run.onnx").run(None, {"x": X})[0], X * 2)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: functools.partial(f, X)], ids=["function", "partial"])
def test_the_real_parameters_count_and_not_the_advertised_ones(wrap):
    def double(x):
        return x * 2

    @functools.wraps(double)
    def wrapper(*args, negated=False, **kwargs):
        return -double(*args, **kwargs) if negated else double(*args, **kwargs)

    wrapper.__signature__ = inspect.signature(double)
    function = wrap(wrapper)
    assert_same(strict(function)(*[X] * (function is wrapper), negated=True), X * -2)


def test_wraps_copies_the_attributes_and_nothing_else():
    def landed(t, y):
        return y[0]

    landed.terminal = True
    event = strict(landed)
    assert vars(functools.wraps(event)(lambda t, y: 0)) == {"terminal": True, "__wrapped__": event}
    doubled = functools.wraps(event)(strict(lambda t, y: y[0] * 2))
    assert doubled(0.0, X) == -2 and doubled.terminal and doubled.__name__ == "landed"


def test_changes_to_a_callable_object_or_a_partial_are_used():
    class Scale:
        gain = 1.0

        def __call__(self, x):
            return x * self.gain

    scale, partial = strict(Scale()), strict(functools.partial(lambda x, gain: x * gain, gain=1.0))
    scale(X), partial(X)
    scale.gain = partial.keywords["gain"] = 3.0
    assert_same((scale(X), partial(X)), (X * 3, X * 3))
