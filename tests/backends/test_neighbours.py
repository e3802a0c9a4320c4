"""Sharing a process: with other users of onnxruntime's library, with threads that have no GIL, and with its exit."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_text import model
from platforms import on_posix
from scripts import run_script

import tracer
from tracer.backends.runtime.library import library
from tracer.backends.runtime.results import SMALLEST_KEPT_BYTES, _Word

# Uses the wheel's library as onnxruntime-genai does, and registers an arena, which an environment allows only once.
NEIGHBOUR = """
    import ctypes
    from tracer.backends.kernels.cpu.abi import Api
    from tracer.backends.runtime.library import Library, find_library, library

    def neighbour():
        other, word = object.__new__(Library), ctypes.c_void_p
        base = ctypes.CDLL(str(find_library())).OrtGetApiBase
        base.restype = ctypes.POINTER(word)
        other._functions = ctypes.CFUNCTYPE(ctypes.POINTER(word), ctypes.c_uint32)(base()[0])(17)
        create_env = ctypes.CFUNCTYPE(word, ctypes.c_int, ctypes.c_char_p, word)(other._functions[3])
        assert not create_env(3, b"neighbour", ctypes.byref(made := word()))
        environment = made.value
        other.call(Api.CreateAndRegisterAllocator, environment, other.create(Api.CreateCpuMemoryInfo, 1, 0), None)
        return environment

    def ours():
        print(tracer.function(lambda x: np.cumsum(x)[::-1], strict=True)(np.ones(3))[0])
"""


@pytest.mark.parametrize("prepare", ["", "vars(os).pop('memfd_create', None)"], ids=["in memory", "in a file"])
@pytest.mark.slow
def test_kernels_run_after_another_user_of_the_library(tmp_path, prepare):
    text = f"""
    {prepare}
    theirs = neighbour()
    ours()
    print(theirs != library().environment)
    """
    assert run_script(tmp_path, NEIGHBOUR + text, ORT_DISABLE_TELEMETRY=1) == ["3.0", "True"]


@pytest.mark.slow
def test_the_library_is_left_to_genai_where_that_is_installed(tmp_path):
    (tmp_path / "onnxruntime_genai.py").touch()
    text = """
    ours()
    print(neighbour() != library().environment)
    ours()
    """
    assert run_script(tmp_path, NEIGHBOUR + text) == ["3.0", "True", "3.0"]


def test_the_arena_serves_after_the_first_function_is_freed(tmp_path):
    text = """
        import gc
        from tracer.backends.runtime.library import library

        arena = library().arena
        for n in range(3):
            print(tracer.function(lambda x: np.cumsum(x)[::-1] + n, strict=True)(np.ones(9000))[0])
            gc.collect()
        print(bool(arena) and library().arena == arena)
    """
    assert run_script(tmp_path, text, MALLOC_PERTURB_=165) == ["9000.0", "9001.0", "9002.0", "True"]


def test_the_kept_blocks_are_left_alone_while_another_thread_has_them():
    results = library().launcher.results
    words, empty, shape = results._words, results.maker(), (SMALLEST_KEPT_BYTES,)
    gc.collect()
    results.forget()
    _, kept, held = (empty(shape, np.uint8) for _ in range(3))
    address = kept.ctypes.data
    del kept
    words[_Word.BUSY] = 1
    try:
        assert empty(shape, np.uint8).ctypes.data != address
        del held
        results.forget()
        assert words[_Word.COUNT] == 1
    finally:
        words[_Word.BUSY] = 0
    assert empty(shape, np.uint8).ctypes.data == address


def test_threads_keep_their_own_large_results():
    """Only a free-threaded Python can fail this."""
    function, gate = tracer.function(lambda x: np.full(SMALLEST_KEPT_BYTES // 8, x), strict=True), threading.Barrier(4)

    def call(n):
        gate.wait()
        return sum(not (function(n)[::4096] == n).all() for _ in range(500))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(call, np.arange(4.0))) == [0] * 4


DAEMONS = """
    STANDARD = {"strict": True, "options": {"kernels": False}}

    def endless(x):
        while x[0] > 0:
            x = x + 1
        return x

    def keep(work):
        started = threading.Event()

        def repeat():
            while True:
                started.set()
                work()

        threading.Thread(target=repeat, daemon=True).start()
        started.wait()

    x = np.ones(100_000)
"""
WORK = {
    "runs": "f = tracer.function(lambda x: np.cos(x), **STANDARD); f(x); work = lambda: f(x)",
    "runs for ever": "f = tracer.function(endless, **STANDARD); f(-x); work = lambda: f(x)",
    "runs a loaded model": "f = tracer.load('model.onnx'); work = lambda: f(x)",
    "loads models": "tracer.load('model.onnx'); work = lambda: tracer.load('model.onnx')",
    "runs kernels for ever": "f = tracer.function(endless, strict=True); f(-x); work = lambda: f(x)",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORK)
def test_python_exits_cleanly_while_a_daemon_thread(tmp_path, name):
    onnx.save(model("g (double[n] x) => (double[n] y) { y = Cos(x) }"), tmp_path / "model.onnx")
    text = f"""
    {WORK[name]}
    keep(work), keep(work)
    time.sleep(0.1)
    print("done")
    """
    assert run_script(tmp_path, DAEMONS + text, timeout=60) == ["done"]


@pytest.mark.slow
def test_exit_functions_and_finalizers_can_still_run_sessions(tmp_path):
    text = """
    import atexit, gc

    def on_a_daemon():
        wanted.set()
        worker.join()

    # Before tracer's own, so it runs later.
    assert "tracer.backends.exiting" not in sys.modules
    atexit.register(on_a_daemon)
    f, wanted = tracer.function(lambda x: x.sum(), **STANDARD), threading.Event()
    (worker := threading.Thread(target=lambda: wanted.wait() and print(f(x)), daemon=True)).start()

    class Last:
        def __del__(self, run=tracer.load("model.onnx")._file.session.run, x=x):
            print(run(None, {"x": x})[0][0], sys.is_finalizing())

    f(x)
    keep(lambda: f(x))
    # Garbage that only the interpreter's last collection finds.
    gc.disable()
    last = Last()
    last.cycle = last
    del last
    """
    onnx.save(model("g (double[n] x) => (double[n] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    assert run_script(tmp_path, DAEMONS + text, timeout=60) == ["100000.0", "-1.0", "True"]


@pytest.mark.slow
@on_posix
def test_a_forked_child_neither_waits_for_its_parents_threads_nor_stops_its_own(tmp_path):
    text = """
    import atexit
    f = tracer.function(endless, **STANDARD)
    f(-x)
    keep(lambda: f(x))
    for clears in False, True:
        if not os.fork():
            if clears:
                atexit._clear()
            (thread := threading.Thread(target=lambda: print(f(-x)[0], flush=True))).start()
            thread.join()
            sys.exit()
        print(os.wait()[1], flush=True)
    """
    assert run_script(tmp_path, DAEMONS + text, timeout=60, TRACER_NUM_THREADS=1) == ["-1.0", "0"] * 2
