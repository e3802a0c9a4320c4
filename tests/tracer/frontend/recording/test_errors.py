"""Where Python works, so does a decorated call, and where Python raises, it raises the same."""

import contextlib
import functools
import random
import traceback
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from comparing import assert_same, outcome

import tracer

X = np.linspace(-1.0, 2.0, 5)
strict = functools.partial(tracer.function, strict=True)


def falls_back(words):
    return pytest.warns(tracer.FallbackWarning, match=words)


def factorial(x):
    product = 1
    for k in range(1, int(x.max()) + 25):
        product *= k
    return product


def fnv_hash(x):
    state = 0xCBF29CE484222325
    for value in x:
        state = (state ^ int(abs(value))) * 0x100000001B3 % 2**64
    return state


@pytest.mark.parametrize("function", [factorial, fnv_hash, lambda x: int(x[-1] * 1e30), lambda x: 1 << int(x[-1] * 40)])
def test_ints_have_no_limit(function):
    with falls_back("64 bits"):
        assert_same(tracer.function(function)(X), function(X))


@pytest.mark.parametrize("kernels", [True, False])
def test_draws_and_appends_are_undone_before_a_call_runs_again(kernels):
    def run(x, rng, log):
        np.random.seed(rng.integers(100))
        for _ in range(5):
            x[0] += rng.normal() + np.random.randn() + random.random()
            log.append(x[0])
        return factorial(x[1:])

    def observed(function):
        random.seed(0)
        x, rng, log = X.copy(), np.random.default_rng(0), [0.0]
        return function(x, rng, log), x, log, rng.random(), np.random.randn(), random.random()

    with falls_back("64 bits"):
        assert_same(observed(tracer.function(run, options={"kernels": kernels})), observed(run))


def test_a_print_before_what_only_python_can_finish_happens_once(capsys):
    def run(x):
        print("once")
        return factorial(x)

    with falls_back("after print the call cannot start again"):
        assert tracer.function(run)(X) == factorial(X)
    with pytest.raises(tracer.TraceError, match="has had effects"):
        strict(run)(X)
    assert capsys.readouterr().out == "once\n" * 2


def test_counting_steps_beside_a_print_compiles(capsys):
    def run(x, state):
        accepted = 0
        for step in range(state.most):
            state.steps += 1
            if x[step % 5] > 0:
                accepted += 1
            print(accepted / (step + 1))
        return accepted

    compiled, state = tracer.function(run), SimpleNamespace(most=10, steps=0)
    assert [compiled(X, state) for _ in range(3)] == [6] * 3
    assert (state.steps, capsys.readouterr().out.split()[-1]) == (30, "0.6")


def test_eigenvalues_of_drawn_matrices_may_be_real_or_complex():
    def run():
        return np.linalg.eigvals(np.random.randn(2, 2))

    def outcomes(function):
        np.random.seed(1)
        return [function() for _ in range(10)]

    # The newest NumPy gives complex numbers always.
    with (
        falls_back("eigenvalues are all real")
        if np.linalg.eigvals(np.eye(2)).dtype == float
        else contextlib.nullcontext()
    ):
        assert_same(outcomes(tracer.function(run)), outcomes(run))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.multinomial(n, [0.2, 0.3, 0.5]),
        lambda rng, n: rng.multinomial(3, [0.2, 0.3, 0.5], n),
        lambda rng, n: rng.normal(np.zeros(n), 1.0),
        lambda rng, n: rng.binomial(n, 0.5, 3),
        lambda rng, n: rng.choice(np.ones((n, 3))),
        lambda rng, n: rng.dirichlet(np.ones(n), 3),
        lambda rng, n: rng.permutation(n),
    ],
)
def test_the_size_of_a_draw_is_not_guessed(draw):
    def outcomes(function):
        rng = np.random.default_rng(0)
        return [function(rng, n) for n in (2, 3, 4, 3)]

    assert_same(outcomes(strict(draw)), outcomes(draw))


@pytest.mark.parametrize("draw", [lambda: random.getrandbits(64), lambda: random.randrange(2**70)])
def test_a_draw_may_be_a_wide_int(draw):
    compiled = tracer.function(draw)
    with falls_back("64 bits"):
        assert max(compiled() for _ in range(60)) >= 2**63


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("prints", [True, False])
def test_an_exception_is_raised_only_on_its_branch_and_keeps_its_details(kind, prints, capsys):
    @strict
    def run(x):
        x += np.random.rand()
        if prints:
            print("once")
        if x.max() > 5:
            error = kind("blew up")
            error.state = x
            raise error from OSError(2, "gone", "file.txt")

    run(X.copy())
    with pytest.raises(kind, match="blew up") as caught:
        run(x := X * 9)
    assert caught.value.state is x and x[0] > -9 and caught.value.__cause__.filename == "file.txt"
    assert any("raise error from" in frame.line for frame in traceback.extract_tb(caught.tb))
    assert capsys.readouterr().out == "once\n" * 2 * prints


def test_a_class_with_methods_can_be_raised_without_a_call():
    class Diverged(Exception):
        def __str__(self):
            return "diverged"

    @tracer.function
    def run(x):
        try:
            if x[0] < 0:
                raise Diverged
        except TypeError:
            return "wrong"

    with pytest.raises(Diverged):
        run(X)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x: np.log(x), X),
        (lambda x: 1 / (1 + np.exp(x)), X * 1000),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), X),
        (lambda x: x[x > 0].mean(), -abs(X)),
        (lambda x: 7 // x.astype(int), X),
        (lambda x: (x * 1e18).astype(int), X * 100),
        (lambda x: x.astype(np.int8)[-1] * np.int8(20), X * 10),
    ],
)
def test_warnings_that_are_errors_raise(function, bad):
    compiled, good = strict(function), X + 3
    compiled(bad)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_same(compiled(good), function(good), rtol=1e-14)
        with pytest.raises(RuntimeWarning):
            compiled(bad)
    compiled(bad)


def test_an_infinity_that_numpy_does_not_warn_of_is_no_error(capsys):
    def run(x, prints):
        if prints:
            print("once")
        return np.exp(np.where(x > 0, x, -np.inf) + 1)

    with warnings.catch_warnings(action="error"):
        for prints in (True, False):
            assert_same(strict(run)(X, prints), run(X, False), rtol=1e-14)
    assert capsys.readouterr().out == "once\n"


@pytest.mark.parametrize(
    "failing",
    [
        lambda x: x[int(x[-1]) * 3],
        lambda x: x[x.astype(int) * 4],
        lambda x: np.linalg.inv(np.outer(x, x * 0)),
    ],
)
def test_an_error_after_a_print_is_numpys_own(failing, capsys):
    def run(x):
        print("once")
        x[0] = 0
        return failing(x)

    ours, theirs = X.copy(), X.copy()
    assert_same((outcome(strict(run), [ours]), ours), (outcome(run, [theirs]), theirs))
    assert outcome(failing, [X])[1] and capsys.readouterr().out == "once\n" * 2


def test_a_message_with_computed_values_on_a_path_that_always_raises():
    @tracer.function
    def refuse(x):
        raise ValueError(f"{x[0]} is too small")

    with pytest.raises(ValueError, match=r"^-1\.0 is too small$"):
        refuse(X)


def test_an_index_that_fails_while_tracing_has_numpys_message():
    def late(x, k):
        print("step")
        if x[0] < 0:
            x[k] = 1

    compiled = strict(late)
    for k in (7, 2, 8, -9):
        assert outcome(compiled, [X.copy(), k]) == outcome(late, [X.copy(), k])


def test_writes_land_before_a_raise_whose_other_side_prints():
    def step(x):
        if x[0] < 0:
            x[1] = 7
            raise ValueError("negative")
        else:
            print("fine")

    with pytest.raises(ValueError, match="negative"):
        strict(step)(x := X.copy())
    assert x[1] == 7
