"""Graphs for TensorBoard."""

import struct
import sys
import threading
from collections import Counter

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.graph_pb2 import GraphDef

import tracer
from tracer import summary

X = np.ones((3, 4), np.float32)


@pytest.fixture(autouse=True)
def off_afterwards():
    yield
    summary.trace_off()


@tracer.function(strict=True)
def activation(x):
    return np.tanh(x) * 1.0 + np.tanh(x)


@tracer.function(strict=True)
def layer(x):
    return activation(x).sum()


def graph_in(folder):
    """A record is its length, a checksum, an event, and another checksum."""
    (file,) = folder.glob("events.out.tfevents.*")
    rest, graphs = file.read_bytes(), []
    while rest:
        (length,) = struct.unpack_from("<Q", rest)
        graphs.append(Event.FromString(rest[12 : 12 + length]).graph_def)
        rest = rest[16 + length :]
    (graph,) = filter(None, graphs)
    return GraphDef.FromString(graph)


def test_both_graphs_are_runs_even_for_a_function_already_compiled(tmp_path):
    layer(X)
    summary.trace_on(graph=True)
    layer(X)
    summary.trace_export("model", tmp_path)
    traced, optimized = (graph_in(tmp_path / "model" / run) for run in ("traced", "optimized"))
    assert [Counter(node.op for node in graph.node)["tanh"] for graph in (traced, optimized)] == [2, 1]
    nodes = {node.name: node for node in traced.node}
    assert len(nodes) == len(traced.node)
    assert all(name in nodes for node in traced.node for name in node.input)
    assert [dim.size for dim in nodes["activation/tanh"].attr["_output_shapes"].list.shape[0].dim] == [3, 4]
    with pytest.raises(RuntimeError, match=r"trace_on\(\) first"):
        summary.trace_export("model", tmp_path)


def test_several_functions_and_threads_get_a_folder_each(tmp_path):
    summary.trace_on()
    layer(X)
    thread = threading.Thread(target=activation, args=(X,))
    thread.start()
    thread.join()
    summary.trace_export("model", tmp_path)
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == ["activation", "layer"]


def test_mistakes_are_named_and_lose_nothing(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="nothing to record"):
        summary.trace_on(graph=False)
    summary.trace_on()
    with pytest.raises(RuntimeError, match="no decorated function"):
        summary.trace_export("model", tmp_path)
    layer(X)
    with pytest.raises(ValueError, match="inside the log directory"):
        summary.trace_export("../model", tmp_path / "logs")
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "tracer.viewer.graph_def", raising=False)
        patch.delattr("tracer.viewer.graph_def", raising=False)
        patch.setitem(sys.modules, "tensorboardX.event_file_writer", None)
        with pytest.raises(ModuleNotFoundError, match=r"numpy-tracer\[tensorboard\]"):
            summary.trace_export("model", tmp_path)
    assert not list(tmp_path.iterdir())
    summary.trace_export("model", tmp_path)
    assert graph_in(tmp_path / "model" / "optimized").node
