"""Exports a function, and runs the file in plain onnxruntime with its default options."""

import collections
import copy
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tracer
from tracer.backends.native import library_path

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e30, -1e30, 1e-30]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def with_specials(x):
    """Copies of a float array, each with one special value in a few places."""
    for position, value in enumerate(SPECIAL):
        odd = x.copy()
        odd.flat[position % x.size :: max(x.size // 3, 1)] = value
        yield odd


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def listed(result):
    return (
        list(result.values()) if isinstance(result, dict) else list(result) if isinstance(result, tuple) else [result]
    )


def assert_close(got, want, tolerance):
    """Floats within `tolerance` of the largest finite one, with the same NaNs and infinities. All else is equal."""
    assert len(got) == len(want)
    for a, b in zip(got, map(np.asarray, want)):
        b = np.stack([b.real, b.imag], -1) if b.dtype.kind == "c" else b
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * float(abs(b[np.isfinite(b)]).max(initial=0)))
        else:
            np.testing.assert_array_equal(a, b)


class File:
    def __init__(self, function, *args, threads=1, **settings):
        self.function, self.path = function, Path(tempfile.mkdtemp(), "model.onnx")
        weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)
        tracer.function(function, strict=True).export(self.path, *args, **settings)
        self.model = onnx.load(self.path)
        onnx.checker.check_model(self.model, full_check=True)
        self.operators = collections.Counter(node.op_type for node in nodes(self.model.graph))
        self.checks = [node.name for node in nodes(self.model.graph) if "assert.GatherElements" in node.name]
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        if settings.get("native"):
            options.register_custom_ops_library(str(library_path(self.path)))
        self.session = onnxruntime.InferenceSession(self.path, options)

    def feeds(self, args):
        arrays = (np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in map(np.asarray, args))
        return {value.name: x for value, x in zip(self.session.get_inputs(), arrays)}

    def __call__(self, *args):
        return self.session.run(None, self.feeds(args))

    def agrees(self, *args, tolerance=0.0):
        with np.errstate(all="ignore"):
            assert_close(self(*args), listed(self.function(*copy.deepcopy(args))), tolerance)
