"""The native machine gives what Python gives for the same lines, and keeps no reference."""

import itertools
import math
import operator
import sys
import types
import weakref

import numpy as np
import pytest

from tracer.backends.dispatch.native import guarded_function, with_first_look
from tracer.frontend.objects.overlap import are_apart

MISS = object()
SCOPE = {"MISS": MISS, "ndarray": np.ndarray, "f8": np.dtype(float), "math": math, "pi": math.pi, "nan": math.nan}
SCOPE |= {"key": "a", "Function": types.FunctionType, "code": (lambda: 0).__code__, "weak": weakref.ref(tuple)}
SQUARE = np.arange(4.0).reshape(2, 2)
SUBJECTS = [
    *(SQUARE, SQUARE.T, SQUARE[0], SQUARE[:, 0], SQUARE.astype(">f8"), SQUARE.astype(int), np.array(1.0)),
    *(np.broadcast_to(1.0, (2, 2)), SQUARE.view(np.matrix), SQUARE.view(np.dtype(float, copy=True))),
    *((1, 2), (), [1, 2], {"a": 1, 0: 1}, 3, 3.0, -1, math.nan, None, "a", lambda: 0),
    types.FunctionType(SCOPE["code"], {"a": 1}),
]
GUARDS = [
    ["type(x) is ndarray", "x.dtype == f8"],
    ["type(x) is ndarray", "x.shape == ((2, 2))"],
    ["type(x) is ndarray", "x.shape == (())"],
    ["type(x) is ndarray", "x.flags.c_contiguous is (True)"],
    ["type(x) is ndarray", "x.flags.c_contiguous is (False)"],
    ["type(x) is ndarray", "x.flags.writeable is (True)"],
    ["type(x) is Function", "x.__code__ is code", "x.__globals__[key] == (1)"],
    *([line] for line in ("x.shape == ((2, 2))", "x.dtype == f8", "x[(0)] == (1)", "x[(-1)] > (1)", "x[(2)] is x")),
    *([line] for line in ("x == (3)", "x == nan", "x != nan", "x >= (-1)", "(2 * x - 1) // 2 < (2)", "x is not None")),
    *([line] for line in ("key not in x", "len(x) == (2)", "math.pi is pi", "math.e is pi", "type(x) is weak()")),
]


def in_python(tests, x):
    try:
        return all(eval(test, SCOPE | {"x": x}) for test in tests)
    except Exception:
        return False


@pytest.mark.parametrize("tests", GUARDS, ids=" and ".join)
def test_a_guard_holds_where_pythons_does(tests):
    native = guarded_function(["x"], [f"if not ({test}): return MISS" for test in tests], ["return x"], SCOPE)
    for x in SUBJECTS:
        assert native(x) is (x if in_python(tests, x) else MISS), x


@pytest.mark.parametrize(
    "body",
    [
        ["[a, b] = x", "o.seen = b", "return (a, [b, g], x[(0)] + 1)"],
        ["a = [v for v in x]", "o.seen = a[1]", "return (a[0], [a[1], g], a[0] + 1)"],
    ],
    ids=["translated", "left to Python"],
)
def test_a_body_sees_the_guards_variables_and_nothing_leaks(body):
    native, holder, item = guarded_function(["x", "o"], ["g = x[(1)]"], body, SCOPE), types.SimpleNamespace(), object()
    assert native((1, item), holder) == (1, [item, item], 2) and holder.seen is item
    before = sys.getrefcount(item)
    for _ in range(10):
        native((1, item), holder)
        assert native((item,), holder) is MISS
        with pytest.raises(TypeError):
            native((item, item), holder)
    assert sys.getrefcount(item) == before


def test_an_interrupt_in_a_guard_is_no_miss():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        guarded_function(["f"], ["g = f()"], ["return g"], SCOPE)(interrupt)


def test_many_registers_and_many_arguments():
    names = [f"g{n}" for n in range(1000)]
    guards = [f"{name} = x[({n})]" for n, name in enumerate(names)]
    native = guarded_function(["x"], guards, [f"return max({', '.join(names)})"], SCOPE)
    assert native(tuple(range(1000))) == 999 and native(tuple(range(999))) is MISS


def test_the_first_look_at_shared_memory_agrees_with_numpy():
    base, buffer = np.zeros((4, 6)), bytearray(48)
    views = [base, base[0], base[1], base[:, 0], base[:, 1], base[::-1, ::-1][1], base[:0], np.zeros(3)]
    views += [base.view(np.uint8)[0, 47:], np.frombuffer(buffer)[:3], np.frombuffer(buffer)[3:], np.frombuffer(buffer)]
    for a, b, c in itertools.product(views, repeat=3):
        wanted = not (np.shares_memory(a, b) or np.shares_memory(a, c))
        assert with_first_look(are_apart)((a,), (b, c)) is are_apart((a,), (b, c)) is wanted
    assert with_first_look(operator.is_)((base[0], base[1]), (base[2], np.zeros(3))) is True
