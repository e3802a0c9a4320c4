"""Passes that are given as a pattern and its replacement."""

import numpy as np
import pytest

import tracer
from tracer import Rewrite

LOG1P = Rewrite(lambda x: np.log(1 + x), lambda x: np.log1p(x))
X = np.full((2, 3), 1e-20)


def rewritten(function, rule, *arguments):
    compiled = tracer.function(function, strict=True, passes=[rule])
    return compiled(*arguments), compiled.get_concrete_function(*arguments).optimized.op_counts()


@pytest.mark.parametrize("x", [X, X[0].astype("f"), np.float64(1e-20)], ids=["matrix", "float32", "scalar"])
def test_it_matches_at_any_type_and_with_operands_swapped(x):
    result, counts = rewritten(lambda x: np.log(x * 2 + 1) + np.log(1 + x), LOG1P, x)
    np.testing.assert_allclose(result, 3 * x, rtol=1e-6)
    assert (counts["log1p"], counts["log"]) == (2, 0)


def test_another_constant_is_no_match():
    assert rewritten(lambda x: np.log(2 + x), LOG1P, X)[1]["log1p"] == 0


def test_an_argument_that_appears_twice_is_one_value():
    rule = Rewrite(lambda a, b: a * a - b * b, lambda a, b: (a - b) * (a + b))
    assert rewritten(lambda x, y: x * x - y * y, rule, X, X[0] + 1)[1]["multiply"] == 1
    assert rewritten(lambda x, y: x * y - y * y, rule, X, X + 1)[1]["multiply"] == 2


def test_reductions_free_sizes_and_loops():
    def naive(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    def stable(x):
        return naive(x - x.max(-1, keepdims=True))

    def layers(x):
        for _ in range(5):
            x = naive(x[:, ::-1]) * 1000
        return x

    signature = [tracer.Spec(("n", 3, "m"), float)]
    compiled = tracer.function(layers, strict=True, passes=[Rewrite(naive, stable)], input_signature=signature)
    assert compiled(np.tile([1000.0, 0.0], (2, 3, 1)))[0, 0].tolist() == [1000, 0]
    other_axis = rewritten(lambda x: np.exp(x) / np.exp(x).sum(0, keepdims=True), Rewrite(naive, stable), X)
    assert other_axis[1]["max"] == 0


def test_a_pattern_that_needs_four_axes():
    rule = Rewrite(lambda x: x.sum((2, 3)), lambda x: x[:, :, 0, 0] * 0)
    assert not rewritten(lambda x: x.sum((2, 3)), rule, np.ones((2, 3, 4, 5)))[0].any()


def test_a_subclass_is_registered_and_takes_options():
    @tracer.register("leaky")
    class Leaky(Rewrite):
        slope = 0.1

        def pattern(x):
            return np.maximum(x, 0)

        def replacement(self, x):
            return np.maximum(x, self.slope * x)

    assert rewritten(lambda x: np.maximum(x, 0), "leaky:slope=0.5", np.array([-2.0, 3.0]))[0].tolist() == [-1, 3]


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (lambda x: x * 2, lambda x, y: x, "same number of arguments"),
        (lambda x: x * 2, lambda x: x.sum(), r"replacement gives float64\[\] where the pattern gives float64\[2, 3\]"),
        (lambda x, y: x * 2, lambda x, y: y, "computes nothing from its argument y"),
        (lambda x: (x * 2, x), lambda x: x, "must return one array"),
    ],
)
def test_errors_name_the_cause(pattern, replacement, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rewritten(lambda x: x * 2, Rewrite(pattern, replacement), X)


def test_the_sign_of_a_zero_is_part_of_a_pattern():
    rule, x = Rewrite(lambda x: np.copysign(x, 0.0), lambda x: abs(x)), np.ones(2)
    assert rewritten(lambda x: np.copysign(x, 0.0), rule, x)[1]["absolute"] == 1
    assert rewritten(lambda x: np.copysign(x, -0.0), rule, x)[0].tolist() == [-1, -1]
