"""Device arrays and DLPack: on the host, on WebGPU, on a mock of CUDA, and on CUDA with each library at hand."""

import ctypes
import gc
import pickle
import types
import warnings
import weakref

import numpy as np
import onnxruntime
import pytest
from comparing import assert_same
from foreign.emulated_gpu import as_library

import tracer
from tracer.backends import cuda_driver, devices
from tracer.backends.devices import Device, on_device
from tracer.backends.providers import CUDA, WEBGPU, Provider, resolve
from tracer.ir.graph import DTYPES

X = np.arange(12, dtype="float32").reshape(3, 4)
KEEP = {"keep_on_device": True}
FIRST, SECOND, V1 = Device("cuda", 0), Device("cuda", 1), (1, 0)
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-2],
    "misaligned": lambda x: x.reshape(-1)[1:],
    "broadcast": lambda x: np.lib.stride_tricks.as_strided(x, (2, 4), (0, x.itemsize)),
    "0-d": lambda x: x[1, 1, ...],
    "empty": lambda x: x[:0],
}

# The offsets of fields in dlpack.h, stated here apart from the structures under test.
DATA, DEVICE_TYPE, DEVICE_ID, CODE, BYTE_OFFSET, FLAGS, VERSIONED_TENSOR = 0, 8, 12, 20, 40, 24, 32
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def field(capsule, offset, kind=ctypes.c_int32):
    if "versioned" in repr(capsule):
        return kind.from_address(pointer_in(capsule, b"dltensor_versioned") + VERSIONED_TENSOR + offset)
    return kind.from_address(pointer_in(capsule, b"dltensor") + offset)


def offering(capsule):
    return types.SimpleNamespace(__dlpack__=lambda **_: capsule)


def written_alias(array):
    """A writable alias of a host array's export, as a consumer has that ignores the read-only flag."""
    capsule = array.__dlpack__(max_version=V1)
    field(capsule, FLAGS - VERSIONED_TENSOR, ctypes.c_uint64).value = 0
    return np.from_dlpack(offering(capsule))


# On the host


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", ["dense", "0-d", "empty"])
def test_numpy_shares_a_host_array_read_only(dtype, layout):
    want = LAYOUTS[layout](X.astype(dtype))
    x = tracer.device_put(want)
    got = np.from_dlpack(x, copy=False)
    assert_same(got, want)
    assert x.__dlpack_device__() == (1, 0) and not got.flags.writeable
    assert got.ctypes.data == np.asarray(x).ctypes.data != want.ctypes.data


def test_a_host_array_is_copied_on_request_and_for_a_consumer_that_cannot_be_told_not_to_write():
    x = tracer.device_put(X)
    np.from_dlpack(x, copy=True)[:] = 0
    assert_same(old := np.from_dlpack(offering(x.__dlpack__())), X)
    assert not np.shares_memory(old, np.asarray(x))
    assert_same(np.asarray(x), X)
    with pytest.raises(BufferError, match="needs a copy"):
        x.__dlpack__(copy=False)
    with pytest.raises(BufferError, match=r"device \(10, 0\)"):
        x.__dlpack__(dl_device=(10, 0))


@pytest.mark.parametrize("providers", ["cpu", "standard", "gpu"])
def test_a_write_to_an_exported_result_reaches_no_other_array(providers, request):
    table, x = tracer.constant(X), tracer.device_put(X)
    settings = {"providers": request.getfixturevalue("gpu")} if providers == "gpu" else {}

    @tracer.function(strict=True, options=KEEP | {"kernels": providers != "standard"}, **settings)
    def results(x):
        y = x + 0
        return y, y.copy(), x.copy(), x.reshape(3, 4), table.copy(), table[:], np.arange(12, dtype="f4").reshape(3, 4)

    for n, y in enumerate(ys := results(x)):
        if y.device == "cpu":
            written_alias(y)[:] = -1
        for other in x, table, *ys[n + 1 :], *results(x):
            assert_same(np.asarray(other), X)


def test_a_host_array_that_is_shared_is_uploaded_in_each_call(gpu):
    x, double = tracer.device_put(X), tracer.function(lambda x: x * 2, providers=gpu, strict=True)
    alias = written_alias(x)
    for _ in range(2):
        alias += 1
        assert_same(double(x), alias * 2)
    assert x.device == "cpu"
    del alias
    assert_same(double(x), (X + 2) * 2)
    assert x.device != "cpu"


def test_a_webgpu_array_is_exported_as_a_copy_on_the_host(gpu):
    if gpu != WEBGPU:
        pytest.skip("the GPU provider is not WebGPU")
    y = tracer.function(lambda x: x * 2, providers=gpu, options=KEEP)(X)
    assert (y.device, y.__dlpack_device__()) == ("webgpu:0", (1, 0))
    np.from_dlpack(y)[:] = 0
    assert_same(np.from_dlpack(y), X * 2)
    with pytest.raises(BufferError, match="webgpu:0 needs a copy"):
        np.from_dlpack(y, copy=False)


# On a mock of CUDA, whose memory is the host's under another label


class Driver:
    """NVIDIA's driver. The work in `queued` is done when its device is waited for."""

    def __init__(self):
        self.queued, self.stack, self.downloads = {0: [], 1: []}, [], 0

    def cuInit(self, flags):
        return flags

    def cuDeviceGet(self, device, number):
        ctypes.c_int.from_address(device).value = number
        return 0 if number in self.queued else 101

    def cuDevicePrimaryCtxRetain(self, context, device):
        ctypes.c_size_t.from_address(context).value = 100 + device

    def cuCtxPushCurrent_v2(self, context):
        self.stack.append(context - 100)

    def cuCtxPopCurrent_v2(self, _):
        self.stack.pop()

    def cuGetErrorString(self, error, text):
        return 1

    def cuCtxSynchronize(self):
        while work := self.queued[self.stack[-1]]:
            work.pop(0)()

    def cuMemcpyDtoH_v2(self, target, source, size):
        self.downloads += 1
        ctypes.memmove(target, source, size)


class Producer:
    """Another library's CUDA array. `code` replaces its DLPack type, and `offset` moves bytes out of its address."""

    def __init__(self, array, number=0, code=None, offset=0):
        self.array, self.number, self.code, self.offset = array, number, code, offset

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, *, stream=-1):
        self.stream, capsule = stream, self.array.__dlpack__(max_version=None, copy=False)
        field(capsule, DEVICE_TYPE).value, field(capsule, DEVICE_ID).value = self.__dlpack_device__()
        field(capsule, DATA, ctypes.c_uint64).value -= self.offset
        field(capsule, BYTE_OFFSET, ctypes.c_uint64).value = self.offset
        if self.code:
            field(capsule, CODE, ctypes.c_uint8).value = self.code
        return capsule


def consumed(capsule, number=0):
    """What a CUDA library makes of a capsule."""
    assert (field(capsule, DEVICE_TYPE).value, field(capsule, DEVICE_ID).value) == (2, number)
    field(capsule, DEVICE_TYPE).value = 1
    return np.from_dlpack(offering(capsule))


def contents(value, number=0):
    return consumed(value.__dlpack__(), number)


@pytest.fixture
def driver(monkeypatch):
    def upload(array, kind, number):
        value = onnxruntime.OrtValue.from_dlpack(Producer(own := array.copy(), number))
        value.numpy = own.copy
        return value

    real, mock = onnxruntime.OrtValue.ortvalue_from_numpy, Driver()
    monkeypatch.setattr(
        onnxruntime.OrtValue, "ortvalue_from_numpy", lambda x, *at: (upload if at[0] == "cuda" else real)(x, *at)
    )
    library = as_library(lambda name: lambda *arguments: getattr(mock, name)(*arguments) or 0)
    monkeypatch.setattr(cuda_driver, "driver", lambda number: cuda_driver.Driver(library, number))
    monkeypatch.setattr(devices, "resolve", lambda _: None)
    yield mock
    gc.collect()
    assert not mock.stack


def uploaded(array, *places):
    x = tracer.device_put(array)
    for device in places:
        on_device(x, device)
    return x


@pytest.mark.parametrize("dtype", [name for name in DTYPES if "complex" not in name])
def test_cuda_memory_comes_in_and_goes_out_with_no_copy(driver, dtype):
    source = X.astype(dtype)
    x = tracer.device_put({"x": (producer := Producer(source, 1, offset=64))})["x"]
    assert (x.shape, x.dtype, x.device, x.__dlpack_device__()) == ((3, 4), dtype, "cuda:1", (2, 1))
    assert producer.stream is None
    for alias in contents(on_device(x, SECOND), 1), consumed(x.__dlpack__(stream=1), 1):
        assert_same(alias, source)
        assert alias.ctypes.data == source.ctypes.data
    assert not driver.downloads


@pytest.mark.parametrize("dtype", ["float32", "complex128", "bool"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_any_layout_shows_the_producers_later_writes(driver, layout, dtype):
    source = X.astype(dtype)
    x = tracer.device_put(Producer(LAYOUTS[layout](source)))
    for step in range(2):
        driver.queued[0].append(lambda: np.copyto(source, (X + step) % 3, "unsafe"))
        want = LAYOUTS[layout](((X + step) % 3).astype(dtype))
        assert_same(np.asarray(x), want)
        assert np.asarray(x).flags.c_contiguous
        assert_same(consumed(x.__dlpack__(max_version=V1)), want)
        if dtype != "complex128" and want.size:
            assert_same(contents(value := on_device(x, FIRST)), want)
            assert not value.data_ptr() % 16


@pytest.mark.parametrize("providers", ["cpu", "standard", "gpu"])
def test_no_call_reads_what_was_there_before_a_write(driver, providers, request):
    if providers == "gpu" and request.getfixturevalue("gpu") != WEBGPU:
        pytest.skip("real CUDA cannot read the mock's memory")
    source = X.copy()
    x = tracer.device_put(Producer(source))
    settings = {"providers": "webgpu"} if providers == "gpu" else {"options": {"kernels": providers == "cpu"}}
    function = tracer.function(lambda a: a * x + (1 if x[0, 0] > 1 else 0), strict=True, **settings)
    for step in range(1, 5):
        driver.queued[0].append(lambda: np.add(source, 1, source))
        assert_same(function(x), (X + step) ** 2 + (step > 1))
    assert function.trace_count == 1


def test_device_put_inside_a_function_reads_the_producer_in_each_call(driver):
    producer = Producer(X.copy())
    function = tracer.function(lambda x: tracer.device_put(producer) * x)
    with warnings.catch_warnings(action="ignore", category=tracer.FallbackWarning):
        for _ in range(3):
            producer.array += 1
            assert_same(function(X), producer.array * X)


def test_onnxruntime_gets_shared_memory_only_after_its_device_has_finished(driver):
    x = tracer.device_put(Producer(source := X.copy(), 1))
    for step in 1, 2:
        driver.queued[1].append(lambda: source.fill(step))
        assert_same(contents(on_device(x, SECOND), 1), np.full_like(X, step))
        driver.queued[1].append(lambda: source.fill(-step))
        assert_same(contents(on_device(x, FIRST)), np.full_like(X, -step))
    assert x.device == "cuda:1"


def test_device_put_copies_shared_memory_only_to_another_device(driver, monkeypatch):
    monkeypatch.setattr("tracer.api.device_put.resolve", lambda pair: [Provider(CUDA, tuple(pair[1].items()))])
    producer = Producer(X.copy())
    same, other, host = (
        tracer.device_put(producer, x) for x in [("cuda", {"device_id": 0}), ("cuda", {"device_id": 1}), "cpu"]
    )
    producer.array += 1
    assert [x.device for x in (same, other, host)] == ["cuda:0", "cuda:1", "cpu"]
    assert_same([np.asarray(x) for x in (same, other, host)], [X + 1, X, X])


def test_a_signature_takes_a_cuda_array_and_a_function_without_one_gets_the_object(driver):
    producer = Producer(X.copy())
    same = tracer.function(lambda x: x, strict=True, input_signature=[tracer.Spec([None, 4])])(producer)
    assert (same.device, contents(on_device(same, FIRST)).ctypes.data) == ("cuda:0", producer.array.ctypes.data)
    wider = tracer.function(lambda x: x + 1, strict=True, input_signature=[tracer.Spec([None, 4], "float64")])
    assert_same(wider(producer), X.astype("float64") + 1)
    assert_same(tracer.function(lambda x: x.array + 1)(producer), X + 1)


def test_what_cannot_be_shared_is_refused(driver):
    with pytest.raises(TypeError, match="not a Producer of bfloat16"):
        tracer.device_put(Producer(X.astype("float16"), code=4))
    negated = Producer(X)
    negated.is_neg = lambda: True
    with pytest.raises(BufferError, match="resolve_neg"):
        tracer.device_put(negated)
    with pytest.raises(tracer.ProviderError, match="cuDeviceGet, with error 101"):
        np.asarray(tracer.device_put(Producer(X, 7)))


def test_an_array_that_is_spread_over_devices_is_copied_through_numpy():
    class Sharded:
        def __dlpack_device__(self):
            raise BufferError

        def __array__(self, dtype=None, copy=None):
            return X

    assert_same(np.asarray(tracer.device_put(Sharded())), X)


@pytest.mark.parametrize("max_version", [None, (0, 8), V1, (2, 3)])
def test_an_export_is_of_a_version_that_the_consumer_reads(driver, max_version):
    x = uploaded(X, SECOND)
    capsule = x.__dlpack__(stream=1, max_version=max_version, dl_device=(2, 1), copy=False)
    assert ("versioned" in repr(capsule)) == (max_version in (V1, (2, 3)))
    assert_same(alias := consumed(capsule, 1), X)
    assert alias.ctypes.data == on_device(x, SECOND).data_ptr()


def test_an_exported_array_keeps_no_other_copy_until_the_consumer_has_let_go(driver):
    x = uploaded(X, FIRST, SECOND)
    alias, second_alias = (consumed(x.__dlpack__(max_version=V1)) for _ in range(2))
    del second_alias
    for step in 1, 2:
        alias += 1
        reads = np.asarray(x), contents(on_device(x, SECOND), 1), np.asarray(pickle.loads(pickle.dumps(x)))
        assert_same(list(reads), [X + step] * 3)
    address = alias.ctypes.data
    driver.queued[0].append(lambda: ctypes.memset(address, 0, X.nbytes))
    del alias
    assert_same(np.asarray(x), X * 0)
    assert np.shares_memory(np.asarray(x), np.asarray(x)) and on_device(x, SECOND) is on_device(x, SECOND)


def test_an_export_waits_for_the_device_unless_the_consumer_declines(driver):
    x = tracer.device_put(Producer(source := X.copy()))
    driver.queued[0].append(lambda: source.fill(0))
    assert_same(alias := consumed(x.__dlpack__(stream=-1)), X)
    assert_same([consumed(x.__dlpack__(stream=0x7F00)), alias], [X * 0] * 2)


@pytest.mark.parametrize("want", [X, X > 4, X * 1j, X[1, 1, ...]], ids=["float", "bool", "complex", "0-d"])
def test_copies_are_exported_to_the_host_and_to_any_cuda_device(driver, want):
    x = tracer.device_put(Producer(want.copy()))
    for number, keywords in (0, {"copy": True}), (1, {"dl_device": (2, 1)}):
        capsule = x.__dlpack__(max_version=V1, **keywords)
        assert field(capsule, FLAGS - VERSIONED_TENSOR, ctypes.c_uint64).value == 2
        assert_same(copy := consumed(capsule, number), want)
        copy[...] = 0
    np.from_dlpack(x, device="cpu")[...] = 0
    assert_same(np.from_dlpack(x, device="cpu"), want)
    for device in (1, 0), (2, 1):
        with pytest.raises(BufferError, match="cuda:0 needs a copy"):
            x.__dlpack__(dl_device=device, copy=False)


def test_an_export_to_a_cuda_device_that_is_not_there_is_refused():
    with pytest.raises(BufferError, match="not available"):
        tracer.device_put(X).__dlpack__(dl_device=(2, 999))


@pytest.mark.parametrize("is_consumed", [True, False])
def test_memory_lasts_until_its_last_user_and_that_users_kernels_are_done(driver, is_consumed):
    source = X.copy()
    alive, x, seen = weakref.ref(source), tracer.device_put(Producer(source)), []
    del source
    value, export = on_device(x, FIRST), x.__dlpack__()
    export = consumed(export) if is_consumed else export
    del x
    assert_same(contents(value), X)
    del value
    driver.queued[0].append(lambda: seen.append(alive().copy()))
    del export
    assert_same(seen, [X])
    assert alive() is None


# With the libraries themselves


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "float64", "complex64"])
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_libraries_take_host_arrays_and_theirs_are_copied(name, dtype):
    module, want = pytest.importorskip(name), X.astype(dtype)
    if name == "jax":
        with module.enable_x64():
            theirs = module.dlpack.from_dlpack(tracer.device_put(want))
    else:
        theirs = module.from_dlpack(tracer.device_put(want))
    assert_same(np.asarray(theirs), want)
    assert_same(back := np.asarray(tracer.device_put(theirs)), want)
    assert not np.shares_memory(back, np.asarray(theirs))


@pytest.fixture
def cuda():
    try:
        resolve("cuda")
    except tracer.ProviderError:
        pytest.skip("CUDA does not load")


@pytest.fixture(params=["cupy", "torch", "jax"])
def library(request, cuda, monkeypatch):
    """A library on the first CUDA device: `put` and `get` copy to and from it, and `take` is its `from_dlpack`."""
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(request.param)
    made = types.SimpleNamespace(name=request.param, module=module)
    if request.param == "cupy":
        made.put, made.get, made.take = module.array, module.asnumpy, module.from_dlpack
        made.address, made.side_stream = lambda x: x.data.ptr, lambda: module.cuda.Stream(non_blocking=True)
        yield made
    elif request.param == "torch":
        if not module.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        made.put, made.get = lambda x: module.tensor(x, device="cuda"), lambda x: x.cpu().numpy()
        made.take, made.address = module.from_dlpack, module.Tensor.data_ptr
        made.side_stream = lambda: module.cuda.stream(module.cuda.Stream())
        yield made
    else:
        if module.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA")
        made.put, made.get, made.take = module.device_put, np.asarray, module.dlpack.from_dlpack
        made.address = lambda x: x.unsafe_buffer_pointer()
        with module.enable_x64():
            yield made


def on_cuda(function):
    return tracer.function(function, providers="cuda", strict=True, options=KEEP)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "float64"])
def test_on_cuda_arrays_go_in_and_out_with_no_copy(library, dtype):
    want = (X % 3).astype(dtype)
    x = tracer.device_put(theirs := library.put(want))
    assert on_device(x, FIRST).data_ptr() == library.address(theirs)
    del theirs
    y = on_cuda(lambda x: np.concatenate([x, x]))(x)
    address, result = on_device(y, FIRST).data_ptr(), library.take(y)
    assert_same(np.from_dlpack(y, device="cpu"), np.concatenate([want, want]))
    del x, y
    gc.collect()
    assert library.address(result) == address
    assert_same(library.get(result), np.concatenate([want, want]))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("layout", ["dense", "transposed", "misaligned", "0-d", "empty"])
def test_on_cuda_any_layout_gives_numpys_answer(library, layout, dtype):
    cut = (lambda x: x[1, 1]) if layout == "0-d" else LAYOUTS[layout]
    x, want = tracer.device_put(cut(library.put(X.astype(dtype)))), LAYOUTS[layout](X.astype(dtype))
    assert_same(np.asarray(on_cuda(lambda x: x + x)(x)), np.asarray(want + want))
    assert_same(library.get(library.take(x)), want)


def test_on_cuda_a_call_waits_for_the_producers_queue(library):
    theirs, double = library.put(np.zeros(1 << 25, "float32")), on_cuda(lambda x: x * 2)
    for turn in range(1, 4):
        for _ in range(200):
            theirs = theirs + 1
        assert (np.asarray(double(tracer.device_put(theirs))) == 400 * turn).all()


def test_on_cuda_later_writes_on_another_stream_are_seen_both_ways(library):
    if library.name == "jax":
        pytest.skip("JAX does not write in place")
    zeros, double = np.zeros(1 << 25, "float32"), on_cuda(lambda x: x * 2)
    theirs, ours = library.put(zeros), double(zeros)
    for x, alias in (tracer.device_put(theirs), theirs), (ours, library.take(ours)):
        assert not np.asarray(double(x)).any() and not np.asarray(x).any()
        with library.side_stream():
            for _ in range(200):
                alias += 1
            assert (np.asarray(double(x)) == 400).all() and (np.asarray(x) == 200).all()


def test_on_cuda_a_result_is_not_reused_under_the_consumers_kernels(library):
    x = tracer.device_put(np.ones(1 << 25, "float32"), "cuda")
    scale = on_cuda(lambda x, factor: x * factor)
    total = taken = library.take(scale(x, 1.0))
    for _ in range(199):
        total = total + taken
    del taken
    assert (np.asarray(scale(x, 5.0)) == 5).all() and (library.get(total) == 200).all()


def test_on_cuda_results_share_memory_with_neither_inputs_nor_each_other(library):
    x = tracer.device_put(library.put(X))
    results = on_cuda(lambda x: (x.copy(), x.reshape(-1), (y := x * 2), y.copy()))(x)
    taken = [library.take(tracer.device_put(y, "cuda")) for y in (x, *results)]
    assert len(set(map(library.address, taken))) == len(taken)


def test_on_cuda_tensors_that_dlpack_cannot_describe_are_refused(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    x = torch.ones(3, device="cuda")
    for wrong in x.clone().requires_grad_(), (x * 1j).conj(), (x * 1j).conj().imag:
        with pytest.raises(BufferError):
            tracer.device_put(wrong)
    with pytest.raises(TypeError, match="bfloat16"):
        tracer.device_put(x.bfloat16())
