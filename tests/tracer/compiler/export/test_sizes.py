"""Files on inputs that a decorated call would hand to Python: nothing kept, and sizes that turn out to be 1."""

import functools

import numpy as np
import onnxruntime
import pytest
from comparing import assert_same

import tracer
from tracer import Spec

pytestmark = pytest.mark.filterwarnings("error")
strict = functools.partial(tracer.function, strict=True)
SOME, NONE = np.array([1.0, -2, 3, -4, 5]), -np.ones(4)
VECTOR, MATRIX = Spec([None], np.float64), Spec([None, None], np.float64)


@pytest.fixture
def exported(tmp_path):
    def export(function, *args, **settings):
        strict(function).export(tmp_path / "model.onnx", *args, **settings)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
        return lambda *values: session.run(None, {x.name: v for x, v in zip(session.get_inputs(), values)})[0]

    return export


def positives(x):
    kept = []
    for i in range(len(x)):
        if x[i] > 0:
            kept.append(i)
    return kept


def cleared(x):
    y = x.copy()
    y[positives(x)] = 0
    return y


def suppress(boxes, scores):
    order = np.flatnonzero(scores > 0.6)
    order = order[np.argsort(-scores[order])]
    area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    kept = []
    while order.size > 0 and len(kept) < 300:
        best, rest = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[rest, 2:]) - np.maximum(boxes[best, :2], boxes[rest, :2])
        shared = np.maximum(sides, 0).prod(axis=1)
        order = rest[shared / (area[best] + area[rest] - shared) < 0.45]
    return boxes[kept]


def test_box_suppression_may_keep_nothing(exported):
    def sample(count, top):
        corners = (rng := np.random.default_rng(0)).random((count, 2), np.float32) * 200
        return np.hstack([corners, corners + 60]), rng.random(count, np.float32) * top

    dynamic = {"boxes": {0: "n"}, "scores": {0: "n"}}
    for run in (exported(suppress, *sample(40, 1), dynamic=dynamic), strict(suppress)):
        for args in (sample(40, 0.5), sample(90, 1)):
            assert_same(run(*args), suppress(*args))


INDEXED = {
    "read": lambda x: x[positives(x)],
    "second axis": lambda x: np.outer(x, x)[:, positives(x)],
    "both axes": lambda x: np.outer(x, x)[(kept := positives(x)), kept],
    "written": cleared,
    "take": lambda x: np.take(x, positives(x)),
    "delete": lambda x: np.delete(x, positives(x)),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_empty_list_is_an_index_in_a_file_and_in_a_strict_call(exported, name):
    function = INDEXED[name]
    for run in (exported(function, VECTOR), strict(function, input_signature=[VECTOR])):
        for x in (NONE, SOME):
            assert_same(run(x), function(x))


def mixed(x):
    out = []
    for value in x:
        out.append(value if value > 0 else 0)
    return np.array(out)


@pytest.mark.parametrize(
    ("function", "without_items"),
    [
        (lambda x: np.array(positives(x)), np.zeros(0, np.int64)),
        (lambda x: np.array([x[i] * np.ones(2) for i in positives(x)]), np.zeros((0, 2))),
        (lambda x: np.array([(i, i + 1) for i in positives(x)], np.int32), np.zeros((0, 2), np.int32)),
        (lambda x: np.sum(positives(x)), np.array(0)),
        (lambda x: np.isin(np.arange(3), positives(x)), np.zeros(3, bool)),
        (lambda x: np.bincount((x[x > 0] > 2) * 1, x[x > 0], 2), np.zeros(2)),
        (lambda x: np.nanquantile(np.where(x > 0, x, np.nan).astype(np.float32), [0.5]), np.full(1, np.nan)),
        (mixed, np.zeros(4)),
    ],
)
def test_without_items_an_array_has_the_type_that_they_would_give_it(exported, function, without_items):
    run = exported(function, SOME, dynamic={"x": [0]})
    assert_same([run(SOME), run(NONE)], [np.asarray(function(SOME)), without_items])


def accumulated(x, y):
    rows = []
    for _ in range(20):
        x = x / 2 + y
        rows.append(x)
    return np.array(rows)


def assigned(x, y):
    z = np.zeros(len(x + y))
    z[:] = y
    z += x
    return z


BROADCASTS = {
    "sum": lambda x, y: x + y,
    "again and again": lambda x, y: functools.reduce(np.subtract, [x, y] * 20),
    "where": lambda x, y: np.where(x > 1, y, x),
    "masks": lambda x, y: x[x > -9] * y[y > -9],
    "stacks of matrices": lambda x, y: (x[:, None, None] * np.eye(2)) @ (y[:, None, None] * np.ones((2, 2))),
    "in a loop": accumulated,
    "assigned": assigned,
    "gradient": lambda x, y: tracer.grad(lambda a: (a * y).sum())(x),
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_a_free_size_of_one_broadcasts(exported, name):
    function = BROADCASTS[name]
    run = exported(function, VECTOR, VECTOR)
    for sizes in [(3, 3), (1, 3), (3, 1), (1, 1), (0, 1), (1, 0)]:
        x, y = (np.arange(size) + 2.0 for size in sizes)
        assert_same(run(x, y), function(x, y))
    with pytest.raises(Exception, match="could not be broadcast"):
        run(np.ones(2), np.ones(3))


def test_a_free_size_of_one_broadcasts_against_a_fixed_one(exported):
    run = exported(lambda x: x * SOME, MATRIX)
    assert_same(run(np.ones((2, 1))), np.ones((2, 1)) * SOME)
    with pytest.raises(Exception, match="could not be broadcast"):
        run(np.ones((2, 4)))


def test_inputs_that_give_one_name_two_sizes_are_refused(exported):
    run = exported(lambda x, y: x.sum() + y.mean(), *[Spec(["n"], np.float64)] * 2)
    assert_same(run(NONE, NONE), np.array(-5.0))
    with pytest.raises(Exception, match="axis 0 of y differs in size from axis 0 of x"):
        run(NONE, SOME)
