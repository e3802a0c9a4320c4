"""Equal layers share their code, and give the very bits that separate code gives."""

import copy
import math

import numpy as np
import pytest
from comparing import assert_same, check

import tracer
from tracer.backends.kernels.cpu import scripts
from tracer.backends.kernels.llvm import jit

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return (RANDOM.normal(size=shape) / 4).astype(dtype)


def layers(count, width):
    return [{"w": normal(width, width), "b": normal(width)} for _ in range(count)]


def network(weights, x):
    for layer in weights:
        x = np.tanh(x @ layer["w"] + layer["b"])
    return x


@pytest.fixture
def texts(monkeypatch):
    made, compile_once = [], jit._compile_once

    def spy(text, *rest):
        made.extend([text] * ("@kernel" in text))
        return compile_once(text, *rest)

    monkeypatch.setattr(jit, "_compile_once", spy)
    return made


@pytest.fixture
def same_without_scripts(monkeypatch, texts):
    def compare(function, *calls):
        outcomes = []
        for is_scripted in (True, False):
            compiled, arguments = tracer.function(function, strict=True), copy.deepcopy(calls)
            outcomes.append(([compiled(*args) for args in arguments + arguments], arguments))
            assert any("@run_script" in text for text in texts) == is_scripted
            texts.clear()
            monkeypatch.setattr(scripts, "_FEWEST_SCRIPTED", math.inf)
        assert_same(*outcomes)
        assert_same(outcomes[0][0][0], function(*copy.deepcopy(calls[0])), rtol=1e-3, atol=1e-4)

    return compare


def test_code_does_not_grow_with_layers(texts):
    for count in (20, 40):
        check(network, (layers(count, 32), normal(32, 32)), atol=1e-4)
    assert texts[0].count("\n") == texts[1].count("\n")


def test_layers_that_differ_in_a_constant_or_a_layout(same_without_scripts):
    def scaled(weights, x):
        for n, (w, _) in enumerate(weights):
            x = x * (1.0, 0.0, -0.0)[n % 3] + w
            x = x - x.mean(0)[:, None]
        return x

    weights = [normal(16, 16).T if n % 2 else normal(16, 16) for n in range(24)]
    same_without_scripts(scaled, ([(w, str(n)) for n, w in enumerate(weights)], normal(16, 16)))


@pytest.mark.slow
@pytest.mark.parametrize("width", [12, 160])
def test_layers_of_one_stacked_array_with_any_number_of_rows(same_without_scripts, width):
    def cached(weights, cache, x):
        for n, _ in enumerate("abcdefghijklmnopqrst"):
            cache[n, : len(x)] = x
            x = np.tanh(cache[n, : len(x)] @ weights[n] + weights[19 - n, 0]) / 4
        return x

    weights, cache = normal(20, width, width), normal(20, 64, width)
    same_without_scripts(cached, *((weights, cache, normal(rows, width)) for rows in (40, 50, 1, 0)))


@pytest.mark.slow
def test_gradients_and_layers_in_a_loop(same_without_scripts):
    gradient = tracer.grad(lambda weights, x: network(weights, x).sum())

    def train(weights, x):
        for _ in range(5):
            for layer, change in zip(weights, gradient(weights, x)):
                layer["w"] -= 1e-5 * change["w"]
        return gradient(weights, x)

    same_without_scripts(train, (layers(10, 32), normal(32, 32)))


@pytest.mark.slow
def test_a_check_between_layers_fails():
    def picking(weights, x, rows):
        for n, layer in enumerate(weights):
            x = np.tanh(x @ layer["w"]) + x[rows[n]]
        return x

    arguments = layers(10, 32), normal(32, 32)
    check(picking, (*arguments, np.arange(10)), (*arguments, np.arange(10) * 4), atol=1e-3, raises=IndexError)


@pytest.mark.slow
def test_products_of_a_piece_with_itself(same_without_scripts):
    def squares(pieces):
        return [pieces[n] @ pieces[n].T for n, _ in enumerate("abcdefghijklmnopqrst")]

    same_without_scripts(squares, (normal(20, 110, 40),))
