"""Graphs and their revisions in a form that owes nothing to the IR or to ONNX, and holds no large constant."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tracer.ir.graph import Array, Source

# A captured array is an input that is not an argument. A carried value is an input of a loop's body.
Role: TypeAlias = Literal["input", "captured", "carried", "output", "constant", "operation"]
GroupKind: TypeAlias = Literal["call", "check", "loop", "branch", "side", "repeat", "turn", "part", "kernel", "sweep"]
MOST_SHOWN_ELEMENTS = 6
_LONGEST_DETAIL = 240


class Group(NamedTuple):
    """Items that fold into one box. `key` tells it from its siblings; those with equal `shape` are repetitions."""

    key: str
    kind: GroupKind
    title: str
    note: str = ""
    shape: Hashable = None


Path: TypeAlias = tuple[Group, ...]


class Edge(NamedTuple):
    """Result number `port` of the item `origin`."""

    origin: str
    port: int
    type: str


class Item(NamedTuple):
    """A node, an input or an output. A loop or a branch comes after its contents, and reads their results.

    `regions` are the loops and branches that it runs in, and `groups` all that it is drawn in. `content` stands for
    whatever `detail` leaves out. `python` is a sentence about Python's part in it, if Python has one. `form` completes
    "It is" with what tells two files apart but is no change when a pass makes it, such as the position of an input.
    """

    id: str
    role: Role
    op: str
    name: str = ""
    detail: str = ""
    inputs: tuple[Edge, ...] = ()
    types: tuple[str, ...] = ()
    regions: Path = ()
    groups: Path = ()
    source: Source | None = None
    content: Hashable = None
    python: str = ""
    form: str = ""

    @property
    def is_node(self) -> bool:
        return self.role in ("constant", "operation")

    @property
    def floats(self) -> bool:
        """Whether it has no place of its own, and is drawn beside what reads it, as constants are."""
        return self.role in ("constant", "captured")

    @property
    def has_contents(self) -> bool:
        """Whether it is a loop or a branch, which is drawn in a group of its own."""
        return bool(self.groups) and self.groups[-1].key == self.id

    @property
    def label(self) -> str:
        if self.floats:
            return self.detail or self.name or self.op
        if self.python:
            return f"{self.name or self.op}, in Python"
        return self.op if self.is_node else self.name


# The items of a graph by id, in running order. An item keeps its id from one revision to the next.
Sketch: TypeAlias = dict[str, Item]


class Cause(NamedTuple):
    """A pass's own record: `rule` replaced `item` with `created`."""

    rule: str
    sentence: str
    item: str
    created: tuple[str, ...] = ()


class Revision(NamedTuple):
    """The graph that a pass left. `default` is the sentence for a change of which there is no record.

    With `files`, it is the second of those two, and each change says what differs.
    """

    name: str
    sketch: Sketch
    default: str
    causes: Sequence[Cause] = ()
    files: tuple[str, str] | None = None


class TimedLine(NamedTuple):
    """The time of the statements whose costliest node is on one line, and their items, that node's first."""

    seconds: float
    items: list[str]


@dataclass
class Description:
    """`fused` is the last sketch again, grouped by kernel. `seconds` has measured times for its items.

    `lines` has those times by line, and `other_seconds` the rest of a call.
    `lowered` tells of the passes that ran later, on the ONNX form of the last sketch.
    """

    title: str
    subtitle: str
    labels: tuple[str, str]
    first: Sketch
    revisions: list[Revision]
    fused: Sketch | None = None
    seconds: Mapping[str, float] = field(default_factory=dict)
    lines: Sequence[TimedLine] = ()
    other_seconds: Mapping[str, float] = field(default_factory=dict)
    lowered: Description | None = None
    remark: str = ""
    opsets_differ: bool = False

    @property
    def pass_names(self) -> list[str]:
        return [revision.name for revision in (*self.revisions, *(self.lowered.revisions if self.lowered else ()))]

    @property
    def last(self) -> Sketch:
        return self.revisions[-1].sketch if self.revisions else self.first


def op_counts(sketch: Sketch) -> Counter[str]:
    return Counter(item.op for item in sketch.values() if item.is_node)


def type_text(dtype: str, shape: Iterable[object]) -> str:
    short = re.sub(r"^(?:(f)loat|(i)nt|(u)int|(c)omplex)(?=\d+$)", lambda found: found[0][0], dtype)
    sizes = ", ".join(map(str, shape))
    return f"{short}[{sizes}]" if sizes else short


def preview(array: Array) -> str:
    """The elements of a very small array, and nothing for any other."""
    if array.size > MOST_SHOWN_ELEMENTS or array.ndim > 1:
        return ""
    with np.printoptions(legacy=False):
        elements = ", ".join(map(str, array.flat))
    return clipped(f"[{elements}]" if array.ndim else elements)


def clipped(text: str, length: int = _LONGEST_DETAIL) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def printable(text: str) -> str:
    """With escapes in place of line breaks and control codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
