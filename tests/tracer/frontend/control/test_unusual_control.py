"""Legal but unusual Python: values that branches and loops decide."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
from unusual import compiles, falls_back, floats, on_vectors

import tracer


@compiles
def test_built_list_is_empty(jit, record):
    on_vectors(record, jit(lambda x: bool([v for v in x if v > 0])))


@falls_back("whether a loop appended anything", "no item of a list is float64")
def test_arrays_of_lists_that_may_be_empty(jit, record):
    on_vectors(record, jit(lambda x: np.array([(i, v) for i, v in enumerate(x) if v > 0])))
    on_vectors(record, jit(lambda x: np.array([i for i, v in enumerate(x) if v > 0])))
    on_vectors(record, jit(lambda x: np.array([0] + [v for v in x if v > 0])))
    on_vectors(record, jit(lambda x: np.stack([np.int8(0)] + [v for v in x if v > 0])))
    on_vectors(record, jit(lambda x: np.array([v if v > 0 else 0 for v in x])))


@compiles
def test_list_of_ints_and_floats(jit, record):
    record(jit(lambda x: np.array([v if v > 0 else 0 for v in x])), np.arange(14.0) - 5)


@falls_back("whether `ravel` copies depends on the sizes")
def test_flattening_is_a_view_for_one_row(jit, record):
    @jit
    def f(m, rows):
        a, b = m[:rows].T * 2, m[:rows].T * 3
        a.ravel()[:3] = -1
        np.ascontiguousarray(b)[0] = -1
        return a, b

    for rows in (3, 4, 5, 1):
        record(f, np.arange(24.0).reshape(6, 4), rows)


@compiles
def test_variable_assigned_in_some_steps(jit, record):
    @jit
    def f(x):
        last = -1.0
        for v in x:
            if v > 0:
                last = y = v
        return last, y

    on_vectors(record, f)


@falls_back("picks among objects")
def test_choice_of_strings(jit, record):
    random.seed(0)

    @jit
    def f(x):
        return x + 1 if random.choice(["l", "r"]) == "l" else x - 1

    for _ in range(6):
        record(f, floats(1))


@falls_back("picks among objects")
def test_choice_of_arrays(jit, record):
    random.seed(0)
    p = [floats(1), floats(2)]

    @jit
    def f():
        a = random.choice(p)
        a += 1

    for _ in range(4):
        record(f)
    return p


@falls_back("numbers of several types")
def test_choice_of_mixed_numbers(jit, record):
    random.seed(0)

    @jit
    def f(x):
        return x * random.choice([0, 0.5, 1])

    for _ in range(6):
        record(f, floats(1))


@falls_back("whether 'a' is set depends on run-time values")
def test_key_set_on_one_side(jit, record):

    @jit
    def f(x, d):
        if x[0] > 0:
            d["a"] = x
        d["b"] = 1

    for v in (1, -1):
        d = {}
        record(f, floats(v), d)
        record(lambda: d)


@falls_back("changed after it was taken from a list")
def test_built_list_of_lists_is_changed(jit, record):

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


@falls_back("changed after it was taken from a list")
def test_built_list_of_dicts_is_changed(jit, record):

    @jit
    def f(x):
        o = [{"v": v} for v in x]
        for r in o:
            r["v"] = r["v"] * 2
        return sum(r["v"] for r in o)

    on_vectors(record, f)


@falls_back("changed after it was taken from a list")
def test_built_list_of_objects_is_changed(jit, record):

    @jit
    def f(x):
        o = [SimpleNamespace(v=v) for v in x]
        o[1].v = x[0] * 100
        return sum(r.v for r in o)

    on_vectors(record, f)


@falls_back("this use of a list whose length is known only at run time")
def test_built_list_is_unpacked(jit, record):

    @jit
    def f(x):
        o = [v for v in x if v > 0]
        a, *b = o
        return (a, b)

    on_vectors(record, f)


@falls_back("this use of a list whose length is known only at run time")
def test_built_list_is_matched(jit, record):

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


@falls_back("the order of a dict's keys")
def test_key_order_changes_in_a_branch(jit, record):

    @jit
    def f(x):
        d = {"a": 1, "b": 2}
        if x[0] > 0:
            del d["a"]
            d["a"] = 3
        return list(d.items())

    on_vectors(record, f)


@compiles
def test_generator_expression_reads_late(jit, record):

    @jit
    def f(x):
        k = 1.0
        g = (v * k for v in (1, 2))
        if x[0] > 0:
            k = 2.0
        return list(g)

    on_vectors(record, f)


@compiles
def test_type_that_depends_on_data(jit, record):

    @jit
    def f(x):
        t = 0
        for v in x:
            if v > 0:
                t += v
        return (t, type(t).__name__, t * np.float32(2))

    on_vectors(record, f)


@compiles
def test_endless_count(jit, record):

    @jit
    def f(x):
        for n in itertools.count():
            x = x / 2
            if abs(x).max() < 0.1:
                return n

    record(f, floats(4))


@compiles
def test_list_as_a_stack(jit, record):

    @jit
    def f(x):
        s = []
        for v in x:
            while s and s[-1] < v:
                s.pop()
            s.append(v)
        return np.array(s)

    on_vectors(record, f)


@falls_back("more than 64 deep")
def test_recursion_on_data(jit, record):

    def g(n):
        return 1 if n <= 1 else n * g(n - 1)

    f = jit(lambda x: g(int(x[0])))
    record(f, floats(4))
    record(f, floats(5))


@falls_back("written to after it was taken from a list")
def test_built_list_of_arrays_is_changed(jit, record):

    @jit
    def f(x):
        o = [x * i for i in range(40)]
        o[1][0] = 5.0
        return o[1]

    record(f, floats(1, 2))


def test_product_of_ranges_stays_a_loop():

    @tracer.function(strict=True)
    def f(x):
        t = 0.0
        for i, j in itertools.product(range(len(x)), repeat=2):
            t += x[i] * x[j]
        return t

    assert sum(f.get_concrete_function(np.ones(20)).traced.op_counts().values()) < 100


def one_of_two_lists_that_grow(x):
    items = [7, 0.5]
    if x[0] > 0:
        items = [8, 5.5]
    for value in x:
        if value > 0:
            items.append(float(value))
    return items


@compiles
def test_one_of_two_built_lists_is_read(jit, record):
    on_vectors(record, jit(lambda x: (one_of_two_lists_that_grow(x)[-1], one_of_two_lists_that_grow(x)[1])))


@compiles
def test_one_of_two_built_lists_is_changed(jit, record):
    @jit
    def f(x):
        items = one_of_two_lists_that_grow(x)
        items[-1] = 4.5
        return items

    on_vectors(record, f)


@compiles
def test_a_loop_of_computed_length_that_always_stops_at_once(jit, record):
    @jit
    def f(x):
        total = 0
        for i in range((x > 0).sum()):
            total += x[i]
            break
        return total

    on_vectors(record, f)
