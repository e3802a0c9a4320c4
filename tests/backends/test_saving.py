"""What is saved for a user is replaced whole or not at all."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest
from onnx_text import model, normal

import tracer
from tracer import nn, summary
from tracer.backends.models import optimize_model, write_model

resource = pytest.importorskip("resource")
X = np.ones((2, 3), np.float32)
double = tracer.function(lambda x: x * 2, strict=True)


@contextlib.contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        # A module that is first imported here would leave half a `.pyc` behind, which breaks every later import of it.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def recorder():
    (net := nn.Dense(2)).initialize()
    with nn.Recorder(net) as found:
        net(X)
    return found


def optimized_model():
    text = "g (float[n,200] x) => (float[n,101] y) { t = Neg(w) y = MatMul(x, t) }"
    result = optimize_model(model(text, w=normal(200, 101))).model
    return lambda path: write_model(result, path)


SAVERS = {
    **{f"comparison.{ending}": lambda: double.compare(X).save for ending in ("html", "dot", "txt")},
    **{f"profile.{ending}": lambda: double.profile(X).save for ending in ("html", "json", "txt")},
    "plot.svg": lambda: recorder().plot,
    "function.onnx": lambda: lambda path: double.export(path, X),
    "optimized.onnx": optimized_model,
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.slow
def test_a_file_that_lacks_room_for_its_last_bytes_leaves_the_old_one(name, tmp_path):
    save, path = SAVERS[name](), tmp_path / name
    save(path)
    size = path.stat().st_size
    path.write_text("old")
    with pytest.raises(OSError, match="too large"), room_for(size - 10):
        save(path)
    assert [(file.name, file.read_text("utf-8")) for file in tmp_path.iterdir()] == [(name, "old")]


def test_tensorboard_sees_no_part_of_a_file(tmp_path):
    summary.trace_on()
    double(X)
    with pytest.raises(OSError, match="too large"), room_for(60):
        summary.trace_export("model", tmp_path)
    summary.trace_off()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_plot_without_an_ending_gets_matplotlibs(tmp_path):
    recorder().plot(tmp_path / "plot")
    assert os.listdir(tmp_path) == ["plot.png"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
