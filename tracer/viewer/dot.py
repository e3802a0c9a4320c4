"""A comparison in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator

from tracer.viewer.changes import Change, Difference
from tracer.viewer.description import Description, Group, Item, Sketch, clipped, printable

_LOOKS = {
    "removed": ("- ", 'style="rounded,filled,dashed", color="#c4352d", fillcolor="#fdeeed"'),
    "added": ("+ ", 'penwidth=2, color="#1a7f45", fillcolor="#e7f6ec"'),
    "changed": ("~ ", 'peripheries=2, color="#9a6700", fillcolor="#fdf4dc"'),
}
_DEFAULTS = [
    'graph [fontname="Helvetica", style=rounded, color="#c5cad3", labeljust=l];',
    'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", fillcolor=white, height=0.3];',
    'edge [fontname="Helvetica", fontsize=9, color="#8a919e", arrowsize=0.6];',
]


def _quoted(*lines: str) -> str:
    # Graphviz reads entities and backslash codes in any label.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(clipped(line)).translate(escapes) for line in lines if line) + '"'


def to_dot(description: Description, overall: Difference) -> str:
    lines = [f"label={_quoted(description.title + description.subtitle)}; labelloc=t;", *_DEFAULTS]
    for side, label, sketch in zip("ab", description.labels, (overall.before, overall.after)):
        lines += [f"subgraph cluster_{side} {{", f"label={_quoted(label)};", *_side(side, sketch, overall.changes), "}"]
    return "digraph comparison {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _side(side: str, sketch: Sketch, changes: dict[str, Change]) -> Iterator[str]:
    names = {key: f"{side}{n}" for n, key in enumerate(sketch)}
    opened: list[Group] = []
    for item in sorted(sketch.values(), key=lambda item: [group.key for group in item.groups]):
        while [group.key for group in opened] != [group.key for group in item.groups[: len(opened)]]:
            opened.pop()
            yield "}"
        for group in item.groups[len(opened) :]:
            opened.append(group)
            label = _quoted(f"{group.title}  {group.note}".strip())
            yield f"subgraph cluster_{names[item.id]}_{len(opened)} {{ label={label};"
        yield f"{names[item.id]} [{_attributes(item, changes.get(item.id))}];"
    yield from "}" * len(opened)
    for key, item in sketch.items():
        yield from (f"{names[edge.origin]} -> {names[key]} [label={_quoted(edge.type)}];" for edge in item.inputs)


def _attributes(item: Item, change: Change | None) -> str:
    sign, look = _LOOKS[change.status] if change else ("", "" if item.is_node else "shape=ellipse")
    label = _quoted(sign + item.label, item.name if item.role == "operation" else "")
    tip = _quoted(item.detail, str(item.source or ""), change.reason.sentence if change else "")
    return ", ".join(filter(None, [f"label={label}", f"tooltip={tip}", look]))
