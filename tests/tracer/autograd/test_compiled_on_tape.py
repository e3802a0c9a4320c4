"""Under `record()`, a decorated function is one entry of the tape, or says why it cannot be."""

import collections
import math
import types

import numpy as np
import pytest

import tracer
from tracer import autograd, nn

X = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])


def outcome(program, jit):
    """The result of `program(jit, x)`, and its gradient."""
    x = autograd.variable(X)
    with autograd.record():
        y = program(jit, x)
    y.backward()
    return y.asnumpy(), x.grad


def assert_as_undecorated(program, jit):
    for got, want in zip(outcome(program, jit), outcome(program, lambda f: f)):
        np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)


def nested_arguments(jit, x):
    found = jit(lambda p, *, k: {"a": (p["x"][0] * k.sum(), 3), "b": p["x"][1] > 2})({"x": [x.T, x]}, k=x[:, ::2])
    assert type(found["b"]) is np.ndarray and found["a"][1] == 3
    return found["a"][0]


def captured(jit, x):
    scale, holder = x.sum(), types.SimpleNamespace(x=x * 2)
    return jit(lambda y: math.pi * y * scale + holder.x)(X)


def same_array_twice(jit, x):
    product = jit(lambda a, b: a * b * b)
    return product(x, x) + product(x, x + 1) + product(X, x) + product(x, np.ones_like(x))


def branches_and_loops(jit, x):
    def halved(x):
        while x.max() > 1:
            x = x / 2 if x[0, 0] > 0.4 else np.sin(x)
        return x

    return jit(halved)(x)


def state_without_a_gradient(jit, x):
    state, log, total = {"calls": 0}, [], np.zeros(3)

    def step(x, state, log, total):
        state["calls"] += 1
        total += tracer.stop_gradient(x[0])
        log.append(float(x.sum()))
        return x * x, x.max().item(), total

    y, largest, same = jit(step)(x, state, log, total)
    assert (state, log, total.tolist(), largest) == ({"calls": 1}, [21], [1, 2, 3], 6) and same is total
    return y


def results_without_a_gradient(jit, x):
    whole, plain = jit(lambda x: (np.floor(x), X * 2))(x)
    assert (type(whole), type(plain)) == (autograd.RecordingArray, np.ndarray)
    return x * whole


def view_of_an_argument(jit, x):
    y = x * 1
    view, same = jit(lambda y: (y.T[1:], y))(y)
    view[0] *= x[:, 0]
    same[1, 2] = 0
    return y * view.sum()


def views_of_a_new_array(jit, x):
    def halves(x):
        y = x * x
        return y[:, :2], y[:, 1:]

    left, right = jit(halves)(x)
    left *= x[:, 1:]
    return left + right


def argument_on_one_side(jit, x):
    picked = jit(lambda y: y if y[0, 0] > 0 else -y)
    for y in (positive := x * 1, negative := -x):
        picked(y)[0] *= 3
    return positive * negative


def later_write_to_an_operand(jit, x):
    weights = X.copy()
    y = jit(lambda x, w: x * w)(x, weights)
    weights[...] = 0
    return y


@pytest.mark.parametrize(
    "program",
    [
        nested_arguments,
        captured,
        same_array_twice,
        branches_and_loops,
        state_without_a_gradient,
        results_without_a_gradient,
        view_of_an_argument,
        views_of_a_new_array,
        argument_on_one_side,
        later_write_to_an_operand,
    ],
)
def test_it_compiles(program):
    assert_as_undecorated(program, tracer.function(strict=True))


def keeps_in_an_attribute(jit, x):
    jit(lambda x, holder: setattr(holder, "y", x * x))(x, holder := types.SimpleNamespace())
    return holder.y


def keeps_in_a_list(jit, x):
    jit(lambda x, kept: kept.append(x * x))(x, kept := [])
    return kept[0]


def keeps_in_a_variable(jit, x):
    def square():
        nonlocal x
        x = x * x

    jit(square)()
    return x


def writes_to_its_argument(jit, x):
    def square(y):
        y *= y

    jit(square)(y := x + 0)
    return y


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (keeps_in_an_attribute, "stores an array"),
        (keeps_in_a_list, "stores an array"),
        (keeps_in_a_variable, "stores an array"),
        (writes_to_its_argument, "read-only"),
        (lambda jit, x: jit(lambda x: types.SimpleNamespace(y=x * x))(x).y, "returns something other"),
        (lambda jit, x: jit(lambda x: collections.OrderedDict(y=x * x))(x).popitem(False)[1], "returns something"),
        (lambda jit, x: jit(lambda x: x / float(x.max()))(x), "computes with float"),
        (lambda jit, x: jit(lambda x: x * x[0, 1].item())(x), "computes with float"),
        (lambda jit, x: jit(lambda x: x * x.asnumpy())(x), "asnumpy"),
    ],
)
def test_it_falls_back(program, reason):
    with pytest.warns(tracer.FallbackWarning, match=f"test_compiled_on_tape.py.*{reason}"):
        assert_as_undecorated(program, tracer.function)
    with pytest.raises(tracer.TraceError, match=reason):
        outcome(program, tracer.function(strict=True))


def test_a_write_into_a_plain_array_raises_as_it_does_undecorated():
    @tracer.function
    def add(x, total):
        total += x

    with autograd.record(), pytest.warns(tracer.FallbackWarning), pytest.raises(TypeError, match="no gradient passes"):
        add(autograd.variable(X), np.zeros_like(X))


def test_it_keeps_its_settings_and_its_reports():
    double = tracer.function(lambda x, k: x * k, input_signature=[tracer.Spec((None, 3), float), tracer.Spec(3, float)])
    x = autograd.variable(X)
    with autograd.record():
        y = double(x, [2, 2, 2]) + double(x, [1, 1, 1])
        with pytest.raises(TypeError, match="must match"):
            double(x.T, [2, 2, 2])
        with tracer.options(eager=True):
            y = y + double(x[:1], [1, 1, 1])
    y.backward()
    assert (x.grad[:, 0].tolist(), double.trace_count) == ([5, 3], 1)


def test_a_transform_of_a_block_gives_its_parameters_their_gradient():
    layer = nn.Dense(1, use_bias=False, in_units=3)
    layer.initialize(nn.init.Constant(2))
    with autograd.record():
        penalty = (tracer.grad(lambda x: float(layer(x).sum()))(X) ** 2).sum()
    penalty.backward()
    assert layer.weight.grad().tolist() == [[8, 8, 8]]


def test_a_hybridized_block_changes_the_containers_that_it_is_given():
    class Counts(nn.HybridBlock):
        def forward(self, x, state):
            state["calls"] += 1
            return x * x

    block, state = Counts(), {"calls": 0}
    block.hybridize(strict=True)
    with autograd.record():
        block(autograd.variable(X), state)
    assert state == {"calls": 1}


def test_a_write_to_the_row_that_a_loop_picked_lands():
    def largest(rows):
        best = rows[0]
        for row in rows:
            if row.sum() > best.sum():
                best = row
        return best

    def program(jit, x):
        rows = np.tile(x, (10, 1))
        jit(largest)(rows)[:] *= 3
        return rows

    with pytest.warns(tracer.FallbackWarning, match="view"):
        assert_as_undecorated(program, tracer.function)
