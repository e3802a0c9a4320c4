"""A call that an entry serves runs no Python of ours, and still notices all that the Python road does."""

import contextlib
import gc
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
from comparing import assert_same, check

import tracer
from tracer.backends.dispatch.cpython import HAS_GIL

strict = tracer.function(strict=True)
X = np.arange(8.0)
needs_the_gil = pytest.mark.skipif(not HAS_GIL, reason="without a GIL, calls are dispatched in Python")


def frames_of(call):
    """The names of the Python functions that a call enters, once it has been made before."""
    names = []
    call()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


class Model:
    rate = 2.0

    @strict
    def slope(self, y, shift=1.0, *, scale=3.0):
        return (y * self.rate + shift) * scale

    @strict
    def step(self, y):
        return y * self.rate


@needs_the_gil
def test_a_small_call_enters_no_python():
    f, model = strict(lambda x, a, n: np.exp(x * a).sum() + n), Model()
    bound = model.step
    for call in (lambda: f(X, 0.5, 1), lambda: f(X, np.float32(2), 1), lambda: model.step(X), lambda: bound(X)):
        assert frames_of(call) == []
    for size in (5, 6):
        assert frames_of(lambda x=X[:size]: f(x, 0.5, len(x))) == []
    assert frames_of(lambda: model.slope(X, scale=2.0)) == ["bind"]
    picking = strict(lambda x: x[x > 2])
    assert frames_of(lambda: picking(X)) == []


@pytest.mark.parametrize("dtype", "? i1 u1 i2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split())
def test_numpys_scalars_go_in_and_out(dtype):
    one, other = np.array([1, 0], dtype)
    check(lambda a, x: (a + a, x[0] * a, x.max(), x[0].item()), *((a, np.array([a, other])) for a in (one, other, one)))


def test_pythons_numbers_go_in_and_out():
    calls = [(0.5, 3), (-0.0, -4), (np.inf, -(2**61)), (2.5, 2**61)]
    check(lambda a, n: (a * 2, n + 1, a > 1, n < 0, float(n), a), *calls)


@pytest.mark.slow
@needs_the_gil
def test_complex_arrays_enter_no_python():
    def run(z, w):
        w[0] = z[0]
        return z * 2, z.conj().T, z.real + 1, z[z.real > 1], z.sum(), w

    z = (X + 1j * X[::-1]).reshape(2, 4)
    check(run, *((x, x + 1) for x in (z, z.astype("c8"), z.T, z[:, ::2], z[::-1], z[:, :3], z[:, 1:3], z[0, :1])))
    doubled = strict(lambda z: z * 2)
    assert frames_of(lambda: doubled(z)) == []


@needs_the_gil
def test_an_input_signature_is_checked_in_each_call():
    specs = [tracer.Spec(["n", 2], float), tracer.Spec(["n"], float), tracer.Spec([], np.float32)]
    compiled, x = tracer.function(lambda x, y, a: x.sum(1) * a + y, input_signature=specs, strict=True), X.reshape(4, 2)
    assert frames_of(lambda: compiled(x, X[:4], np.float32(2))) == ["bind"]
    assert_same(compiled(x.tolist(), X[:4], 0.1), x.sum(1) * np.float32(0.1) + X[:4])
    for wrong in ((x, X), (x.T, X[:2]), (X, X), (x.astype("f4"), X[:4])):
        with pytest.raises(TypeError, match="must match"):
            compiled(*wrong, np.float32(2))


def test_one_entry_serves_small_and_large_calls():
    compiled = check(lambda x: (x * 2, x[x > 1]), *((np.arange(float(n)),) for n in (50, 60, 3, 200_000, 9, 2)))
    assert compiled.trace_count == 2


def test_new_defaults_and_code_are_seen():
    def f(x, a=1.0, *, b=2.0):
        return x * a + b

    compiled = strict(f)
    for change in (
        lambda: None,
        lambda: setattr(f, "__defaults__", (5.0,)),
        lambda: f.__kwdefaults__.update(b=7.0),
        lambda: setattr(f, "__kwdefaults__", {"b": 9.0}),
        lambda: setattr(f, "__code__", (lambda x, c=0, *, b: x - c * b).__code__),
    ):
        change()
        for _ in range(2):
            assert_same(compiled(X), f(X))
    with pytest.raises(TypeError, match="unexpected keyword argument 'a'"):
        compiled(X, a=1.0)
    f.__kwdefaults__ = None
    with pytest.raises(TypeError, match="missing 1 required keyword-only argument"):
        compiled(X)


def test_another_python_function_is_seen():
    compiled = strict(lambda x: x + 1)
    compiled(X), compiled(X)
    compiled.python_function = lambda x: x - 1
    assert_same(compiled(X), X - 1)


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        (lambda: np.errstate(divide="raise"), FloatingPointError),
        (lambda: warnings.catch_warnings(action="error"), RuntimeWarning),
    ],
)
def test_settings_are_seen_from_the_next_call(setting, error):
    compiled = tracer.function(lambda x: 1 / x)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(2):
            assert compiled(X)[0] == compiled(X)[0] == np.inf
            with setting(), pytest.raises(error):
                compiled(X)


def test_options_are_seen_from_the_next_call():
    def f(x):
        return x + 1

    compiled = strict(f)
    assert "f" not in frames_of(lambda: compiled(X))
    with tracer.options(eager=True):
        assert "f" in frames_of(lambda: compiled(X))
    with contextlib.ExitStack() as undoing:
        assert "f" not in frames_of(lambda: compiled(X))
        undoing.callback(tracer.set_options, eager=False)
        tracer.set_options(eager=True)
        assert "f" in frames_of(lambda: compiled(X))


def test_a_dispatched_function_is_still_traced_into():
    inner = strict(lambda x: x * 2)
    inner(X), inner(X)
    assert_same(strict(lambda x: inner(x) + 1)(X), X * 2 + 1)


def test_a_failed_check_gives_numpys_error_and_keeps_nothing():
    compiled, x = strict(lambda x, i: x[i[0]] * x), X.copy()
    compiled(x, np.array([1]))
    gc.collect()
    before = sys.getrefcount(x)
    for _ in range(5):
        result = weakref.ref(compiled(x, np.array([1])))
        with pytest.raises(IndexError, match="index 99 is out of bounds"):
            compiled(x, np.array([99]))
    gc.collect()
    assert sys.getrefcount(x) == before and result() is None


def test_a_result_that_is_too_large_raises_memory_error():
    compiled = strict(lambda n: np.ones(n[0]))
    compiled(np.array([3]))
    with pytest.raises(MemoryError):
        compiled(np.array([2**57]))


def test_a_function_is_freed():
    compiled = strict(lambda x: x + 1)
    compiled(X), compiled(X)
    held = weakref.ref(compiled)
    del compiled
    gc.collect()
    assert held() is None


def test_threads_share_a_function_that_gains_entries():
    compiled, wrong = strict(lambda x: (x * 2).sum()), []

    def work(dtype):
        for n in range(1, 300):
            if compiled(np.ones(n % 7, dtype)) != 2 * (n % 7):
                wrong.append((dtype, n))

    threads = [threading.Thread(target=work, args=(dtype,)) for dtype in "fdl"]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert not wrong


@pytest.mark.parametrize("count", [3, 30])
def test_the_guards_on_changed_objects_are_linear(count):
    class Particle:
        def __init__(self):
            self.x = 1.0

    def move(particles):
        for p in particles:
            p.x += 1

    compiled, particles = strict(move), [Particle() for _ in range(count)]
    compiled(particles)
    assert sum(len(list(guard.subject.steps())) for guard in compiled._last.guards) < 100 * count
    compiled([*particles[:-1], particles[0]])
    assert [p.x for p in particles] == [4.0, *[3.0] * (count - 2), 2.0]
