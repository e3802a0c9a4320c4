"""Past a limit there is a clear refusal, and after any error the function still works."""

import numpy as np
import pytest
from comparing import assert_same, check
from differential import define

import tracer
from tracer.frontend.core import trace

X = np.array([40.0, 1.0])


def early_returns(count):
    return define(
        "def program(x):\n" + "".join(f"    if x[0] < {n}: return {n}\n" for n in range(count)) + "    return -1\n"
    )


def halved(x):
    return x if x[0] < 1 else halved(x / 2)


def descending(x, steps):
    return descending(x + 1, steps[1:]) if steps else x


def unrolled(x, steps):
    for step in steps:
        x = x + len(step or "")
    return x


def test_just_inside_the_limits():
    check(early_returns(64), (X,), (X * 9,))
    check(descending, (X, (None,) * 150))


@pytest.mark.parametrize(
    ("function", "arguments", "reason"),
    [
        (early_returns(65), (), "more than 64 deep"),
        (halved, (), "more than 64 deep"),
        (descending, ((None,) * 600,), "nest too deeply"),
        (define("def program(x):\n    return " + " + ".join(["x"] * 900) + "\n"), (), "nest too deeply"),
        (unrolled, (("a",) * 2999 + (None,),), "more than 5,000 operations"),
    ],
    ids=["branches", "recursion on data", "calls", "source", "operations"],
)
def test_past_a_limit(function, arguments, reason, monkeypatch):
    monkeypatch.setattr(trace, "MOST_NODES", 5000)
    with pytest.raises(tracer.TraceError, match=reason):
        tracer.function(function, strict=True)(X, *arguments)
    with pytest.warns(tracer.FallbackWarning, match=reason):
        assert_same(tracer.function(function)(X, *arguments), function(X, *arguments))


@pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "standard"])
def test_a_function_works_after_each_kind_of_error(kernels):
    def run(x, count):
        if isinstance(count, tuple):
            return descending(x, count)
        assert x[0] >= 0
        return (np.arange(int(x[0])) * x[count]).cumsum()[-1] + int(x[1]) * int(x[1])

    compiled = tracer.function(run, strict=True, options={"kernels": kernels})
    for error, arguments in [
        (AssertionError, (-X, 1)),
        (IndexError, (X, 2)),
        (MemoryError, (np.array([2.0**45, 1]), 1)),
        (tracer.TraceError, (np.array([2, 2.0**40]), 1)),
        (ValueError, (np.array([2, np.nan]), 1)),
        (TypeError, (None, 1)),
        (tracer.TraceError, (X, (None,) * 600)),
    ]:
        with pytest.raises(error):
            compiled(*arguments)
        assert_same(compiled(X, 1), run(X, 1))
