"""Device arrays on the CPU provider, and what `providers=` accepts. None of this needs a GPU."""

import copy
import dataclasses
import pickle

import numpy as np
import onnx
import pytest
from comparing import assert_same

import tracer
from tracer.api.device_put import device_put
from tracer.backends import providers
from tracer.backends.devices import DeviceArray
from tracer.backends.providers import CUDA, Provider, listed, resolve

X = np.arange(6, dtype="float32").reshape(2, 3)
KEEP = {"keep_on_device": True}


def test_a_device_array_is_a_frozen_copy_that_numpy_can_read():
    source = X.T.astype(">f4")
    x = device_put(source)
    source[:] = 0
    assert (x.shape, x.dtype, x.ndim, x.size, len(x), x.device) == ((3, 2), np.float32, 2, 6, 3, "cpu")
    for use in np.asarray, np.exp, np.sum, lambda a: 1 - a @ a.T, lambda a: a[1:].max(axis=0), list, str:
        assert_same(use(x), use(X.T))
    assert_same(np.asarray(pickle.loads(pickle.dumps(copy.deepcopy(x)))), X.T)
    writes = lambda: x.__setitem__(0, 1), lambda: x.__iadd__(1), lambda: x.fill(1), lambda: np.add.at(x, 0, 1)
    for write in writes:
        with pytest.raises(ValueError, match="read-only"):
            write()
    np.array(x)[:] = 0
    assert_same(np.asarray(x), X.T)


def test_structures_are_put_leaf_by_leaf():
    put = device_put({"layers": [(X, X[0])], "bias": [1.0, 2.0], "none": None})
    assert [x.shape for x in put["layers"][0]] == [(2, 3), (3,)]
    assert (put["bias"].shape, put["none"]) == ((2,), None)
    for wrong in "text", np.ma.array([1.0], mask=True), object():
        with pytest.raises(TypeError, match="plain arrays of numbers"):
            device_put(wrong)


@pytest.mark.parametrize("kernels", [True, False])
def test_they_are_passed_captured_and_returned_without_retracing(kernels):
    weights = {"w": device_put(X)}

    @tracer.function(strict=True, options=KEEP | {"kernels": kernels})
    def step(x):
        y = x * weights["w"]
        return y, y.T[1:], x, y.sum()

    for scale in 1, 2:
        weights["w"], x = device_put(X * scale), device_put(X + scale)
        y, part, same, total = step(x)
        want = (X + scale) * X * scale
        assert type(y) is type(part) is DeviceArray and same is x
        assert_same([np.asarray(y), np.asarray(part), total], [want, want.T[1:], want.sum()])
    assert step.trace_count == 1


def test_a_write_to_one_raises_as_it_does_without_the_decorator():
    @tracer.function(strict=True)
    def clear(x):
        x[0] = 0

    with pytest.raises(ValueError, match="read-only"):
        clear(device_put(X))


def test_a_view_of_one_is_returned_with_its_values():
    assert_same(tracer.function(lambda x: x.T[1:] + 0j, strict=True)(device_put(X)), X.T[1:] + 0j)
    assert_same(tracer.function(lambda x: x.T[1:], strict=True)(device_put(X)), X.T[1:])


def test_signatures_gradients_and_exports_take_them(tmp_path):
    w = device_put(X)
    loss = tracer.function(lambda x: (device_put(x) * w).sum(), strict=True, input_signature=[tracer.Spec([None, 3])])
    assert loss(w) == (X * X).sum()
    assert_same(tracer.grad(loss)(w), X)
    tracer.function(lambda x: x * w).export(tmp_path / "f.onnx", X)
    graph = onnx.load(tmp_path / "f.onnx").graph
    assert [x.name for x in graph.input] == ["x"]
    assert_same([onnx.numpy_helper.to_array(x) for x in graph.initializer], [X])


def test_providers_come_alone_with_options_or_in_lists():
    second = Provider("cuda", (("device_id", "1"), ("prefer_nhwc", "1")))
    pair = "cuda", {"prefer_nhwc": True, "device_id": 1}
    assert listed(pair) == listed([pair]) == listed(listed(pair)) == (second,)
    assert listed((pair, "cpu")) == (second, Provider("cpu"))
    for wrong in 3, {"cuda": {}}, [("cuda", 1)]:
        with pytest.raises(TypeError, match="a provider is a name"):
            tracer.function(providers=wrong)
    with pytest.raises(ValueError, match="32 bits"):
        tracer.function(providers=("webgpu", {"enableInt64": 1}))


def test_cuda_is_asked_for_tf32_only_under_fast_math(monkeypatch):
    asked = []
    monkeypatch.setattr(providers, "_installed_name", lambda name: name)
    monkeypatch.setattr(providers._Process, "probes", {})
    monkeypatch.setattr(providers, "inference_session", lambda _, __, wanted: asked.extend(wanted))
    resolve(("gpu", {"device_id": 1}))
    resolve("cuda", fast_math=True)
    assert asked == [Provider(CUDA, (("use_tf32", "0"), ("device_id", "1"))), Provider(CUDA, (("use_tf32", "1"),))]


def test_a_missing_provider_is_not_hidden_by_a_fallback():
    with pytest.raises(tracer.ProviderError, match="plugin of onnxruntime that has NoSuch"):
        tracer.function(lambda x: np.ma.array(x), providers="NoSuchExecutionProvider")(X)
    with pytest.raises(tracer.ProviderError, match="NoSuch"):
        device_put(X, "NoSuchExecutionProvider")


def test_only_device_put_makes_a_device_array_and_its_description_cannot_change():
    with pytest.raises(TypeError, match="device_put"):
        DeviceArray(X)
    for name, value in ("shape", (3, 2)), ("dtype", np.dtype("int32")):
        with pytest.raises(AttributeError, match=name):
            setattr(device_put(X), name, value)


def test_a_numbered_device_is_respelled_as_a_provider():
    with pytest.raises(tracer.ProviderError, match=r"\('cuda', \{'device_id': 1\}\)"):
        device_put(X, "cuda:1")


def test_a_field_that_is_not_set_is_left_alone():
    @dataclasses.dataclass
    class Layer:
        w: np.ndarray
        cache: np.ndarray = dataclasses.field(init=False)

    assert list(vars(layer := device_put(Layer(X)))) == ["w"]
    assert isinstance(layer.w, DeviceArray)
