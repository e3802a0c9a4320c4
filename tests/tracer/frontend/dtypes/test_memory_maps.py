import itertools
import os

import ml_dtypes
import numpy as np
import pytest
from platforms import EMULATOR

import tracer

slow = pytest.mark.slow


@pytest.fixture
def load(tmp_path):
    files = (tmp_path / f"{n}.npy" for n in itertools.count())

    def mapped(array, mode="r+"):
        np.save(file := next(files), array)
        return np.load(file, mmap_mode=mode)

    return mapped


def grid(load, dtype="f8", rows=4, mode="r+"):
    x = (np.arange(rows * 4) * 7 % 11).reshape(rows, 4).astype(dtype)
    return lambda: {"m": load(x, mode), "x": x.copy(), "i": np.array([2, 0]), "k": rows // 2}


def test_results_have_the_classes_that_numpy_gives(lines, load):
    text = """
        m  |  m[1:]  |  m[k]  |  m[k, 1]  |  m[i]  |  m.T  |  m[:0]  |  m * 2  |  x - m  |  x == m  |  m.sum(0)
        m @ x.T  |  m[:1].squeeze()  |  x[m > 3]
        m.copy()  |  m.astype("f4")[1:]  |  np.asarray(m)  |  m[i[0] : i[1]]  |  m.reshape(-1)  |  m.T.flatten()
        type(m) is np.memmap, isinstance(m[1], np.memmap), isinstance(m + 1, np.memmap), len(m), m.dtype, m.size
    """
    lines.agree(text, grid(load, mode="r"), grid(load, "i4", 6))


@slow
@pytest.mark.parametrize("dtype", ["f8", "i4"])
@pytest.mark.parametrize("m", ["m", "m.copy()", "m[:, ::-1]"])
def test_the_tables_of_classes(lines, load, m, dtype):
    unary = """ravel transpose matrix_transpose diagonal sort argmax argmin asanyarray zeros_like ones_like
        asarray array ascontiguousarray asfortranarray copy nonzero flatnonzero argwhere diff ptp nansum nanmin nanmax
        isfinite unique cumsum atleast_2d"""
    with_axis = "sum min max any all cumsum cumprod mean ptp average median nansum nanmin nanmax argmax argmin"
    text = [f"np.{name}(M)" for name in unary.split()] + [f"np.{name}(M, axis=0)" for name in with_axis.split()]
    text += ["M.flatten(), M.take(i), M.repeat(2), np.roll(M, 1), M.argsort(stable=True), M.view(), M.clip(1, 5)"]
    text += ["np.where(M > 3, M, M), np.concatenate([M, M]), np.pad(M, 1), np.append(M, M), np.dot(x, M), M.dot(x)"]
    text += ["np.einsum('ij,jk', M, M), np.outer(M, M), np.tensordot(M, M, 1), np.add.reduce(M), np.expand_dims(M, 0)"]
    text += ["np.count_nonzero(M, 0), np.percentile(M, 50, 0), np.isin(M, i), np.clip(M, 1, 5), np.moveaxis(M, 0, 1)"]
    text += ["np.flip(M), np.split(M, 2), np.atleast_3d(M), np.rot90(M)"] * ("copy" not in m)
    lines.agree("\n".join(text).replace("M", m), grid(load, dtype))


def test_writes_reach_the_file(lines, load):
    body = """
        m[0] = x[1]
        m[1:] *= 2
        for row in m:
            row[1] += row[0]
        x += m
        return np.add(m, 1, out=m)
    """
    lines.run(body, grid(load), grid(load, "i4", 40))
    m = load(np.zeros(5))
    tracer.function(lambda m: m.fill(3), strict=True)(m)
    assert np.load(m.filename).tolist() == [3] * 5


def test_a_read_only_map_raises(lines, load):
    lines.each("m[0] = 1; m  |  m += 1; m", grid(load, mode="r"), raises=ValueError)
    f = tracer.function(lambda m: m.fill(3), strict=True)
    f(load(np.zeros(5)))
    with pytest.raises(ValueError, match="read-only"):
        f(load(np.zeros(5), "r"))


def test_maps_of_other_dtypes(lines, load, tmp_path):
    a = np.array([(n, n * 60) for n in range(5)], [("x", "f4"), ("t", "M8[s]")])
    lines.each("m['x'] += 1; m['x'], m[1:], m[2], m[m['x'] > 2], np.diff(m['t']), m['t'][1:]", lambda: {"m": load(a)})
    weights = np.memmap(tmp_path / "weights", ml_dtypes.bfloat16, "w+", shape=(3, 4))
    weights[...] = 1.5
    lines.agree("w[1]  |  w.T.astype('f4') * 2", lambda: {"w": weights})


@pytest.mark.skipif(EMULATOR == "wine", reason="Wine gives no inode for a file that is mapped")
@pytest.mark.parametrize("plain", [np.asanyarray, np.asarray])
def test_two_maps_of_one_file_are_not_taken_to_be_apart(load, tmp_path, plain):
    def f(a, b):
        a += 1
        return b.sum()

    compiled, a = tracer.function(f, strict=True), load(np.zeros(4))
    assert compiled(plain(a), plain(load(np.zeros(4)))) == 0
    os.link(a.filename, tmp_path / "link.npy")
    for name in a.filename, tmp_path / "link.npy":
        with pytest.raises(tracer.TraceError, match="overlap"):
            compiled(plain(a), plain(np.load(name, mmap_mode="r")))


def test_a_result_of_unknown_class_can_only_be_computed_with(lines, load):
    lines.agree("np.nan_to_num(m)[1:] + 1  |  isinstance(np.nan_to_num(m), np.ndarray)", grid(load))
    text = "np.nan_to_num(m)  |  type(np.nan_to_num(m))  |  isinstance(np.diag(m), np.memmap)  |  m.flush()  |  m.mode"
    lines.refused(text, grid(load))
