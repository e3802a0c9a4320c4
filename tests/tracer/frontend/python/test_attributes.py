"""Special attributes are the real object's, and never those of its stand-in."""

import collections
import enum
import functools
import math
import operator
import pathlib
import types
from collections.abc import Iterator

import numpy as np
import pytest
from comparing import assert_same, check

import tracer

X = np.ones(2)


def helper(a: int):
    """About the helper."""


class Model:
    """About the model."""

    def step(self):
        """About the step."""


class Mode(enum.Enum):
    FAST = 1

    def speed(self):
        return 2


model, items, table, rate, kinds = Model(), [1, 2], {"a": 1}, 2.5, {1}
settings, path, rng = types.SimpleNamespace(a=1), pathlib.Path("a"), np.random.default_rng(0)
bound = functools.partial(helper, 1)
SCOPE = {"collections": collections, "math": math} | globals()
OBJECTS = """helper Model model model.step Model() Mode.FAST items table rate kinds settings path rng bound np np.sum
    math.sin rng.normal x x.flat x[0] float(x[0]) x.sum range(int(x[0])) (lambda:0) zip(x,x)
    collections.deque() f'{x[0]}'""".split()
NAMES = "__doc__ __module__ __name__ __qualname__ __dict__ __slots__ __annotations__ __call__ __len__ __hash__".split()


def shown(x, value):
    return x + 1, value if isinstance(value, str | bool | None) else "something"


def outcome(function):
    try:
        return function(X)[1]
    except AttributeError:
        return AttributeError


@pytest.mark.parametrize("thing", OBJECTS)
@pytest.mark.slow
def test_a_special_attribute_is_right_or_refused(thing, tmp_path):
    uses = [use for n in NAMES for use in (f"{thing}.{n}", f"getattr({thing}, {n!r}, '-')", f"hasattr({thing}, {n!r})")]
    text = "".join(f"def use{n}(x): return shown(x, {use})\n" for n, use in enumerate(uses))
    (file := tmp_path / "uses.py").write_text(text)
    exec(compile(text, str(file), "exec"), scope := SCOPE | {"shown": shown})
    compiled = 0
    for n, use in enumerate(uses):
        try:
            assert outcome(tracer.function(scope[f"use{n}"], strict=True)) == outcome(scope[f"use{n}"]), use
            compiled += 1
        except tracer.TraceError as error:
            assert "cannot be traced" in str(error) or "raised AttributeError" in str(error), use
    assert compiled >= len(uses) // 2 or thing in ("x.sum", "rng.normal", "zip(x,x)")


def test_everyday_questions_compile():
    def ask(x):
        documents = helper.__doc__, model.step.__doc__, np.sum.__doc__, helper.__module__
        has = hasattr(x, "__call__"), hasattr(rate, "__name__"), hasattr(x, "__dict__")  # noqa: B004
        return x + items.__len__(), documents, has, getattr(model, "__name__", "unnamed")

    check(ask, (X,))


def test_questions_about_iterators_and_sets_compile():
    def ask(x):
        made = zip(x, x), map(abs, items), enumerate(y for y in x), (y for y in x), x.flat
        are = [(isinstance(y, types.GeneratorType), isinstance(y, Iterator), hasattr(y, "__len__")) for y in made]
        return x + x.flat.__len__(), are, hasattr(kinds, "__len__"), kinds.__contains__(1)

    check(ask, (X,))


def test_library_code_sees_the_real_docstring():
    def bare():
        pass

    check(lambda x: (x + 1, [operator.attrgetter("__doc__")(f) for f in (helper, bare)]), (X,))


def test_a_new_docstring_is_seen():
    def named():
        """First."""

    compiled = check(lambda x: (x + 1, named.__doc__), (X,))
    named.__doc__ = "Second."
    assert compiled(X)[1] == "Second."


@pytest.mark.parametrize(
    "ask",
    [
        lambda x: (x + 1, isinstance(zip(x, x), zip)),
        lambda x: (x + 1, type(enumerate(x)) is enumerate),
        lambda x: (x + 1, type(table.keys()).__name__),
    ],
)
def test_the_type_of_an_iterator_is_left_to_python(ask):
    with pytest.warns(tracer.FallbackWarning, match="the type of this iterable"):
        assert_same(tracer.function(ask)(X), ask(X))


def test_without_source_a_docstring_is_left_to_python():
    exec("def ask(x): return x + 1, helper.__doc__", scope := {"helper": helper})
    with pytest.warns(tracer.FallbackWarning, match="`__doc__` cannot be traced without the source"):
        assert tracer.function(scope["ask"])(X)[1] == "About the helper."
