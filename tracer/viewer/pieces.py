"""Shows a function that has breaks: the graphs of its pieces side by side, with what stays in Python between them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tracer.ir.graph import Source
from tracer.viewer.comparison import Comparison, compare_compiled
from tracer.viewer.description import Description, Group, Item, Path, Revision, Sketch
from tracer.viewer.profile import Profile, aligned, duration

if TYPE_CHECKING:
    from tracer.breaks.pieces import Pieces


def _moved(sketch: Sketch, piece: Group) -> Sketch:
    """The sketch inside the box `piece`, with ids that no other piece has."""

    def path(groups: Path) -> Path:
        return tuple(group._replace(key=piece.key + group.key) for group in groups)

    items = (
        item._replace(
            id=piece.key + item.id,
            inputs=tuple(edge._replace(origin=piece.key + edge.origin) for edge in item.inputs),
            regions=path(item.regions),
            groups=(piece, *path(item.groups)),
        )
        for item in sketch.values()
    )
    return {item.id: item for item in items}


def _told(breaks: Mapping[Source | None, str]) -> list[str]:
    return [f"{os.path.basename(x.file)}:{x.line}: {reason}" if x else reason for x, reason in breaks.items()]


def compare_pieces(name: str, pieces: Pieces) -> Comparison:
    """One comparison of all pieces. Its passes are those of the first piece, then those of the second, and so on."""
    compiled = pieces.compiled()
    parts = [
        compare_compiled(code, piece.parameters.names, passes=pieces.settings.passes) for piece, _, code in compiled
    ]
    boxes = [Group(f"piece{n}_", "call", piece.label) for n, (piece, _, _) in enumerate(compiled)]
    in_python = {
        f"break{n}": Item(f"break{n}", "operation", "Python", detail=reason, source=source)
        for n, (source, reason) in enumerate(pieces.breaks.items())
    }

    def joined(sketches: Sequence[Sketch]) -> Sketch:
        return in_python | {key: x for box, sketch in zip(boxes, sketches) for key, x in _moved(sketch, box).items()}

    descriptions = [part._description for part in parts]
    now = [description.first for description in descriptions]
    first, revisions = joined(now), []
    for n, (box, description) in enumerate(zip(boxes, descriptions)):
        for revision in description.revisions:
            now[n] = revision.sketch
            causes = [
                x._replace(item=box.key + x.item, created=tuple(box.key + made for made in x.created))
                for x in revision.causes
            ]
            revisions.append(Revision(revision.name, joined(now), revision.default, causes))
    subtitle = f"{len(parts)} compiled piece{'s' * (len(parts) != 1)}"
    whole = Description(name, subtitle, descriptions[0].labels, first, revisions)
    whole.fused = joined([description.fused or description.last for description in descriptions])
    whole.remark = f"These stay in Python. {'. '.join(_told(pieces.breaks))}."
    steps = [step for part in parts for step in part.steps]
    return Comparison([part.traced for part in parts], [part.optimized for part in parts], steps, whole)


@dataclass(repr=False)
class ProfileOfPieces(Profile):
    """The time of one real call: a step for each compiled piece, and the rest in Python."""

    _pieces: Pieces

    @property
    def phases(self) -> dict[str, float]:
        compiled = sum(step.seconds for step in self.steps)
        return {"compiled pieces": compiled, "Python": self.seconds - compiled}

    def __str__(self) -> str:
        head = f"{self.name} has breaks, so it was called once. That took {duration(self.seconds)}, compiling aside."
        phases = [[*self._times(seconds), phase] for phase, seconds in self.phases.items()]
        steps = sorted(self.steps, key=lambda step: -step.seconds)
        table = [
            ["time", "share", "piece", "what"],
            *([*self._times(x.seconds), x.name, x.lines[0].what] for x in steps),
        ]
        breaks = (f"  {line}" for line in _told(self._pieces.breaks))
        return "\n".join([head, "", *aligned(phases), "", "By piece:", *aligned(table), "", "In Python:", *breaks])

    __repr__ = __str__

    def _comparison(self) -> Comparison:
        if not self._pieces.compiled():
            raise ValueError(f"no piece of {self.name} is compiled, so there is no graph to draw")
        return compare_pieces(self.name, self._pieces)
