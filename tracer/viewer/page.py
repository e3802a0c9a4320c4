"""A comparison as one HTML file that needs nothing else."""

from __future__ import annotations

import html
import json
import linecache
import os
import re
from collections.abc import Hashable, Sequence
from importlib import resources
from typing import Any

from tracer.ir.graph import Source
from tracer.viewer.changes import Difference
from tracer.viewer.description import Description, Item, Path, Sketch, clipped, printable

_SCRIPTS = "elements.js", "model.js", "boxes.js", "layout.js", "pane.js", "panel.js", "main.js"
_LINES_AROUND = 2


class _Table(dict[Any, int]):
    """Numbers things as they are met, so that what the revisions share is written once."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))


class _Encoder:
    def __init__(self) -> None:
        self.items, self.groups, self.places, self.reasons = _Table(), _Table(), _Table(), _Table()
        self._paths: dict[Path, int] = {}

    def _group(self, path: Path) -> int:
        if path not in self._paths:
            parent = -1
            for group in path:
                parent = self.groups[parent, group.kind, group.title, group.note, group.key]
            self._paths[path] = parent
        return self._paths[path]

    def _item(self, item: Item) -> int:
        inputs = tuple((edge.origin, edge.type) for edge in item.inputs)
        place = self.places[item.source] if item.source else -1
        looks = item.role, item.op, item.label, item.name, item.detail
        return self.items[item.id, *looks, inputs, item.types, self._group(item.groups), place, item.python]

    def sketch(self, sketch: Sketch) -> list[int]:
        return [self._item(item) for item in sketch.values()]

    def changes(self, difference: Difference) -> list[Any]:
        return [[key, c.status, self.reasons[c.reason], c.counterparts] for key, c in difference.changes.items()]


def _excerpt(source: Source) -> dict[str, Any]:
    first = max(1, source.line - _LINES_AROUND)
    lines = linecache.getlines(source.file)[first - 1 : source.line + _LINES_AROUND]
    shown = [clipped(line.rstrip().expandtabs()) for line in lines]
    return {"file": os.path.basename(source.file), "line": source.line, "first": first, "lines": shown}


def _data(description: Description, overall: Difference, steps: Sequence[Difference]) -> dict[str, Any]:
    encoder = _Encoder()
    count = len(description.revisions)
    drawn = [description.first, *(step.after for step in steps)]
    drawn[count + 1 : count + 1] = [description.lowered.first] if description.lowered else []
    sketches = [encoder.sketch(sketch) for sketch in drawn]
    return {
        "title": description.title,
        "subtitle": description.subtitle,
        "labels": description.labels,
        "remark": description.remark,
        "sketches": sketches,
        "last": count,
        "fused": encoder.sketch(description.fused) if description.fused else None,
        "overall": encoder.changes(overall),
        # Each pass starts from the sketch at `start`, and leaves the next.
        "steps": [
            {"name": name, "start": n + (n >= count), "changes": encoder.changes(step)}
            for n, (name, step) in enumerate(zip(description.pass_names, steps))
        ],
        "seconds": list(description.seconds.items()),
        "lines": description.lines,
        "others": list(description.other_seconds.items()),
        "items": list(encoder.items),
        "groups": list(encoder.groups),
        "reasons": list(encoder.reasons),
        "places": [_excerpt(source) for source in encoder.places],
    }


def _asset(*path: str) -> str:
    return resources.files("tracer.viewer").joinpath("/".join(["assets", *path])).read_text(encoding="utf-8")


def to_html(description: Description, overall: Difference, steps: Sequence[Difference]) -> str:
    parts = {
        "title": html.escape(printable(description.title)),
        "style": _asset("page.css"),
        # With no `<` in it, nothing in the data can end its element or open a comment.
        "data": json.dumps(_data(description, overall, steps), separators=(",", ":")).replace("<", "\\u003c"),
        "dagre": _asset("vendor", "dagre.min.js.LEGAL.txt") + _asset("vendor", "dagre.min.js").split("//# source")[0],
        "script": "\n".join(map(_asset, _SCRIPTS)),
    }
    # In one go, so that nothing filled in is read again.
    return re.sub(r"\{\{(\w+)\}\}", lambda found: parts[found[1]], _asset("page.html"))


def in_frame(page: str, title: str) -> str:
    """For a notebook, whose styles, keys and session the page must not touch."""
    style = "width: 100%; height: 680px; border: 1px solid #8884; border-radius: 8px; box-sizing: border-box"
    label = html.escape(printable(title))
    return f'<iframe title="{label}" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
