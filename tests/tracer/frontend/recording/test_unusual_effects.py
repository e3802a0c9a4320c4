"""Legal but unusual Python: errors, messages and other effects."""

import collections
import contextlib
import enum
import io
import logging
import warnings
from types import SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.signal
from unusual import compiles, falls_back, floats, on_vectors


class Nesting:
    depth = 0

    def __enter__(self):
        self.depth += 1

    def __exit__(self, *error):
        self.depth -= 1


@compiles
def test_print_of_an_ordered_dict(jit, record):

    @jit
    def f(d):
        print(d, f"{d}")
        return d["a"] + 1

    record(f, collections.OrderedDict(a=floats(1)))


@compiles
def test_warning_names_the_users_file(jit, record):

    @jit
    def f(x):
        warnings.warn("w", stacklevel=1)
        return x + 1

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        f(floats(1))
    return [i.filename for i in w]


@compiles
def test_log_names_the_users_function(jit, record):
    s = io.StringIO()
    lg = logging.Logger("z")
    h = logging.StreamHandler(s)
    h.setFormatter(logging.Formatter("%(funcName)s %(message)s"))
    lg.addHandler(h)

    @jit
    def f(x):
        lg.info("v %s", x)
        return x + 1

    f(floats(1))
    return s.getvalue()


@compiles
def test_failed_draw_keeps_earlier_writes(jit, record):
    s = SimpleNamespace(n=0)

    @jit
    def f(x, sd):
        s.n += 1
        x += 1
        return np.random.normal(0, sd)

    x = floats(1)
    record(f, x, 1.0)
    record(f, x, 1.0)
    record(f, x, 1.0)
    record(f, x, -1.0)
    return (s.n, x)


@falls_back("a call into Python raised ValueError")
def test_failed_draw_is_caught(jit, record):

    @jit
    def f(p):
        try:
            return np.random.choice(2, p=p)
        except ValueError:
            return -1

    record(f, floats(0.5, 0.5))
    record(f, floats(0.5, 0.9))


@falls_back("what may raise inside `try` or `with`")
def test_scipy_error_is_caught_after_a_print(jit, record):

    @jit
    def f(m):
        print("a")
        try:
            return scipy.linalg.cholesky(m)
        except np.linalg.LinAlgError:
            return m * 0

    record(f, np.eye(2))
    record(f, -np.eye(2))


@falls_back("what may raise inside `try` or `with`")
def test_exit_runs_after_a_bad_index(jit, record):
    c = Nesting()

    @jit
    def f(x, i):
        print("a")
        with c:
            return x[i]

    record(f, floats(1, 2), np.array(0))
    record(f, floats(1, 2), np.array(5))
    return c.depth


@falls_back("if scipy.signal.find_peaks gives another type")
def test_scipy_result_changes_size(jit, record):

    @jit
    def f(x):
        print("a")
        return scipy.signal.find_peaks(x, distance=2)[0]

    record(f, floats(0, 1, 0, 1, 0, 0, 0))
    record(f, floats(0, 1, 0, 1, 0, 1, 0))


@compiles
def test_formatted_strings(jit, record):
    f = jit(lambda x: ("%.2f" % x[0], f"{x[0]:.1f}", ", ".join(str(v) for v in x), "a" + str(x[0])))
    record(f, floats(1, 2))
    record(f, floats(2, 3))


@compiles
def test_generator_as_context_manager(jit, record):

    @contextlib.contextmanager
    def c():
        yield 2

    @jit
    def f(x):
        with c() as k:
            return x * k

    record(f, floats(1))


@compiles
def test_print_of_a_changed_object(jit, record):

    class P:
        n = 0

        def __repr__(s):
            return f"P({s.n})"

    @jit
    def f(x, p):
        p.n += 1
        print(p)
        return x + 1

    p = P()
    record(f, floats(1), p)
    record(f, floats(1), p)


@compiles
def test_exception_formats_a_value(jit, record):

    class Err(Exception):
        def __init__(s, v):
            super().__init__(f"bad {v}")
            s.v = v

    @jit
    def f(x):
        print("hi")
        if x[0] > 0:
            raise Err(x[0])
        return x

    record(f, floats(-1))
    record(f, floats(1))
    record(f, floats(2))


@falls_back("what may raise inside `try` or `with`")
def test_exit_suppresses_an_error(jit, record):

    class S:
        def __enter__(s):
            pass

        def __exit__(s, *e):
            return True

    @jit
    def f(x):
        print(1)
        y = 0
        with S():
            assert x[0] > 0
            y = 1
        return y

    on_vectors(record, f)


@falls_back("a run-time check failed (n)")
def test_raise_is_caught_in_a_loop(jit, record):

    def g(v):
        if v < 0:
            raise ValueError("n")
        return v

    @jit
    def f(x):
        t = 0.0
        for v in x:
            try:
                t += g(v)
            except ValueError:
                t -= 1
        return t

    on_vectors(record, f)


@compiles
def test_scipy_error_keeps_earlier_writes(jit, record):

    @jit
    def f(m, c):
        c += 1
        print("a")
        return scipy.linalg.cholesky(m)

    c = floats(0)
    record(f, np.eye(2), c)
    record(f, -np.eye(2), c)
    return c


@compiles
def test_enum_method_prints(jit, record):

    class E(enum.Enum):
        a = 1

        def go(s, x):
            print("go")
            return x * 2

    f = jit(lambda x, e: e.go(x))
    record(f, floats(1), E.a)
    record(f, floats(1), E.a)


@compiles
def test_enum_method_draws(jit, record):

    class E(enum.Enum):
        a = 1

        def noise(s, n):
            return np.random.rand(n)

    f = jit(lambda x, e: x + e.noise(1))
    record(f, floats(1), E.a)
    record(f, floats(1), E.a)


@compiles
def test_exception_is_not_built_early(jit, record):

    class Err(Exception):
        def __init__(s):
            print("made")

    @jit
    def f(x):
        if x[0] > 0:
            raise Err()
        return x

    record(f, floats(-1))


@falls_back("what may raise inside `try` or `with`")
def test_exit_runs_after_an_assert(jit, record):
    c = Nesting()

    @jit
    def f(x):
        print("a")
        with c:
            assert x[0] > 0

    record(f, floats(1))
    record(f, floats(-1))
    return c.depth
