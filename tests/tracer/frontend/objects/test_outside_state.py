"""What a function reads from, and stores into, the objects around it."""

import collections
import enum
import functools
import gc
import weakref
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from comparing import assert_same, check
from numpy import exp, zeros

import tracer

X = np.arange(1.0, 7.0)
strict = functools.partial(tracer.function, strict=True)
CALLS = 0
SETTINGS = {"gain": 2.0, "bias": np.ones(6)}


class Layer:
    scale = 2

    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x):
        return self.shaped(x * self.weight) * self.scale

    @staticmethod
    def shaped(x):
        return x

    @property
    def total(self):
        return self.weight.sum()

    @classmethod
    def ones(cls, size):
        return cls(np.ones(size))


class Shifted(Layer):
    def __init__(self, weight, shift=1.0):
        super().__init__(weight)
        self.__shift = shift

    def __call__(self, x):
        return super().__call__(x) + self.__shift + self.total


class Point(NamedTuple):
    x: object
    y: object

    def scaled(self):
        return Point(self.x * SETTINGS["gain"], self.y)


@dataclass(frozen=True)
class Result:
    value: object
    notes: list = field(default_factory=list)


def test_objects_are_read_anew():
    layers = [Layer(X.copy()), Shifted(X * 2)]

    def run(x):
        for layer in layers:
            x = layer(x)
        return x + Shifted.ones(6)(x)

    compiled = strict(run)
    changes = [
        lambda: None,
        lambda: layers[0].weight.fill(3),
        lambda: setattr(layers[0], "scale", 5),
        lambda: setattr(layers[1], "shaped", np.negative),
        lambda: layers.append(Layer(2.5)),
        lambda: layers.reverse(),
    ]
    for change in changes:
        change()
        assert_same(compiled(X), run(X))


def test_a_class_attribute_and_a_method_can_change(monkeypatch):
    layer = Layer(X)
    compiled = strict(lambda x: layer(x))
    compiled(X)
    monkeypatch.setattr(Layer, "scale", 7)
    assert_same(compiled(X), X * X * 7)
    monkeypatch.setattr(Layer, "shaped", staticmethod(lambda x: -x))
    assert_same(compiled(X), -X * X * 7)


def test_named_tuples_and_dataclasses_go_in_and_out(monkeypatch):
    def run(point, result):
        return point.scaled(), replace(result, value=result.value + 1), Result(point.y), isinstance(point, Point)

    compiled = check(run, (Point(X, 2.0), Result(X, ["a"])))
    monkeypatch.setitem(SETTINGS, "gain", 3.0)
    assert_same(compiled(Point(X, 2.0), Result(X))[0], Point(X * 3, 2.0))


def test_stores_are_replayed():
    def step(state, table, items, x):
        state.level = state.level * 0.5 + x
        state.steps += 1
        for value in x:
            state.peak = max(state.peak, value)
        table["last"] = x[-1]
        items[0] += 1
        return state.level

    compiled, (ours, theirs) = strict(step), ([SimpleNamespace(level=X * 0, steps=0, peak=0.0), {}, [0]] for _ in "ab")
    for n in range(8):
        result = compiled(*ours, X * n)
        assert result is ours[0].level
        assert_same(result, step(*theirs, X * n))
        assert_same([vars(ours[0]), *ours[1:]], [vars(theirs[0]), *theirs[1:]])
    assert compiled.trace_count <= 4


def test_globals_and_closures_are_stored_to():
    seen = 0.0

    @strict
    def count(x):
        global CALLS
        nonlocal seen
        CALLS += 1
        if x[0] > 0:
            seen += x[0]
        return x * CALLS

    start = CALLS
    for n in range(1, 5):
        assert_same(count(X), X * (start + n))
    assert (CALLS - start, seen) == (4, 4.0)


def test_a_lazily_made_attribute():
    class Cache:
        @strict
        def run(self, x):
            if not hasattr(self, "total"):
                self.total = zeros(x.shape)
            self.total += exp(x * 0)
            return self.total.sum()

    cache = Cache()
    assert [cache.run(X) for _ in range(3)] == [6, 12, 18]


def test_a_captured_array_is_written_in_place():
    buffer = np.zeros((4, 6))

    @strict
    def put(row, x):
        buffer[row] = x
        return buffer[: row + 1].sum()

    assert [put(row, X) for row in range(4)] == [21, 42, 63, 84]
    assert put.trace_count == 2


def test_two_paths_that_become_one_object():
    def run(a, b):
        a.value = a.value + 1
        return b.value

    compiled, one, two = strict(run), SimpleNamespace(value=X), SimpleNamespace(value=X * 2)
    assert_same(compiled(one, two), X * 2)
    assert_same(compiled(two, two), X * 2 + 1)


def add_into(a, b):
    a += b
    a[0] = 100
    return b.sum()


@pytest.mark.parametrize(
    "pick",
    [
        lambda m: (m, m),
        lambda m: (m[:], m[:]),
        lambda m: (m[1:], m[:-1]),
        lambda m: (m[:, 1:], m[::-1, :-1]),
        lambda m: (m.ravel()[1:7], m[0]),
        lambda m: (m[0], m[:, 0]),
        lambda m: (m, m.T),
        lambda m: (m[:, 0], m[:, 1]),
        lambda m: (m[:3], m[3:]),
    ],
)
def test_arguments_that_overlap(pick):
    compiled = strict(add_into)
    compiled(*(part.copy() for part in pick(np.ones((6, 6)))))
    for _ in range(2):
        ours, theirs = (np.arange(36.0).reshape(6, 6).copy() for _ in "ab")
        assert_same(compiled(*pick(ours)), add_into(*pick(theirs)))
        assert_same(ours, theirs)


def test_a_read_only_argument_is_not_written():
    compiled, frozen = strict(add_into), X.copy()
    compiled(X.copy(), X)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(frozen, X)
    assert_same(frozen, X)


@pytest.mark.parametrize("kernels", [True, False])
def test_every_layout_is_read_and_written_where_it_lies(kernels):
    def run(a):
        a[1:] += a[:-1]
        return a * 2, a.sum(axis=0), a @ a.T

    compiled = strict(run, options={"kernels": kernels})
    for size in (20, 24, 30):
        for view in (lambda m: m.T, lambda m: m[::2, ::-1], lambda m: m[3:, :-1].T, lambda m: m.astype(">f8")):
            ours, theirs = (view(np.arange(size * size, dtype=float).reshape(size, size)) for _ in "ab")
            got, want = compiled(ours), run(theirs)
            assert_same((got, ours), (want, theirs))
            assert got[0].strides == want[0].strides


def test_fresh_closures_and_partials_share_a_trace():
    compiled = strict(lambda f, x: f(x))
    for n in range(5):
        gain = n / 2
        assert_same(compiled(lambda x, gain=gain: x * gain, X), X * gain)
    assert compiled.trace_count == 1
    assert_same(compiled(functools.partial(np.sum, axis=0), X), X.sum())


def test_guards_keep_nothing_alive():
    holder = {}
    compiled = strict(lambda x: holder["layer"](x))

    class Local(Layer):
        pass

    holder["layer"] = Local(X.copy())
    compiled(X)
    references = [weakref.ref(item) for item in (holder["layer"], holder["layer"].weight, Local)]
    del holder["layer"], Local
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_types_look_real():
    def run(x, rate):
        kinds = isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(rate, int | float), np.isscalar(rate)
        return kinds, x.dtype.type is np.float64, x.dtype == float, hasattr(x[0], "__len__"), type(rate), callable(x)

    check(run, (X, 0.5), (X.astype(np.float32), 2))


def test_a_constant_is_folded_and_a_captured_array_is_not():
    a, b = tracer.constant(7.9), tracer.constant(6.3)
    compiled = strict(lambda x: (x + a) + a * b)
    concrete = compiled.get_concrete_function(8.9)
    assert (concrete.traced.op_counts()["multiply"], concrete.optimized.op_counts()["multiply"]) == (1, 0)
    assert compiled(8.9) == (8.9 + 7.9) + 7.9 * 6.3
    with pytest.raises(ValueError, match="WRITEABLE"):
        a.flags.writeable = True


def test_text_from_outside_stays_text():
    key = "'];import os;['\n"
    holder = SimpleNamespace(**{key: X, "class": 2.0})
    compiled = strict(lambda table: {key: table[key] * getattr(holder, key) * getattr(holder, "class")})
    assert_same(compiled({key: X}), {key: X * X * 2})


def test_a_constant_of_a_class_that_has_no_stand_in_is_guarded():
    class Mixin:
        __slots__ = ()
        scale = 2.0

    class Pair(Mixin, collections.namedtuple("Pair", "a b", defaults=[1.0])):
        __slots__ = ()

    class Kind(Mixin, enum.Enum):
        FAST = 1

    class Failure(Mixin, Exception):
        pass

    for read in (lambda: Pair(1).scale * Pair(1).b, lambda: Kind.FAST.scale, lambda: Failure.scale):
        compiled = tracer.function(lambda x, read=read: x * read(), strict=True)
        for Mixin.scale, Pair.__new__.__defaults__ in (2.0, (1.0,)), (3.0, (1.0,)), (3.0, (5.0,)):
            assert compiled(1.0) == read()
