"""Loops that fill arrays or append to lists, as standard operators. They must not carry what they only collect."""

import numpy as np
import onnx
import pytest
from comparing import assert_same
from onnx.reference import ReferenceEvaluator

import tracer


def trajectory(x):
    out, state = np.zeros((len(x) + 2, 3)), np.ones(3)
    for i in range(len(x)):
        state = state * 0.5 + x[i]
        out[i + 1] = state
    return out


def waves(x):
    u = x.copy()
    for t in range(1, len(u) - 1):
        u[t + 1, 1:] += u[t, :-1] - u[t - 1, 1:] / 2
        u[t + 1, 0] = u[t + 1, -1]
    return u


def columns_backwards(x):
    y = x.T.copy()
    for i in range(len(x) - 2, -1, -1):
        y[:, i] = y[:, i] - y[:, i + 1] / 3
    return y


def one_column(x):
    y = x.copy()
    for i in range(1, len(y) - 1):
        y[i, 1] = y[i - 1, 1] + y[i - 1, 0] * y[i + 1, 1]
    return y


def table(x):
    best = np.zeros((len(x) + 1, len(x) + 1))
    for i in range(1, len(x) + 1):
        for j in range(1, len(x) + 1):
            best[i, j] = np.maximum(best[i - 1, j], best[i, j - 1]) + best[i - 1, j - 1] * x[i - 1, 0] - x[j - 1, 1]
    return best


def running_maximum(x):
    return np.maximum.accumulate(x), np.minimum.accumulate(x[:, 0])


def history(x):
    state, seen = np.ones(3), [np.zeros(3)]
    while state.sum() < len(x) ** 2:
        state = state * 1.5
        seen += [state + x.sum()]
    for row in x:
        seen.append(row * 2)
    return np.stack(seen)


def slope(x):
    def loss(start):
        for row in x:
            start = start * row / (1 + start * start)
        return start.sum()

    return tracer.grad(loss)(np.ones(3))


def far_back(x):
    y = x.copy()
    for i in range(6, len(y)):
        y[i] += y[i - 6]
    return y


def all_earlier(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += y[:i].max(0)
    return y


def until_large(x):
    y = np.zeros((2000, 3))
    for i in range(len(x)):
        if x[i, 0] > 1.5:
            break
        y[i] = x[i] * 2
    return y


def positive_rows(x):
    seen = [np.zeros(3)]
    for row in x:
        if row[0] > 1.8:
            break
        if row[1] > 0:
            seen.append(row * 2)
    seen.append(np.ones(3))
    return np.array(seen)


def compacted(x):
    y, count = np.ones((3, 2000)), 0
    for row in x:
        if row[1] > 0:
            y[::-2, count // 2] = row[:2]
            count += 1
    return y


def rereads(x):
    y, seen = x.copy(), [0.0]
    for i in range(1, len(y)):
        if x[i, 0] > 0:
            y[i] = y[i - 1]
            seen.append(float(x[i, 1]) + seen[-1])
    return y, np.array(seen)


COLLECTING = [trajectory, waves, columns_backwards, one_column, table, running_maximum, history, slope]
COLLECTING += [until_large, positive_rows, compacted]


def scan_outputs(graph):
    """How many each loop has."""
    for node in graph.node:
        if node.op_type == "Loop":
            yield len(node.output) - len(node.input) + 2
        for attribute in node.attribute:
            yield from scan_outputs(attribute.g)


@pytest.mark.parametrize("shape", [(40, 3), ("n", 3)], ids=str)
@pytest.mark.parametrize("program", [*COLLECTING, far_back, all_earlier, rereads])
def test_loops(program, shape):
    spec = tracer.Spec(shape, float)
    compiled = tracer.function(program, strict=True, options={"kernels": False}, input_signature=[spec])
    for size in (9, 0, 1, 2, 3, 40)[-1 if shape[0] == 40 else 0 :]:
        x = np.random.default_rng(size).standard_normal((size, 3))
        assert_same(compiled(x), program(x), rtol=1e-14 * (program in (slope, history)))
    onnx.checker.check_model(model := compiled.get_concrete_function(spec).to_onnx(), full_check=True)
    counts = list(scan_outputs(model.graph))
    assert all(counts[: 1 if program is slope else None]) if program in COLLECTING else not any(counts)
    assert counts


def test_another_runtime_agrees():
    x = np.random.default_rng(0).standard_normal((20, 3))
    model = tracer.function(waves, strict=True).get_concrete_function(x).to_onnx()
    assert_same(ReferenceEvaluator(model).run(None, {"x": x}), [waves(x)])


def test_a_row_out_of_range_fails_its_check():
    def fill(out, count):
        for i in range(1, count):
            out[i] = out[i - 1] + 1
        return out

    compiled = tracer.function(fill, strict=True, options={"kernels": False})
    for count in 20, 30, 0:
        assert_same(compiled(np.zeros((30, 2)), count), fill(np.zeros((30, 2)), count))
    with pytest.raises(IndexError):
        compiled(out := np.zeros((30, 2)), 31)
    assert out[-1, 0] == 29
