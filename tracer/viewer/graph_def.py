"""A sketch as the `GraphDef` that TensorBoard's Graphs tab reads. Groups become name scopes."""

from __future__ import annotations

import contextlib
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter  # type: ignore[import-untyped, unused-ignore]
from tensorboardX.proto.event_pb2 import Event  # type: ignore[import-untyped, unused-ignore]
from tensorboardX.proto.graph_pb2 import GraphDef  # type: ignore[import-untyped, unused-ignore]

from tracer.backends.replacing import replacing
from tracer.viewer.description import Edge, Sketch, printable

# TensorBoard knows these by TensorFlow's names, and draws them apart.
_OPS = {"input": "Placeholder", "captured": "Placeholder", "constant": "Const"}


def _names(sketch: Sketch) -> dict[str, str]:
    scopes: dict[tuple[str, str], str] = {}
    taken: set[str] = set()
    tried: Counter[str] = Counter()

    def fresh(scope: str, title: str) -> str:
        name = stem = scope + (re.sub(r"[^\w.]+", "_", title).strip("_") or "node")
        while name in taken:
            tried[stem] += 1
            name = f"{stem}_{tried[stem]}"
        taken.add(name)
        return name

    names = {}
    for key, item in sketch.items():
        scope = ""
        for group in item.groups:
            if (scope, group.key) not in scopes:
                scopes[scope, group.key] = fresh(scope, group.title) + "/"
            scope = scopes[scope, group.key]
        names[key] = fresh(scope, item.name or item.op)
    return names


def write(sketch: Sketch, folder: Path) -> None:
    """Makes `folder` a run that holds the graph."""
    graph, names = GraphDef(), _names(sketch)
    graph.versions.producer = 22

    def operand(edge: Edge) -> str:
        return names[edge.origin] + f":{edge.port}" * bool(edge.port)

    for key, item in sketch.items():
        node = graph.node.add(name=names[key], op=_OPS.get(item.role, item.op), input=map(operand, item.inputs))
        notes = {"type": ", ".join(item.types), "attributes": item.detail, "source": str(item.source or "")}
        for title, note in notes.items():
            if note:
                node.attr[title].s = printable(note).encode()
        for type in item.types:
            shape = node.attr["_output_shapes"].list.shape.add()
            for size in filter(None, re.sub(r"\(.*?\)", "", type).partition("[")[2][:-1].split(", ")):
                shape.dim.add(size=int(size) if size.isdecimal() else -1)
    # tensorboardX writes in place, so it gets a folder that TensorBoard does not watch.
    with tempfile.TemporaryDirectory() as scratch:
        with contextlib.closing(EventsWriter(str(Path(scratch, "events")))) as writer:
            writer.write_event(Event(wall_time=time.time(), graph_def=graph.SerializeToString()))
        (events,) = Path(scratch).iterdir()
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / events.name) as file:
            file.write(events.read_bytes())
