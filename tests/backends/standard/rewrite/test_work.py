"""Files leave out the work that nobody reads, and the checks that cannot fail."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx_files import File, normal, with_specials

FREE = {"x": {0: "n"}}


def largest_value(file, *args):
    graph = file.model.graph
    known = {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=x) for node in graph.node for x in node.output if x not in known)
    return max(x.size for x in onnxruntime.InferenceSession(file.model.SerializeToString()).run(None, file.feeds(args)))


@pytest.mark.parametrize(
    "frames",
    [
        lambda x: sliding_window_view(x, 400)[::160],
        lambda x: sliding_window_view(x, 400)[7::163, ::-1],
        lambda x: sliding_window_view(x * 2, 400)[::-160],
        lambda x: sliding_window_view(x, 400)[3:][::80][::2],
        lambda x: x[np.arange((len(x) - 400) // 160)[:, None] * 160 + np.arange(400) + 5],
    ],
)
def test_only_the_frames_that_are_kept_are_built(frames):
    file = File(frames, x := normal(16000), dynamic=FREE)
    for size in (400, 559, 560, 561, 3001):
        file.agrees(normal(size))
    assert largest_value(file, x) <= 98 * 400


def test_patches_of_an_image():
    file = File(lambda x: sliding_window_view(x, (4, 8))[::4, ::8] * 2, x := normal(40, 64), dynamic={"x": [0, 1]})
    file.agrees(normal(13, 31))
    assert largest_value(file, x) <= 4 * x.size


ENDS = [
    lambda x: np.argsort(-x, axis=-1, kind="stable")[:, :5],
    lambda x: np.argsort(x, kind="stable")[:, ::-1][:, :5],
    lambda x: np.argsort(x, kind="stable")[:, -5:],
    lambda x: np.sort(x)[:, 4::-2],
    lambda x: np.sort(x)[:, -5],
    lambda x: np.sort(np.partition(x, 5)[:, :5])[:, :4],
]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.uint64])
@pytest.mark.parametrize("function", ENDS)
def test_a_sliced_sort_is_a_top_k(function, dtype):
    x = (abs(normal(3, 200)) * 9).round().astype(dtype)
    file = File(function, x)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in file.model.graph.initializer}
    assert {constants[node.input[1]].item() for node in file.model.graph.node if node.op_type == "TopK"} == {5}
    for given in (x, *(with_specials(x) if dtype == np.float32 else ())):
        file.agrees(given)


@pytest.mark.parametrize("function", [lambda x: np.argsort(x, kind="stable")[::-1][:5], lambda x: np.sort(x)[:5]])
def test_a_top_k_of_fewer_than_k(function):
    file = File(function, normal(50), dynamic=FREE)
    for size in (0, 1, 4, 5, 6, 70):
        file.agrees(normal(size).round())


@pytest.mark.parametrize("length", [1, 2, 7, 30, 97, 400, 512, 1000, 2048])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 2e-15)])
def test_transforms_of_fixed_lengths_are_products(length, dtype, tolerance):
    def transforms(x):
        z = x + 1j * x[:, ::-1]
        return (
            np.fft.rfft(x),
            np.fft.fft(z, norm="ortho"),
            np.fft.ifft(z.T, axis=0),
            np.fft.irfft(z[:, : length // 2 + 1], length),
            abs(np.fft.fft(x)) ** 2,
        )

    file = File(transforms, normal(3, length, dtype=dtype), dynamic=FREE)
    assert "DFT" not in file.operators
    for count in (0, 1, 5):
        file.agrees(normal(count, length, dtype=dtype), tolerance=tolerance)


NEXT = np.array([1, 2, 3, 3])


def walk(x):
    node = np.zeros(len(x), np.int64)
    while (node != 3).any():
        node = np.where(x[:, 0] > -9, NEXT[node], 3)
    return node


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[np.argsort(x[:, 0])],
        lambda x: x[np.arange(len(x)), x.argmax(1)],
        lambda x: np.take_along_axis(x, np.argsort(x)[:, :2], 1),
        lambda x: x[:, np.clip((x[:, 0] * 9).astype(int), 0, 3)],
        lambda x: x[:, (x[:, 0] * 9).astype(int) % 4],
        walk,
    ],
)
def test_indices_that_are_in_range_get_no_check(function):
    file = File(function, normal(6, 4), dynamic=FREE)
    assert not file.checks
    file.agrees(normal(11, 4))


def runaway(x, i):
    node = np.zeros(2, np.int64)
    for _ in range(i[0]):
        node = node + 1
    return x[node]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[np.minimum(i, 6)],
        lambda x, i: x[i % 7],
        lambda x, i: x[(i.astype(np.uint8) % 4 - np.uint8(3)) % 249],
        lambda x, i: x[np.arange(len(x)) + (i[0] > 5)],
        lambda x, i: x[np.argsort(x[:, 0]) + (i[0] > 5)],
        runaway,
    ],
)
def test_indices_that_may_not_be_in_range_keep_their_check(function):
    file = File(function, x := normal(6, 4), np.array([3, 3]), dynamic=FREE)
    file.agrees(x, np.array([3, 3]))
    with pytest.raises(IndexError):
        function(x, bad := np.array([6, 1]))
    assert file.checks
    with pytest.raises(Exception, match=r"IndexError|out of"):
        file(x, bad)


def test_nothing_looks_for_a_nan_among_pixels():
    image = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    file = File(lambda x: ((y := x.astype(np.float32) / 255 - 0.5).max(0), y.argmin(1)), image)
    assert "IsNaN" not in file.operators
    file.agrees(image)


def test_a_maximum_and_its_position_share_one_search():
    file = File(lambda x: (x.max(1), x.argmax(1)), x := normal(9, 7), dynamic=FREE)
    assert file.operators["IsNaN"] == 1
    for given in (x, x[:0], *with_specials(x)):
        file.agrees(given)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x * w[:, :, None]).sum(1),
        lambda x, w: (w[:, None, :, None] * x[:, :, None, :]).sum(0),
        lambda x, w: (x * x[0, 0]).sum(-1),
        lambda x, w: (x * w[:, :, None]).sum((0, 1)),
    ],
)
def test_weighted_sums_are_products(function):
    x, w = normal(8, 30, 40), normal(8, 30)
    file = File(function, x, w, dynamic={"x": {0: "n"}, "w": {0: "n"}})
    assert "MatMul" in file.operators
    for given in (x, *with_specials(x)):
        file.agrees(given, w, tolerance=2e-6)


def cache(keys, new, start):
    end, seen = start + new.shape[1], []
    keys = keys.copy()
    for layer in range(len(keys)):
        keys[layer, :, start:end] = new + layer
        seen.append(keys[layer, :, :end].sum(1))
    return keys, np.stack(seen)


def test_a_cache_is_copied_once_for_all_layers():
    keys = normal(4, 2, 512, 32)
    file = File(cache, keys, normal(2, 3, 32), 5, dynamic={"new": {1: "count"}})
    assert file.operators["ScatterElements"] == 1
    for count, start in [(3, 5), (1, 0), (0, 9), (2, 510), (2, -7), (0, 600)]:
        file.agrees(keys, normal(2, count, 32), start, tolerance=1e-6)
    with pytest.raises(Exception, match=r"size|shape|bounds"):
        file(keys, normal(2, 3, 32), 510)


def test_one_element_of_a_stencil_does_not_multiply_its_nodes():
    def diffuse(x):
        for _ in (0,) * 12:
            x = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) * np.float32(0.25)
        return x[3, 3]

    file = File(diffuse, x := normal(64, 64))
    assert file.operators.total() < 12 * 12
    file.agrees(x)


def test_a_table_that_is_widened_is_still_computed_once():
    betas = np.linspace(1e-4, 0.02, 2000, dtype=np.float32)
    assert "Loop" not in File(lambda t: np.cumprod(1 - betas.astype(float))[t], np.arange(3)).operators


def test_many_slices_share_one_sort():
    file = File(lambda x: sum(np.sort(x)[len(x) * n // 10] for n in (2, 4, 6, 8)), normal(50), dynamic=FREE)
    assert file.operators["TopK"] == 1
