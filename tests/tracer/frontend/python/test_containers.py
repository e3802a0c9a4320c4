"""Legal but unusual Python: lists, tuples, dicts and sets."""

import collections
from types import SimpleNamespace

import numpy as np
import pytest
from unusual import compiles, falls_back, floats

import tracer


@compiles
def test_copy_of_an_ordered_dict(jit, record):
    f = jit(lambda d: d.copy())
    record(f, collections.OrderedDict(a=floats(1)))


@compiles
def test_equal_keys_of_two_types(jit, record):
    f = jit(lambda x, d: [x * k for k in d])
    x = np.arange(2)
    record(f, x, {1: 0})
    record(f, x, {1.0: 0})


@compiles
def test_appended_and_returned(jit, record):
    h = []

    @jit
    def f(x):
        y = x * 2
        h.append(y)
        return y

    y = f(floats(1))
    return y is h[0]


@compiles
def test_appended_and_stored(jit, record):
    s = SimpleNamespace(h=[], x=floats(1))

    @jit
    def f():
        s.x = s.x * 2
        s.h.append(s.x)

    f()
    s.x += 1
    return s.h


@falls_back("changed after it was appended")
def test_dict_changed_after_append(jit, record):
    h = []

    @jit
    def f(x):
        rec = {"a": 1}
        h.append(rec)
        rec["loss"] = x.sum()
        return x + 1

    record(f, floats(1))
    return h


@falls_back("changed after it was appended")
def test_list_changed_after_append(jit, record):
    h = []

    @jit
    def f(x):
        row = []
        h.append(row)
        for i in range(2):
            row.append(x[i])

    record(f, floats(1, 2))
    return h


@falls_back("changed after it was appended")
def test_object_changed_after_append(jit, record):
    h = []

    @jit
    def f(x):
        r = SimpleNamespace(a=1)
        h.append(r)
        r.a = x * 2

    record(f, floats(1, 2))
    return h


@falls_back("is read after it is appended to")
def test_append_while_iterating(jit, record):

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
def test_set_of_objects(jit, record):

    class P:
        pass

    a, b = (P(), P())
    f = jit(lambda x, items: x * len(set(items)))
    record(f, floats(1), [a, b])
    record(f, floats(1), [a, a])


@compiles
def test_returned_tuple_is_the_argument(jit, record):
    t = (floats(1), 2.0)
    f = jit(lambda t: t)
    return f(t) is t


@falls_back("`is` between tuples")
def test_tuple_as_a_sentinel(jit, record):
    S = (1, 2)
    f = jit(lambda x, t: x if t is S else -x)
    record(f, floats(1), S)


@falls_back("this change to items, a list outside")
def test_list_repeated_in_place(jit, record):

    @jit
    def f(items):
        items *= 2
        return len(items)

    items = [1.0]
    record(f, items)
    return items


@compiles
def test_dict_grows_while_iterated(jit, record):

    @jit
    def f(d):
        for k in d:
            d[k + "x"] = 1

    record(f, {"a": 1})


@falls_back("this change to items, a list outside")
def test_list_sorted_in_place(jit, record):

    @jit
    def f(items):
        items.sort()
        items.reverse()
        return items[0]

    items = [1.0, 3.0, 2.0]
    record(f, items)
    return items


@falls_back("q.append, of a deque")
def test_outside_deque(jit, record):
    q = collections.deque(maxlen=2)

    @jit
    def f(x):
        q.append(x.sum())
        return x + 1

    record(f, floats(1))


@falls_back("q, a defaultdict outside the function, lacks")
def test_outside_defaultdict(jit, record):
    q = collections.defaultdict(list)

    @jit
    def f(x):
        q["l"].append(x.sum())
        return x + 1

    record(f, floats(1))


@compiles
def test_member_of_an_outside_set(jit, record):
    S = {"a", "b"}
    f = jit(lambda x, k: x if k in S else -x)
    record(f, floats(1), "a")


@compiles
def test_equal_ranges(jit, record):
    f = jit(lambda x, r: x * r.stop)
    record(f, floats(1), range(0, 3, 2))
    record(f, floats(1), range(0, 4, 2))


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


def test_sum_refuses_text_as_python_does():
    with pytest.raises(TypeError, match="can't sum strings"):
        tracer.function(lambda x: (x + 1, sum("ab", "")))(np.ones(2))
