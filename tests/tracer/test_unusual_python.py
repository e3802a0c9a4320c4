"""Legal but unusual Python. Each case does the same with and without the decorator, compiled or by falling back."""

import collections
import contextlib
import copy
import dataclasses
import enum
import io
import itertools
import logging
import random
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.signal

import tracer

CASES = {}


def compiles(case):
    CASES[case] = tracer.function(strict=True)
    return case


def may_fall_back(case):
    CASES[case] = tracer.function
    return case


def floats(*values):
    return np.array(values, float)


def on_vectors(record, function):
    for x in (floats(1, -2, 3, 4), floats(-1, 2, -3, -4), np.zeros(4), np.arange(40.0) - 3, np.arange(41.0)[::-1] - 30):
        record(function, x)
        record(lambda: x)


def observed(case, jit):
    """The text of each recorded call's result or error, of the case's own result, and of what it printed."""
    log, printed = [], io.StringIO()

    def record(function, *args):
        try:
            log.append(repr(function(*args)))
        except tracer.TraceError:
            raise
        except Exception as error:
            log.append(type(error).__name__)

    np.random.seed(0)
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"), np.printoptions(precision=17):
        return log, repr(case(jit, record)), printed.getvalue()


@compiles
def built_list_is_empty(jit, record):
    on_vectors(record, jit(lambda x: bool([v for v in x if v > 0])))


@may_fall_back
def arrays_of_lists_that_may_be_empty(jit, record):
    on_vectors(record, jit(lambda x: np.array([(i, v) for i, v in enumerate(x) if v > 0])))
    on_vectors(record, jit(lambda x: np.array([i for i, v in enumerate(x) if v > 0])))
    on_vectors(record, jit(lambda x: np.array([0] + [v for v in x if v > 0])))
    on_vectors(record, jit(lambda x: np.stack([np.int8(0)] + [v for v in x if v > 0])))
    on_vectors(record, jit(lambda x: np.array([v if v > 0 else 0 for v in x])))


@compiles
def list_of_ints_and_floats(jit, record):
    record(jit(lambda x: np.array([v if v > 0 else 0 for v in x])), np.arange(14.0) - 5)


@may_fall_back
def flattening_is_a_view_for_one_row(jit, record):
    @jit
    def f(m, rows):
        a, b = m[:rows].T * 2, m[:rows].T * 3
        a.ravel()[:3] = -1
        np.ascontiguousarray(b)[0] = -1
        return a, b

    for rows in (3, 4, 5, 1):
        record(f, np.arange(24.0).reshape(6, 4), rows)


@compiles
def variable_assigned_in_some_steps(jit, record):
    @jit
    def f(x):
        last = -1.0
        for v in x:
            if v > 0:
                last = y = v
        return last, y

    on_vectors(record, f)


@may_fall_back
def namespaces_equal(jit, record):
    f = jit(lambda x, a, b: x + 1 if a == b else x - 1)
    record(f, floats(1), SimpleNamespace(k=1), SimpleNamespace(k=1))


@compiles
def objects_equal_by_identity(jit, record):

    class P:
        pass

    a, b = (P(), P())
    f = jit(lambda x, a, b: x + 1 if a == b else x - 1)
    record(f, floats(1), a, b)
    record(f, floats(1), a, a)


@compiles
def object_in_a_list(jit, record):

    class P:
        pass

    a, b = (P(), P())
    frozen = [a]
    f = jit(lambda x, items: x if items in frozen else x - 1)
    record(f, floats(1), b)
    record(f, floats(1), a)


@compiles
def own_not_equal(jit, record):

    class P:
        def __init__(s, v):
            s.v = v

        def __ne__(s, o):
            return s.v != o

    f = jit(lambda x, p: x[p != 1])
    record(f, floats(1, 2), P(floats(1, 2)))


@may_fall_back
def own_reversed(jit, record):

    class P:
        def __len__(s):
            return 2

        def __getitem__(s, i):
            return [1, 2][i]

        def __reversed__(s):
            return iter([7, 8])

    f = jit(lambda x, p: [x * k for k in reversed(p)])
    record(f, floats(1), P())


@may_fall_back
def copy_of_an_ordered_dict(jit, record):
    f = jit(lambda d: d.copy())
    record(f, collections.OrderedDict(a=floats(1)))


@may_fall_back
def print_of_an_ordered_dict(jit, record):

    @jit
    def f(d):
        print(d, f"{d}")
        return d["a"] + 1

    record(f, collections.OrderedDict(a=floats(1)))


@may_fall_back
def equal_keys_of_two_types(jit, record):
    f = jit(lambda x, d: [x * k for k in d])
    x = np.arange(2)
    record(f, x, {1: 0})
    record(f, x, {1.0: 0})


@may_fall_back
def class_gains_a_length(jit, record):

    class P:
        pass

    p = P()
    f = jit(lambda x: x if p else -x)
    record(f, floats(1))
    P.__len__ = lambda s: 0
    record(f, floats(1))


@may_fall_back
def enum_method_reads_state(jit, record):

    class E(enum.Enum):
        a = 1

        def go(s, x):
            print("go")
            return x * cfg.k

    cfg = SimpleNamespace(k=2.0)
    f = jit(lambda x, e: e.go(x))
    record(f, floats(1), E.a)
    cfg.k = 3.0
    record(f, floats(1), E.a)


@may_fall_back
def enum_value_changes(jit, record):

    class E(enum.Enum):
        a = [1.0, 2.0]  # noqa: RUF012

    g = jit(lambda x, e: x * e.value[0])
    record(g, floats(1), E.a)
    E.a.value[0] = 5.0
    record(g, floats(1), E.a)


@compiles
def appended_and_returned(jit, record):
    h = []

    @jit
    def f(x):
        y = x * 2
        h.append(y)
        return y

    y = f(floats(1))
    return y is h[0]


@compiles
def appended_and_stored(jit, record):
    s = SimpleNamespace(h=[], x=floats(1))

    @jit
    def f():
        s.x = s.x * 2
        s.h.append(s.x)

    f()
    s.x += 1
    return s.h


@may_fall_back
def dict_changed_after_append(jit, record):
    h = []

    @jit
    def f(x):
        rec = {"a": 1}
        h.append(rec)
        rec["loss"] = x.sum()
        return x + 1

    record(f, floats(1))
    return h


@may_fall_back
def list_changed_after_append(jit, record):
    h = []

    @jit
    def f(x):
        row = []
        h.append(row)
        for i in range(2):
            row.append(x[i])

    record(f, floats(1, 2))
    return h


@may_fall_back
def object_changed_after_append(jit, record):
    h = []

    @jit
    def f(x):
        r = SimpleNamespace(a=1)
        h.append(r)
        r.a = x * 2

    record(f, floats(1, 2))
    return h


@may_fall_back
def append_while_iterating(jit, record):

    @jit
    def f(x, q):
        for k in q:
            if k < 3:
                q.append(k + 1)
            x = x + k
        return x

    q = [1]
    record(f, floats(1), q)
    return q


@compiles
def warning_names_the_users_file(jit, record):

    @jit
    def f(x):
        warnings.warn("w", stacklevel=1)
        return x + 1

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        f(floats(1))
    return [i.filename for i in w]


@compiles
def log_names_the_users_function(jit, record):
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
def failed_draw_keeps_earlier_writes(jit, record):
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


@may_fall_back
def failed_draw_is_caught(jit, record):

    @jit
    def f(p):
        try:
            return np.random.choice(2, p=p)
        except ValueError:
            return -1

    record(f, floats(0.5, 0.5))
    record(f, floats(0.5, 0.9))


@may_fall_back
def scipy_error_is_caught_after_a_print(jit, record):

    @jit
    def f(m):
        print("a")
        try:
            return scipy.linalg.cholesky(m)
        except np.linalg.LinAlgError:
            return m * 0

    record(f, np.eye(2))
    record(f, -np.eye(2))


@may_fall_back
def exit_runs_after_a_bad_index(jit, record):

    class C:
        depth = 0

        def __enter__(s):
            s.depth += 1

        def __exit__(s, *e):
            s.depth -= 1

    c = C()

    @jit
    def f(x, i):
        print("a")
        with c:
            return x[i]

    record(f, floats(1, 2), np.array(0))
    record(f, floats(1, 2), np.array(5))
    return c.depth


@may_fall_back
def scipy_result_changes_size(jit, record):

    @jit
    def f(x):
        print("a")
        return scipy.signal.find_peaks(x, distance=2)[0]

    record(f, floats(0, 1, 0, 1, 0, 0, 0))
    record(f, floats(0, 1, 0, 1, 0, 1, 0))


@may_fall_back
def choice_of_strings(jit, record):
    random.seed(0)

    @jit
    def f(x):
        return x + 1 if random.choice(["l", "r"]) == "l" else x - 1

    for _ in range(6):
        record(f, floats(1))


@may_fall_back
def choice_of_arrays(jit, record):
    random.seed(0)
    p = [floats(1), floats(2)]

    @jit
    def f():
        a = random.choice(p)
        a += 1

    for _ in range(4):
        record(f)
    return p


@may_fall_back
def choice_of_mixed_numbers(jit, record):
    random.seed(0)

    @jit
    def f(x):
        return x * random.choice([0, 0.5, 1])

    for _ in range(6):
        record(f, floats(1))


@may_fall_back
def set_of_objects(jit, record):

    class P:
        pass

    a, b = (P(), P())
    f = jit(lambda x, items: x * len(set(items)))
    record(f, floats(1), [a, b])
    record(f, floats(1), [a, a])


@compiles
def returned_tuple_is_the_argument(jit, record):
    t = (floats(1), 2.0)
    f = jit(lambda t: t)
    return f(t) is t


@may_fall_back
def tuple_as_a_sentinel(jit, record):
    S = (1, 2)
    f = jit(lambda x, t: x if t is S else -x)
    record(f, floats(1), S)


@may_fall_back
def object_and_its_dict(jit, record):

    @jit
    def f(a, d):
        a.v = 5.0
        return d["v"]

    p = SimpleNamespace(v=1.0)
    record(f, p, vars(p))


@may_fall_back
def list_repeated_in_place(jit, record):

    @jit
    def f(items):
        items *= 2
        return len(items)

    items = [1.0]
    record(f, items)
    return items


@may_fall_back
def dict_grows_while_iterated(jit, record):

    @jit
    def f(d):
        for k in d:
            d[k + "x"] = 1

    record(f, {"a": 1})


@may_fall_back
def bound_methods_are_equal(jit, record):

    class P:
        @jit
        def f(s, x):
            return x

    p = P()
    return (p.f == p.f, p.f.__doc__, p.f.__name__)


@compiles
def copy_of_an_object(jit, record):

    class P:
        def __init__(s):
            s.v = floats(1)
            s.k = 1

    @jit
    def f(p):
        q = copy.copy(p)
        q.k = 5
        return q.v * p.k

    p = P()
    record(f, p)
    record(f, p)
    return p.k


@compiles
def formatted_strings(jit, record):
    f = jit(lambda x: ("%.2f" % x[0], f"{x[0]:.1f}", ", ".join(str(v) for v in x), "a" + str(x[0])))
    record(f, floats(1, 2))
    record(f, floats(2, 3))


@may_fall_back
def dataclasses_equal(jit, record):

    @dataclasses.dataclass
    class P:
        k: int

    f = jit(lambda x, p, q: x if p == q else -x)
    record(f, floats(1), P(1), P(1))
    g = jit(lambda x, p: x if p == P(1) else -x)
    record(g, floats(1), P(1))


@may_fall_back
def list_sorted_in_place(jit, record):

    @jit
    def f(items):
        items.sort()
        items.reverse()
        return items[0]

    items = [1.0, 3.0, 2.0]
    record(f, items)
    return items


@may_fall_back
def outside_deque(jit, record):
    q = collections.deque(maxlen=2)

    @jit
    def f(x):
        q.append(x.sum())
        return x + 1

    record(f, floats(1))


@may_fall_back
def outside_defaultdict(jit, record):
    q = collections.defaultdict(list)

    @jit
    def f(x):
        q["l"].append(x.sum())
        return x + 1

    record(f, floats(1))


@may_fall_back
def class_attribute_counts(jit, record):

    class P:
        n = 0

        @jit
        def f(s, x):
            P.n += 1
            return x * P.n

    record(P().f, floats(1))


@compiles
def member_of_an_outside_set(jit, record):
    S = {"a", "b"}
    f = jit(lambda x, k: x if k in S else -x)
    record(f, floats(1), "a")


@may_fall_back
def generator_as_context_manager(jit, record):

    @contextlib.contextmanager
    def c():
        yield 2

    @jit
    def f(x):
        with c() as k:
            return x * k

    record(f, floats(1))


@may_fall_back
def print_of_a_changed_object(jit, record):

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
def exception_formats_a_value(jit, record):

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


@may_fall_back
def key_set_on_one_side(jit, record):

    @jit
    def f(x, d):
        if x[0] > 0:
            d["a"] = x
        d["b"] = 1

    for v in (1, -1):
        d = {}
        record(f, floats(v), d)
        record(lambda: d)


@compiles
def getattr_with_a_default(jit, record):
    f = jit(
        lambda p: (getattr(p, "shape", None), getattr(p, "dtype", None), getattr(p, "ndim", -1), getattr(p, "value", 7))
    )
    for v in (1.0, [1.0], floats(1), np.float64(1)):
        record(f, v)


@may_fall_back
def exit_suppresses_an_error(jit, record):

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


@may_fall_back
def built_list_of_lists_is_changed(jit, record):

    @jit
    def f(x):
        o = []
        for v in x:
            r = []
            o.append(r)
            r.append(v)
        o[0][0] = 50.0
        for r in o:
            r[0] += 1
        return o

    on_vectors(record, f)


@may_fall_back
def built_list_of_dicts_is_changed(jit, record):

    @jit
    def f(x):
        o = [{"v": v} for v in x]
        for r in o:
            r["v"] = r["v"] * 2
        return sum(r["v"] for r in o)

    on_vectors(record, f)


@may_fall_back
def built_list_of_objects_is_changed(jit, record):

    @jit
    def f(x):
        o = [SimpleNamespace(v=v) for v in x]
        o[1].v = x[0] * 100
        return sum(r.v for r in o)

    on_vectors(record, f)


@may_fall_back
def built_list_is_unpacked(jit, record):

    @jit
    def f(x):
        o = [v for v in x if v > 0]
        a, *b = o
        return (a, b)

    on_vectors(record, f)


@may_fall_back
def built_list_is_matched(jit, record):

    @jit
    def f(x):
        o = [v for v in x if v > 0]
        match o:
            case []:
                return 0
            case [_]:
                return 1
            case _:
                return 2

    on_vectors(record, f)


@may_fall_back
def key_order_changes_in_a_branch(jit, record):

    @jit
    def f(x):
        d = {"a": 1, "b": 2}
        if x[0] > 0:
            del d["a"]
            d["a"] = 3
        return list(d.items())

    on_vectors(record, f)


@compiles
def generator_expression_reads_late(jit, record):

    @jit
    def f(x):
        k = 1.0
        g = (v * k for v in (1, 2))
        if x[0] > 0:
            k = 2.0
        return list(g)

    on_vectors(record, f)


@compiles
def type_that_depends_on_data(jit, record):

    @jit
    def f(x):
        t = 0
        for v in x:
            if v > 0:
                t += v
        return (t, type(t).__name__, t * np.float32(2))

    on_vectors(record, f)


@compiles
def endless_count(jit, record):

    @jit
    def f(x):
        for n in itertools.count():
            x = x / 2
            if abs(x).max() < 0.1:
                return n

    record(f, floats(4))


@may_fall_back
def raise_is_caught_in_a_loop(jit, record):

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


@may_fall_back
def list_as_a_stack(jit, record):

    @jit
    def f(x):
        s = []
        for v in x:
            while s and s[-1] < v:
                s.pop()
            s.append(v)
        return np.array(s)

    on_vectors(record, f)


@may_fall_back
def recursion_on_data(jit, record):

    def g(n):
        return 1 if n <= 1 else n * g(n - 1)

    f = jit(lambda x: g(int(x[0])))
    record(f, floats(4))
    record(f, floats(5))


@compiles
def deep_copy_is_written_to(jit, record):

    @jit
    def f(p):
        q = copy.deepcopy(p)
        q["w"] += 1
        return q["w"].sum()

    p = {"w": floats(1)}
    record(f, p)
    return p


@compiles
def deep_copy_is_stored(jit, record):
    s = SimpleNamespace(p=[floats(1)], best=None)

    @jit
    def f():
        s.best = copy.deepcopy(s.p)

    f()
    return s.best is s.p


@may_fall_back
def scipy_error_keeps_earlier_writes(jit, record):

    @jit
    def f(m, c):
        c += 1
        print("a")
        return scipy.linalg.cholesky(m)

    c = floats(0)
    record(f, np.eye(2), c)
    record(f, -np.eye(2), c)
    return c


@may_fall_back
def enum_method_prints(jit, record):

    class E(enum.Enum):
        a = 1

        def go(s, x):
            print("go")
            return x * 2

    f = jit(lambda x, e: e.go(x))
    record(f, floats(1), E.a)
    record(f, floats(1), E.a)


@may_fall_back
def enum_method_draws(jit, record):

    class E(enum.Enum):
        a = 1

        def noise(s, n):
            return np.random.rand(n)

    f = jit(lambda x, e: x + e.noise(1))
    record(f, floats(1), E.a)
    record(f, floats(1), E.a)


@may_fall_back
def exception_is_not_built_early(jit, record):

    class Err(Exception):
        def __init__(s):
            print("made")

    @jit
    def f(x):
        if x[0] > 0:
            raise Err()
        return x

    record(f, floats(-1))


@may_fall_back
def exit_runs_after_an_assert(jit, record):

    class C:
        d = 0

        def __enter__(s):
            s.d += 1

        def __exit__(s, *e):
            s.d -= 1

    c = C()

    @jit
    def f(x):
        print("a")
        with c:
            assert x[0] > 0

    record(f, floats(1))
    record(f, floats(-1))
    return c.d


@may_fall_back
def equal_ranges(jit, record):
    f = jit(lambda x, r: x * r.stop)
    record(f, floats(1), range(0, 3, 2))
    record(f, floats(1), range(0, 4, 2))


@may_fall_back
def built_list_of_arrays_is_changed(jit, record):

    @jit
    def f(x):
        o = [x * i for i in range(40)]
        o[1][0] = 5.0
        return o[1]

    record(f, floats(1, 2))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_same_as_undecorated(case):
    assert observed(case, CASES[case]) == observed(case, lambda function: function)


def test_history_does_not_retrace():
    h = [floats(1)]

    @tracer.function
    def f(x):
        y = h[-1] + x
        h.append(y)
        return y.sum()

    for _ in range(8):
        f(floats(1))
    assert f.trace_count <= 3


def test_product_of_ranges_stays_a_loop():

    @tracer.function(strict=True)
    def f(x):
        t = 0.0
        for i, j in itertools.product(range(len(x)), repeat=2):
            t += x[i] * x[j]
        return t

    assert sum(f.get_concrete_function(np.ones(20)).traced.op_counts().values()) < 100
