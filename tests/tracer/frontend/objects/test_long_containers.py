"""Long lists, tuples and dicts from outside the function are a few inputs and a loop."""

import collections
import dataclasses

import numpy as np
import pytest
from comparing import check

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
