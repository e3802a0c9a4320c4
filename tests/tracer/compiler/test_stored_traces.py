"""A trace on disk serves a later process, unless anything that it depends on has changed."""

import itertools
import sys
import textwrap
import types

import numpy as np
import pytest
from comparing import assert_same
from scripts import run_script

import tracer
from tracer.compiler.pipeline import Restored

pytestmark = pytest.mark.usefixtures("as_shipped")
X = np.arange(40.0)
PROGRAM = """
import collections, enum, math, numpy as np
from numpy import sin as wave
SCALE, NAMES = 2.0, {"a": 1, "b": 2}
class Mode(enum.Enum):
    FAST = 1
Pair = collections.namedtuple("Pair", "low high", defaults=[7])
class Base:
    def shift(self, x): return x + 3
class Other: pass
class Model(Base):
    offset = 4
    def __init__(self): self.total = 0.0
    @staticmethod
    def pick(a, b=5): return b
MODEL = Model()
def helper(x, power=2): return x ** power
def f(x):
    y = wave(helper(x)) * SCALE + NAMES["a"] + Mode.FAST.value + Pair(1).high + math.pi
    y = MODEL.shift(y) + MODEL.offset + MODEL.pick(6) + isinstance(MODEL, Other)
    for i in range(len(x)):
        MODEL.total += y[i]
    x[0] = MODEL.total
    return y, Pair(y[1], y.sum())._asdict()["low"], x[1:]
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs a program anew, as another process would, and compares its calls with the undecorated ones."""

    def loaded(text):
        (file := tmp_path / "program.py").write_text(text)
        monkeypatch.setitem(sys.modules, "program", module := types.ModuleType("program"))
        exec(compile(text, str(file), "exec"), vars(module))
        return module

    def run(text, *sizes, **settings):
        plain, compiled = loaded(text).f, tracer.function(loaded(text).f, strict=True, **settings)
        restored = []
        for size in sizes or [len(X)]:
            ours, theirs = X[:size].copy(), X[:size].copy()
            assert_same((compiled(ours), ours), (plain(theirs), theirs), rtol=1e-12)
            restored.append(isinstance(compiled._last.compiled, Restored))
        return compiled, restored

    return run


def test_a_second_run_does_not_trace(start):
    assert start(PROGRAM, 40, 35, 36)[1] == [False] * 3
    compiled, restored = start(PROGRAM, 40, 35, 37, 3)
    assert restored == [True] * 4 and compiled.trace_count == 2
    assert "Fused into 1 kernel" in compiled.explain() and compiled.compare() and compiled.profile(X.copy())


def test_only_the_trace_that_this_run_would_make_is_taken(start):
    start(PROGRAM, 40, 35)
    assert start(PROGRAM, 35)[1] == [False]
    assert start(PROGRAM, 40, 36)[1] == [True, False]
    assert start(PROGRAM, options={"fast_math": True})[1] == [False]


CHANGES = [
    ("x ** power", "x * power"),
    ("power=2", "power=3"),
    ("import sin as", "import cos as"),
    ("SCALE, NAMES = 2.0", "SCALE, NAMES = 2.5"),
    ('"a": 1', '"a": 8'),
    ("FAST = 1", "FAST = 9"),
    ("defaults=[7]", "defaults=[8]"),
    ('"low high"', '"high low"'),
    ("x + 3", "x + 4"),
    ("Model(Base)", "Model(Base, Other)"),
    ("offset = 4", "offset = 5"),
    ("    offset = 4", "    offset = 4; shift = lambda self, x: -x"),
    ("@staticmethod", "@(lambda f: f)"),
    ("self.total = 0.0", "self.total = 0.0; self.offset = 1"),
    ("enum, math,", "enum, cmath as math,"),
]


@pytest.mark.parametrize("changes", [CHANGES[:3], pytest.param(CHANGES[3:], marks=pytest.mark.slow)])
def test_any_change_is_seen(start, changes):
    for old, new in changes:
        start(PROGRAM)
        assert old in PROGRAM
        start(PROGRAM.replace(old, new))


INDIRECT = {
    "an enum's value": """
class Fast:
    def apply(self, x): return x * VALUE
class Kind(enum.Enum):
    FAST = Fast
def f(x): return Kind.FAST.value().apply(x)""",
    "a named tuple's default": """
SCALE = VALUE
def act(x): return x * SCALE
Settings = collections.namedtuple("Settings", "f", defaults=[act])
def f(x): return Settings().f(x)""",
    "a mixin": """
class Mixin: SCALE = VALUE
class Pair(Mixin, collections.namedtuple("Pair", "a b")): __slots__ = ()
def f(x): return x * Pair(1, 2).SCALE""",
}


@pytest.mark.parametrize("route", INDIRECT)
def test_a_change_behind_a_real_object_is_seen(start, route):
    for value in "23":
        start("import collections, enum" + INDIRECT[route].replace("VALUE", value))


def test_a_patched_library_is_seen(start, monkeypatch):
    text = "import math, numpy as np\ndef f(x): return np.sum(x) + math.pi"
    start(text)
    for module, name, value in ((np, "sum", np.max), (math := sys.modules["math"], "pi", math.e)):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, value)
            assert start(text)[1] == [False]
    assert start(text)[1] == [True]


def test_a_damaged_file_costs_only_a_compilation(start, tmp_path):
    text = "def f(x): return x * 2"
    for damage in (lambda data: data[:-9], lambda data: b"", lambda data: data[:40] + b"?" + data[41:]):
        start(text)
        for file in (tmp_path / "cache").iterdir():
            file.write_bytes(damage(file.read_bytes()))
        assert start(text)[1] == [False]
    for file in itertools.islice((tmp_path / "cache").iterdir(), 9):
        file.unlink()
        start(text)
    assert start(text)[1] == [True]


@pytest.mark.slow
def test_other_processes_with_other_hash_seeds(tmp_path):
    text = PROGRAM + textwrap.dedent("""
        import tracer
        def in_order(x):
            for name in {"a", "bb", "ccc", "dddd", "eeeee"}:
                x = x * 10 + len(name)
            return x
        ordered, compiled = tracer.function(in_order, strict=True), tracer.function(f, strict=True)
        assert ordered(np.zeros(1)) == in_order(np.zeros(1))
        print(compiled(np.arange(9.0))[0].tobytes().hex(), type(compiled._last.compiled).__name__)
    """)
    runs = [run_script(tmp_path, text, TRACER_CACHE_DIR=tmp_path / "cache", PYTHONHASHSEED=n) for n in range(3)]
    assert [kind for _, kind in runs] == ["Compiled", "Restored", "Restored"] and len({x for x, _ in runs}) == 1
