"""Writes, effects and captured values under transforms: as in the plain function, or a clear error."""

import functools
import math
import pickle
import types
import warnings

import numpy as np
import pytest

import tracer
from tracer import autograd, custom_gradient, grad, jvp, nn, stop_gradient, value_and_grad, vjp, vmap

X = np.array([1.0, 2.0, 3.0])


def on_tape(function, x):
    variable = autograd.variable(x)
    with autograd.record():
        y = function(variable)
    y.backward()
    return variable.grad


def by_transform(function, x):
    return grad(function)(x)


def cubes(x):
    return (x * x * x).sum()


def tripled(x):
    return 3 * x


@custom_gradient
def scaled(x, *, by):
    return x * by, tripled


def looping(w):
    def powers(x):
        for i in range(len(X) * 6):
            x = x * (w[0] if i < 2 else 1)
        return x, tripled

    return custom_gradient(powers)(w).sum()


@pytest.mark.parametrize("gradient", [by_transform, on_tape])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w: custom_gradient(lambda x: (x * w, tripled))(X).sum(), X),
        (lambda w: custom_gradient(lambda x: (x * w, tripled))(w).sum(), 3 + X),
        (lambda w: w[0] + custom_gradient(lambda x: (x[0] * w[0], lambda g: g * X))(w), [3, 2, 3]),
        (lambda w: custom_gradient(lambda x: (w, tripled))(w).sum(), [4, 4, 4]),
        (lambda w: custom_gradient(lambda x: (x * stop_gradient(w), tripled))(w).sum(), [3, 3, 3]),
        (lambda w: scaled(w, by=w.sum()).sum(), [9, 9, 9]),
        (lambda w: vmap(lambda x: scaled(x, by=w[1]))(w).sum(), [3, 9, 3]),
        (looping, [15, 3, 3]),
    ],
)
def test_what_a_custom_gradient_does_not_cover_has_the_gradient_of_its_code(gradient, function, expected):
    np.testing.assert_array_equal(gradient(function, X), expected)


def test_a_mixed_derivative_through_a_custom_gradient():
    def function(x, w):
        return custom_gradient(lambda x: (x * x * w, lambda g: 2 * g * x * w))(x)

    assert grad(grad(function, 1), 0)(3.0, 5.0) == grad(grad(function, 0), 1)(3.0, 5.0) == 6


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_code_without_a_gradient_is_refused_only_where_one_is_needed():
    def function(x, w):
        return custom_gradient(lambda x: (np.linalg.eig(x @ w)[1], tripled))(x).sum()

    assert (grad(function)(np.eye(2), np.eye(2)) == 3).all()
    with pytest.raises(tracer.TraceError, match=r"only positional arguments.*eig has no gradient"):
        grad(function, 1)(np.eye(2), np.eye(2))


def test_a_write_to_the_argument_of_a_custom_gradient():
    @custom_gradient
    def doubling(x, log):
        x *= 2
        log.append(1)
        return x, lambda g: (3 * g, None)

    x, log = X.copy(), []
    assert grad(lambda x: doubling(x, log).sum())(x).tolist() == [3, 3, 3]
    assert (x.tolist(), log) == ([2, 4, 6], [1])
    with pytest.raises(ValueError, match="cannot write to a recording array"):
        on_tape(lambda x: doubling(x + 0, []), X)


def test_a_pullback_uses_the_state_of_the_forward_call():
    weights, x = np.ones(3), np.zeros(3)
    _, of_state = vjp(lambda x: x * weights, x)
    value, of_result = vjp(np.exp, x)
    _, of_argument = vjp(lambda x: x * x, x)
    for array in (weights, value, x):
        array += 7
    assert [pull(X)[0].tolist() for pull in (of_state, of_result, of_argument)] == [[1, 2, 3], [1, 2, 3], [0, 0, 0]]


def test_a_pullback_repeats_no_draw_and_no_effect(capsys):
    rng = np.random.default_rng(0)
    _, pullback = vjp(lambda x: print("forward") or x * rng.normal(size=3), np.zeros(3))
    drawn = np.random.default_rng(0).normal(size=4)
    for _ in range(2):
        np.testing.assert_array_equal(pullback(np.ones(3))[0], drawn[:3])
    assert (rng.normal(), capsys.readouterr().out) == (drawn[3], "forward\n")


def test_a_pullback_can_be_transformed_recorded_and_pickled():
    def function(x):
        return x[x > 1] ** 2

    for x in (X, np.arange(5.0)):
        value, pullback = vjp(function, x)
        np.testing.assert_array_equal(vmap(pullback)(np.eye(len(value)))[0], np.diag(2 * x)[x > 1])
    assert pickle.loads(pickle.dumps(pullback))(X)[0].tolist() == [0, 0, 4, 12, 24]
    assert on_tape(lambda g: pullback(g)[0], X).tolist() == [4, 6, 8]
    assert on_tape(lambda x: vjp(function, x)[1](np.ones(2))[0], X).tolist() == [0, 2, 2]
    with pytest.raises(ValueError, match=r"shape \(3,\) is paired with one of shape \(2,\)"):
        pullback(np.ones(2))


def centre(row):
    row -= row.mean()
    return (row * row).sum()


def test_writes_to_the_rows_of_vmap_land():
    rows, columns, cube = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(2, 3), np.arange(8.0).reshape(2, 2, 2)
    assert vmap(centre)(rows).tolist() == [2, 2] and rows.tolist() == [[-1, 0, 1]] * 2
    vmap(centre, 1)(columns[:, 1:])
    assert columns.tolist() == [[0, -1.5, -1.5], [3, 1.5, 1.5]]
    vmap(vmap(centre))(cube)
    assert cube.ravel().tolist() == [-0.5, 0.5] * 4
    with pytest.raises(ValueError, match="read-only"):
        vmap(centre)(np.broadcast_to(X, (2, 3)))


def test_rows_before_an_error_keep_their_writes():
    def clear(row, index):
        row[index] = 0

    rows = np.ones((3, 2))
    with pytest.raises(IndexError):
        vmap(clear)(rows, np.array([1, 2, 0]))
    assert rows.tolist() == [[1, 0], [1, 1], [1, 1]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: grad(centre)(x),
        lambda x: value_and_grad(lambda p: centre(p["x"]))({"x": x}),
        lambda x: vjp(centre, x)[1](1.0),
        lambda x: jvp(centre, (x,), (X,)),
        lambda x: grad(lambda x: grad(centre)(x)[0])(x),
        lambda x: vmap(grad(centre))(x[None]),
    ],
)
def test_a_write_to_a_differentiated_argument_lands_once(call):
    call(x := X.copy())
    assert x.tolist() == [-1, 0, 1]


def test_state_may_be_replaced_once_the_argument_has_been_read():
    state = X.copy()

    def step(x):
        total = (x * x).sum()
        state[...] = 0
        return total

    assert (grad(step)(state).tolist(), state.tolist()) == ([2, 4, 6], [0, 0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: vmap(lambda row: centre(row) + a.sum())(a), "by another name"),
        (lambda a: vmap(lambda row, other: centre(row) + other.sum())(a, a[::-1]), "by another name"),
        (lambda a: grad(lambda x: centre(x) + a.sum())(a), "by another name"),
        (lambda a: grad(lambda x: centre(a) + x.sum())(a), "by another name"),
        (lambda a: grad(lambda x, y: centre(x) + y.sum(), (0, 1))(a, a), "by another name"),
        (lambda a: grad(lambda p: p.pop("a").sum())({"a": a}), "changes a list, a dict or a dataclass"),
        (lambda a: vmap(lambda p: p.append(p[0]))([a]), "changes a list, a dict or a dataclass"),
    ],
)
def test_a_write_that_cannot_be_followed_is_refused(call, message):
    with pytest.raises(tracer.TraceError, match=message):
        call(a := np.eye(3))
    np.testing.assert_array_equal(a, np.eye(3))


def test_effects_under_vmap_come_in_the_order_of_the_loop(capsys):
    def noisy(x, rng, log, shift):
        print("first", x)
        y, shared = x + rng.normal(), math.exp(shift)
        if y > 1.5:
            print("large")
        log.append(y)
        return y * rng.random(), shared

    rng, wanted, log = np.random.default_rng(0), [], []
    expected, printed = [noisy(x, rng, wanted, 0.0)[0] for x in X], capsys.readouterr().out
    found, shared = vmap(noisy, (0, None, None, None), (0, None))(X, np.random.default_rng(0), log, 0.0)
    assert (found.tolist(), shared, log, capsys.readouterr().out) == (expected, 1, wanted, printed)


class Counts(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.norm, self.count = nn.BatchNorm(in_channels=1), self.params.get("count", shape=1, differentiable=False)
        self.initialize("zeros")

    def forward(self, x):
        self.count.set_data(self.count.data() + 1)
        return self.norm(x) * self.count.data()


@pytest.mark.parametrize("how", ["plain", "hybrid", "grad"])
def test_statistics_under_call_with_are_updated_in_the_given_values(how):
    net = Counts()
    net.hybridize(how == "hybrid", strict=True)
    values = {name: p.data() + 1 for name, p in net.collect_params().items()}

    def loss(values):
        return net.call_with(values, X[:, None])[0, 0]

    with autograd.train_mode():
        value = value_and_grad(loss)(values)[0] if how == "grad" else loss(values)
    assert value == pytest.approx(2 * (1 - 2 * math.sqrt(1.5)), rel=1e-4)
    assert [values[p.name][0] for p in (net.count, net.norm.running_mean)] == pytest.approx([2, 1.1])
    assert (net.count.data()[0], net.norm.running_mean.data()[0]) == (0, 0)
    assert how != "hybrid" or "has not been called" not in str(net.explain())


@pytest.mark.parametrize("transform", [grad, value_and_grad])
def test_a_decorated_gradient_is_right_where_it_runs_plain(transform, tmp_path):
    decorated, wanted = tracer.function(transform(cubes)), transform(cubes)(X)
    with tracer.options(eager=True):
        np.testing.assert_equal(decorated(X), wanted)
    with np.errstate(all="raise"):
        np.testing.assert_equal(decorated(X), wanted)
    decorated.export(tmp_path / "m.onnx", X)
    np.testing.assert_equal(tracer.load(tmp_path / "m.onnx")(X), wanted)
    np.testing.assert_equal(pickle.loads(pickle.dumps(decorated))(X), wanted)


def test_a_decorated_gradient_does_not_fall_back():
    with pytest.warns(tracer.FallbackWarning), pytest.raises(tracer.TraceError, match="id may have effects"):
        tracer.function(grad(lambda x: x.sum() * bool(id(x))))(X)


@pytest.mark.parametrize("decorate", [lambda f: f, tracer.function])
def test_a_gradient_has_the_present_defaults(decorate):
    def scaled_sum(x, k=1.0):
        return (x * k).sum()

    gradient = decorate(grad(decorate(scaled_sum)))
    assert gradient(X).tolist() == [1] * 3
    scaled_sum.__defaults__ = (2.0,)
    assert gradient(X).tolist() == [2] * 3


def test_a_gradient_has_the_parameters_of_a_wrapper():
    @functools.wraps(lambda x, k=1.0: None)
    def wrapper(x, k=5.0, *, power=1):
        return (x**power * k).sum()

    assert grad(wrapper)(X).tolist() == [5] * 3
    assert grad(wrapper)(X, power=2).tolist() == [10, 20, 30]


def test_vmap_raises_floating_point_errors():
    logs = vmap(np.log)
    assert np.isnan(logs(-X)).all()
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        logs(-X)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        logs(-X)
    with np.errstate(invalid="raise"):
        np.testing.assert_allclose(on_tape(logs, X), 1 / X)


def test_a_counted_loop_may_end_on_a_setting():
    settings = types.SimpleNamespace(is_quick=False)

    def repeated(x, count):
        for _ in range(count):
            x = x * 2
            if settings.is_quick:
                break
        return x.sum()

    np.testing.assert_array_equal(grad(repeated)(X, np.int64(3)), [8, 8, 8])
    settings.is_quick = True
    np.testing.assert_array_equal(grad(repeated)(X, np.int64(3)), [2, 2, 2])


def test_a_pullback_at_a_byte_swapped_array():
    np.testing.assert_allclose(vjp(np.sin, X.astype(">f8"))[1](np.ones(3))[0], np.cos(X), rtol=1e-15)
