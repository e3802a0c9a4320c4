"""Long lists, tuples and dicts from outside the function are a few inputs and a loop."""

import collections
import dataclasses
import random
import warnings

import numpy as np
import pytest
from comparing import assert_same, check, outcome

import tracer
from tracer.backends.runtime import unboxing
from tracer.frontend.objects import packing

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Body:
    x: float
    v: float
    name: str = ""
    mass: int = 2

    @property
    def momentum(self):
        return self.mass * self.v

    def move(self, dt):
        self.x += dt * self.v


class Slotted:
    __slots__ = ("v", "x")

    def __init__(self, x, v):
        self.x, self.v = x, v

    def __eq__(self, other):
        return (self.x, self.v, type(self.x), type(self.v)) == (other.x, other.v, type(other.x), type(other.v))


@dataclasses.dataclass(eq=False)
class Node:
    at: np.ndarray
    weight: float


def floats(n):
    return [k * 0.37 % 5 for k in range(n)]


def triples(n):
    return [(k % 7, k % 5, k / 8) for k in range(n)]


def points(n):
    return [Point(k / 4, k % 9) for k in range(n)]


def table(n):
    return [[(i * j) % 11 / 2 for j in range(n // 3)] for i in range(n)]


def ragged_lists(n):
    return [list(range(k % 6)) for k in range(n)]


def arrays(n):
    return [np.arange(3.0) + k % 13 for k in range(n)]


def ragged(n):
    return [np.arange(2.0 + k % 5) for k in range(n)]


def bodies(n):
    return [Body(k * 0.37 % 5, k / 3, f"b{k % 3}") for k in range(n)]


def slotted(n):
    return [Slotted(k / 2, np.float32(k % 4)) for k in range(n)]


def nodes(n):
    return [Node(np.full(2, k / 2), k % 4 / 2) for k in range(n)]


def records(n):
    return [{"price": k / 4, "count": k % 3, "other": object} for k in range(n)]


def named_arrays(n):
    return {f"w{k}": x for k, x in enumerate(arrays(n))}


def numbered(n):
    return {3 * k: k / 2 for k in range(n)}


def mixed(n):
    return [[None, k, k / 2, True][k % 4] for k in range(n)]


def sparse_product(entries):
    y = np.zeros(7)
    for row, column, value in entries:
        y[row] += value * column
    return y


def gram(rows):
    out = [[0.0] * len(rows) for _ in rows]
    for i in range(len(rows)):
        for j in range(len(rows)):
            for k in range(len(rows[0])):
                out[i][j] += rows[i][k] * rows[j][k]
    return out


def repulsion(items):
    total = 0.0
    for p in items:
        for q in items:
            if p is not q:
                total += p.x - 2 * q.x
    return total


def move(items):
    for p in items:
        p.move(0.1)
    return items[0].x + items[-1].x


def move_slots(items):
    for p in items:
        if p.v > 1:
            p.x += float(p.v)
            p.v -= 1


def scale_nodes(items):
    for node in items:
        node.at *= node.weight


def smooth(rows):
    for i in range(1, len(rows)):
        for j in range(len(rows[0])):
            rows[i][j] = (rows[i][j] + rows[i - 1][j]) / 2
    return rows[2]


def accumulate(items):
    items[0] = 1.0
    for i, x in enumerate(items):
        if i + 1 < len(items):
            items[i + 1] += x


def decay(parameters):
    for key in parameters:
        parameters[key] -= 0.1 * parameters[key]


def reprice(items):
    for item in items:
        item["price"] *= item["count"] + item.get("discount", 1)


def clear_ends(items):
    for x in items:
        x[-1] = x[0] - 1


READING = [
    (triples, sparse_product),
    (triples, lambda items: sorted(items, key=lambda t: t[1])[5:]),
    (triples, lambda items: np.array(items)),
    (lambda n: [list(x) for x in triples(n)], sparse_product),
    (lambda n: tuple(triples(n)), sparse_product),
    (lambda n: tuple(floats(n)), lambda items: (sum(items), items[3], len(items))),
    (points, lambda items: [p.x * q.y for p, q in zip(items[1:], items)]),
    (points, repulsion),
    (floats, lambda items: [i * x for i, x in enumerate(reversed(items))]),
    (floats, lambda items: (max(items), 0.37 in items, np.array(items, float))),
    (mixed, lambda items: sum(x for x in items if x is not None)),
    (table, gram),
    (table, lambda rows: (np.array(rows), [sum(row[1:]) for row in rows])),
    (ragged_lists, lambda rows: [len(row) + sum(row) for row in rows if row]),
    (arrays, lambda items: (np.stack(items, 1), np.concatenate(items), np.array(items), np.vstack(items[::2]))),
    (arrays, lambda items: (sum(items), [x * 2 for x in items])),
    (ragged, lambda items: (np.concatenate(items), np.concatenate(items[::-1]), [x.max() for x in items])),
    (ragged, lambda items: [x + 1 for x in items]),
    (bodies, lambda items: sum(p.momentum for p in items if p.name != "b1")),
    (bodies, repulsion),
    (slotted, lambda items: np.array([p.x * p.v for p in items])),
    (nodes, lambda items: sum(p.at * p.weight for p in items)),
    (records, lambda items: sum(x["price"] * x["count"] for x in items)),
    (named_arrays, lambda d: (sum(d.values()), [d[k][0] for k in d], [x[1] for k, x in d.items() if "1" in k])),
    (named_arrays, lambda d: ({k: 2 * x for k, x in d.items() if x[0] > 3}, [d[k][0] for k in sorted(d)])),
    (named_arrays, lambda d: [sum(new.values()) + new[k] for new in [{k: d[k] * 2 for k in d}] for k in d]),
    (arrays, lambda items: np.stack(items + items.copy())),
    (numbered, lambda d: (len(d), max(d.values()), sum(k * d[k] for k in d), [d.get(k, 1) for k in d])),
]
WRITING = [
    (bodies, move),
    (slotted, move_slots),
    (nodes, scale_nodes),
    (table, smooth),
    (floats, accumulate),
    (named_arrays, decay),
    (numbered, decay),
    (records, reprice),
    (ragged, clear_ends),
]


def cases(listed, quick):
    return [pytest.param(*case, marks=() if n in quick else pytest.mark.slow) for n, case in enumerate(listed)]


@pytest.mark.parametrize(("make", "function"), cases(READING, (0, 14, 18)) + cases(WRITING, (0, 5)))
def test_the_trace_does_not_grow_with_the_container(make, function):
    compiled = check(function, *((make(n),) for n in (70, 82, 97, 130)))
    assert compiled.trace_count <= 2


def agrees(function, *makers, strict=True):
    """Each maker gives a tuple of arguments, whose parts may share objects and memory."""
    compiled = tracer.function(function, strict=strict)
    for make in makers:
        ours, theirs = make(), make()
        with warnings.catch_warnings(action="ignore", category=tracer.FallbackWarning):
            (got, error), (want, wanted_error) = outcome(compiled, ours), outcome(function, theirs)
        assert error == wanted_error
        assert_same(got, want)
        assert_same(ours, theirs)
    return compiled


def changed(items, position, item):
    items[position] = item(items) if callable(item) else item
    return items


def read_only(array):
    array.flags.writeable = False
    return array


def test_a_length_or_a_few_items_pack_nothing(monkeypatch):
    monkeypatch.setattr(packing, "numbers", None)

    def f(items, i):
        return len(items) * items[i] + sum(items[:3]) - sum(items[-2:]) if items else 0.0

    compiled = check(f, *((floats(100 + k), k) for k in range(1, 6)))
    assert compiled.trace_count == 2


def test_only_the_attributes_that_are_read_are_packed(monkeypatch):
    read, real = [], packing.numbers_in
    monkeypatch.setattr(packing, "numbers_in", lambda *args: read.append(args[2]) or real(*args))
    check(lambda items: sum(p.v for p in items), (bodies(70),))
    assert set(read) == {"v"}


@pytest.mark.parametrize("other", [1, True, np.float64(2), np.float32(2), 2**70, None, "a"])
@pytest.mark.slow
def test_an_item_of_another_type_is_seen(other):
    calls = [lambda: (floats(70),), lambda: (changed(floats(70), 50, other),)]
    agrees(lambda items: [x * 2 for x in items], *calls, strict=False)
    calls = [lambda: (triples(70),), lambda: (changed(triples(70), 50, (1, 1, other)),)]
    agrees(lambda items: [x * 2 for _, _, x in items], *calls, strict=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "other", [np.ones(3, "f4"), np.ones(4), np.ones(6)[::2], np.ones(3, ">f8"), np.ones((1, 3)), 1.0]
)
def test_an_array_of_another_kind_is_seen(other):
    calls = [lambda: (arrays(70),), lambda: (changed(arrays(70), 50, other),)]
    agrees(lambda items: [x * 2 for x in items], *calls, strict=False)


def test_members_leave_as_themselves():
    def f(items, rows, vectors):
        best = vectors[0]
        for x in vectors:
            if x[0] > best[0]:
                best = x
        return (
            max(items, key=lambda p: p.x),
            [row for row in rows if len(row) > 3],
            best,
            sorted(items, key=lambda p: -p.x),
        )

    compiled = tracer.function(f, strict=True)
    for n in (70, 80, 90):
        args = bodies(n), ragged_lists(n), arrays(n)
        got, want = compiled(*args), f(*args)
        assert [*map(id, [got[0], *got[1], got[2], *got[3]])] == [*map(id, [want[0], *want[1], want[2], *want[3]])]
    assert compiled.trace_count == 2


@pytest.mark.slow
def test_a_view_of_a_member_is_a_view():
    items = arrays(70)
    for view, array in zip(tracer.function(lambda items: [x[1:] for x in items], strict=True)(items), items):
        assert view.base is array


@pytest.mark.slow
def test_an_object_that_occurs_twice_is_changed_twice():
    def twice():
        return (changed(bodies(70), 50, lambda items: items[3]),)

    def sharing_a_dict():
        items = bodies(70)
        items[5].__dict__ = items[6].__dict__
        return (items,)

    agrees(move, lambda: (bodies(70),), twice, sharing_a_dict, strict=False)
    agrees(smooth, lambda: (table(18 * 2),), lambda: (changed(table(18 * 2), 5, lambda rows: rows[4]),), strict=False)


@pytest.mark.slow
def test_an_object_that_is_also_reached_by_itself():
    def chase(items, leader):
        for p in items:
            p.x += leader.x

    def lead(items, leader):
        leader.x = 5.0
        return sum(p.x for p in items)

    for f in (chase, lead):
        agrees(f, lambda: (bodies(66), Body(1.0, 2.0)), lambda: ((items := bodies(66)), items[7]))


@pytest.mark.slow
def test_arrays_that_share_memory():
    def add(items, step):
        for x in items:
            x += step

    def total(items, out):
        for x in items:
            out += x

    def overlapping():
        whole = np.arange(200.0)
        return [whole[k : k + 3] for k in range(66)], np.ones(3)

    for f in (add, total):
        usual, rows = (lambda: (arrays(66), np.ones(3))), (lambda: (list(np.ones((66, 3))), np.ones(3)))
        agrees(f, usual, rows, lambda: ((items := arrays(66)), items[7]), overlapping, strict=False)
    agrees(add, usual, lambda: (changed(arrays(66), 9, read_only(np.ones(3))), np.ones(3)), strict=False)


def test_an_error_midway_leaves_the_earlier_changes():
    def f(items, limit):
        for p in items:
            p.x += 1.0
            if p.v > limit:
                raise ValueError("too fast")

    check(f, (bodies(70), 100.0), (bodies(70), 10.0), raises=ValueError)


@pytest.mark.slow
def test_an_error_after_a_print_leaves_the_earlier_changes(capsys):
    def f(items, vectors, limit):
        print("start")
        for p, x in zip(items, vectors):
            p.x += 1.0
            x *= 2
            if p.v > limit:
                raise ValueError("too fast")
            if p.v == 3:
                print(p.name, x)

    check(f, (bodies(70), arrays(70), 100.0), (bodies(70), arrays(70), 10.0), raises=ValueError)
    assert capsys.readouterr().out == "start\nb0 [18. 20. 22.]\n" * 8


@pytest.mark.slow
def test_changes_to_the_class_are_seen():
    class Cell:
        gain = 2.0

        def __init__(self, x):
            self.x = x

    def f(items):
        for cell in items:
            cell.x *= cell.gain
        return [cell.x for cell in items]

    compiled = tracer.function(f)

    def compare(prepare=lambda items: None):
        ours, theirs = ([Cell(k / 2) for k in range(66)] for _ in range(2))
        prepare(ours), prepare(theirs)
        assert compiled(ours) == f(theirs)
        assert list(map(vars, ours)) == list(map(vars, theirs))

    compare()
    compare(lambda items: setattr(items[9], "gain", 7.0))
    Cell.gain = 3
    compare()
    Cell.__setattr__ = lambda self, name, value: object.__setattr__(self, name, value + 1)
    compare()
    Cell.x = property(lambda self: 1.0, lambda self, value: vars(self).update(y=value))
    compare()


@pytest.mark.slow
def test_a_store_of_another_type_keeps_its_type():
    def f(items):
        for p in items:
            p.mass = p.mass / 2

    agrees(f, lambda: (bodies(66),))


@pytest.mark.slow
def test_keys_are_looked_up_in_other_dicts():
    def step(parameters, gradients):
        for key in parameters:
            parameters[key] -= 0.5 * gradients[key]

    def score(words, weights):
        return sum(weights.get(word, 0.25) for word in words), [weights[word] for word in words if word in weights]

    def count(words, counts):
        for word in words:
            counts[word] += 1

    def reordered():
        return named_arrays(70), dict(reversed(named_arrays(80).items()))

    assert agrees(step, lambda: (named_arrays(70), named_arrays(70)), reordered).trace_count == 1
    agrees(step, lambda: ((d := named_arrays(66)), d), lambda: (named_arrays(66), named_arrays(65)), strict=False)
    words = [f"w{k % 5}" for k in range(70)]
    agrees(score, lambda: (words, {f"w{k}": k / 2 for k in range(5)}), lambda: (words, {"w1": 1.5}))
    agrees(count, lambda: (words, dict.fromkeys(words, 0)))


def distances(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(len(a)):
        row = table[i + 1]
        for j in range(len(b)):
            row[j + 1] = table[i][j] + a[i] if a[i] == b[j] else max(row[j], table[i][j + 1])
    return table, table[-1]


@pytest.mark.slow
def test_a_table_that_the_function_makes_is_changed_at_computed_places():
    compiled = check(distances, *((np.arange(n) % 3, np.arange(n + 2) % 4) for n in (20, 30, 40)))
    assert compiled.trace_count == 2
    rows, last = compiled(np.arange(20), np.arange(22))
    assert rows[-1] is last


@pytest.mark.slow
def test_the_rows_of_a_table_may_be_one_list():
    def f(x):
        row = [0.0] * 20
        rows = [row for _ in range(20)]
        for i in range(20):
            rows[i][i] += x[i]
        return rows[0]

    check(f, (np.arange(20.0),))


@pytest.mark.slow
def test_profiling_leaves_the_items_as_they_were():
    def f(items, vectors):
        for p, x in zip(items, vectors):
            p.x += 1.0
            x += 1

    args = bodies(70), arrays(70)
    tracer.function(f, strict=True).profile(*args)
    assert_same(args, (bodies(70), arrays(70)))


@pytest.mark.slow
@pytest.mark.parametrize(("make", "function"), [*READING[::3], *WRITING])
def test_packing_without_native_code(make, function, monkeypatch):
    monkeypatch.setattr(unboxing, "_routines", lambda: None)
    check(function, (make(70),))


def test_an_array_of_one_element_in_a_ragged_list_broadcasts():
    def run(items, others):
        return sum((x + x[:1]).sum() + (x * y).sum() for x, y in zip(items, others))

    items = [np.arange(1.0 + n % 5) for n in range(70)]
    check(run, (items, [x + 1 if n % 3 else np.ones(1) for n, x in enumerate(items)]))


def converted_after_a_write(table):
    row = table[0]
    for i in range(len(row)):
        row[i] += 1.0
    return np.array(table, dtype=float)


def all_but_the_highest(points):
    highest = max(points, key=lambda p: p[1])
    return sum(p[1] for p in points if p is not highest)


def shared_rows(x):
    rows = [[i, i] for i in range(len(x))]
    odd = [row for row in rows if row[0] % 2]
    for i in range(len(odd)):
        odd[i][i % 2] += 100
    return rows


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize(
    ("function", "make"),
    [
        (converted_after_a_write, lambda n: [[0.0] * n for _ in range(3)]),
        (lambda t: (t.__len__(), t.__getitem__(0), tuple.__len__(t)), lambda n: tuple(map(float, range(n)))),
        (lambda items: sum(x.flags.writeable for x in items), lambda n: [np.frombuffer(bytes(8)) for _ in range(n)]),
        (lambda items: sum(1 for x in items if np.isscalar(x)), lambda n: list(map(str, range(n)))),
        (all_but_the_highest, lambda n: [(i, float(i)) for i in range(n)]),
        (shared_rows, np.ones),
    ],
    ids=["a table", "special methods", "flags", "isscalar", "is", "shared rows"],
)
@pytest.mark.slow
def test_what_a_column_cannot_tell_is_still_right(function, make):
    compiled = tracer.function(function)
    for count in (70, 71, 72):
        assert_same(compiled(make(count)), function(make(count)))


def test_a_patch_on_the_class_of_generators_is_followed(monkeypatch):
    compiled = tracer.function(lambda n: sum(random.randint(0, 9) for _ in range(n)), strict=True)
    compiled(500)
    monkeypatch.setattr(random.Random, "randrange", lambda self, *limits: 3)
    assert compiled(500) == 1500
