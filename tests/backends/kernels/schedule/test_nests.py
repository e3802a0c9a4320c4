"""Graphs that the passes leave only rarely, but that nests must still be built for."""

import numpy as np

from tracer.backends.runtime.session import KernelSession
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import INT64, TensorType


def test_a_read_of_a_stack_that_nothing_was_pushed_on():
    b, shape = Builder(), (Symbol("n").dim,)
    x = b.input(TensorType(INT64, shape))
    b.graph.outputs = [b.emit("add", x, b.emit("read_stack", b.emit("new_stack", dtype=INT64), shape=shape))]
    (result,) = KernelSession(b.graph).run(np.zeros(0, INT64))
    assert result.shape == (0,)
