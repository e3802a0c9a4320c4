"""Broadcasts leave a trace as views, and a pure call into Python gets an unchanged outside array without a copy."""

import numpy as np
import pytest
import scipy.ndimage
from comparing import assert_same, check
from programs import largest_buffer

import tracer
from tracer import autograd, nn


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.broadcast_to(x * 2, (300, 200)),
        lambda x: np.broadcast_to((x * 2)[::-1], (300, 200)).T[5:],
        lambda x: np.broadcast_arrays(x[:, None], x + 1)[1],
        lambda x: np.meshgrid(x, x + 1, copy=False)[0],
    ],
)
def test_a_returned_broadcast_is_a_view(function):
    x = np.arange(200.0)
    compiled = check(function, (x,))
    got, want = compiled(x), function(x)
    assert largest_buffer(compiled) <= 200
    assert (got.strides, got.flags.writeable) == (want.strides, want.flags.writeable)


def compare(function):
    compiled, ours, theirs = tracer.function(function), np.arange(9000.0), np.arange(9000.0)
    for step in range(3):
        ours[step], theirs[step] = 7, 7
        assert_same(compiled(ours, np.ones((1, 3))), function(theirs, np.ones((1, 3))))
        assert_same(ours, theirs)
    callbacks = (node for node in compiled._last.compiled.optimized.walk() if node.op == "callback")
    return max(x.size for node in callbacks if "map_coordinates" in node.attrs["what"] for x in node.inputs)


def look_up(table, x):
    return scipy.ndimage.map_coordinates(table, x, order=1)[None] % 5


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_only_an_unchanged_array_is_lent():
    def reading(table, x):
        for _ in range(20):
            x = look_up(table, x) + look_up(table[2::2], x)
        table[:10] += 1
        return x

    def writing(table, x):
        for _ in range(20):
            x = look_up(table, x)
            table[:10] += 1
        return x

    assert compare(reading) == 3
    assert compare(writing) == 9000


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.slow
def test_an_array_that_needs_a_gradient_is_not_lent():
    def total(table):
        return look_up(table, np.ones((1, 3))).sum() + table.sum()

    layer = nn.Dense(9000, in_units=1)
    layer.initialize()
    with pytest.raises(tracer.TraceError, match="map_coordinates"):
        tracer.grad(total)(np.arange(9000.0))
    with pytest.warns(UserWarning, match="turned into a plain one"), autograd.record():
        tracer.function(total)(layer(np.ones((1, 1), np.float32))[0])
