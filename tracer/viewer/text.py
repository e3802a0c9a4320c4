"""A comparison for the terminal."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tracer.viewer.changes import Change, Difference
from tracer.viewer.description import Description, Item, Sketch, clipped, counted, op_counts, printable

_MOST_DIFF_LINES, _MOST_PLACES, _CONTEXT, _WIDEST_STATEMENT = 60, 3, 2, 64
_LONGEST_NAME = 32
_SIGNS = {"removed": "-", "added": "+", "changed": "~"}
_COLOURS = {"-": "31", "+": "32", "~": "33", "title": "1", "faint": "2"}
_Paint = Callable[[str, str], str]


def to_text(description: Description, overall: Difference, steps: Sequence[Difference], colour: bool) -> str:
    def paint(style: str, text: str) -> str:
        text = printable(text)
        return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if colour and style in _COLOURS and text else text

    before, after = op_counts(overall.before), op_counts(overall.after)
    heading = f"{counted(before.total(), 'node')} -> {after.total():,} ({_tally(overall, description.opsets_differ)})"
    sections = [
        [f"{paint('title', description.title)}{paint('', description.subtitle)}: {heading}"],
        list(_counts(description.labels, before, after, paint)),
        list(_passes(description, steps, paint)),
        [printable(description.remark)] * bool(description.remark),
        list(_listing(description.labels, overall, paint)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _tally(difference: Difference, opsets_differ: bool = False) -> str:
    tally = difference.tally()
    parts = [f"{tally[status]:,} {status}" for status in _SIGNS if tally[status]]
    parts += [f"{counted(n, 'initializer')} {status}" for status in _SIGNS if (n := tally[f"weights {status}"])]
    return ", ".join(parts + ["opsets differ"] * opsets_differ) or "nothing changed"


def _counts(labels: tuple[str, str], before: Counter[str], after: Counter[str], paint: _Paint) -> Iterator[str]:
    ops = sorted(before | after, key=lambda op: (before[op] == after[op], after[op] - before[op], op))
    width, (left, right) = max(map(len, ["Operator", *ops])), (max(6, len(label)) for label in labels)
    yield paint("title", f"{'Operator':{width + 2}}  {labels[0]:>{left}}  {labels[1]:>{right}}")
    for op in ops:
        change = after[op] - before[op]
        row = paint("", f"  {op:{width}}  {before[op]:{left},}  {after[op]:{right},}")
        yield row + (f"  {paint('+' if change > 0 else '-', f'{change:+,}')}" if change else "")


def _place(item: Item) -> str:
    if item.source:
        return f"{os.path.basename(item.source.file)}:{item.source.line}"
    # It is the end of a long name that tells nodes apart.
    name = item.name if len(item.name) <= _LONGEST_NAME else "..." + item.name[3 - _LONGEST_NAME :]
    return name if item.is_node and name != item.op else ""


def _some(texts: list[str]) -> str:
    return ", ".join([*texts[:_MOST_PLACES], *["..."] * (len(texts) > _MOST_PLACES)])


def _passes(description: Description, steps: Sequence[Difference], paint: _Paint) -> Iterator[str]:
    # A comparison of two files has no passes to list.
    if not any(description.pass_names):
        return
    yield paint("title", "Passes")
    for number, (name, step) in enumerate(zip(description.pass_names, steps), 1):
        yield f"  {number}. {paint('title', name)}: {_tally(step)}"
        for reason, keys in step.by_reason().items():
            counts = Counter((_SIGNS[step.changes[key].status], step.item(key).op) for key in keys)
            what = [paint(sign, f"{sign}{op}" + f" x{n}" * (n > 1)) for (sign, op), n in counts.most_common()]
            places = list(filter(None, dict.fromkeys(_place(step.item(key)) for key in keys)))
            yield f"       {paint('', reason.sentence)}"
            yield f"         {_some(what)}  {paint('faint', _some(places))}".rstrip()


def _is_literal(item: Item) -> bool:
    return item.floats and bool(item.detail)


def _merged(difference: Difference) -> Iterator[tuple[str, Item, Sketch]]:
    """Both sketches in the later one's order, each removed item after the one that it followed."""
    before, after, changes = difference
    removed: dict[str | None, list[Item]] = {}
    anchor = None
    for key, item in before.items():
        if key not in after:
            removed.setdefault(anchor, []).append(item)
        elif not _is_literal(item) and (key not in changes or after[key].regions == item.regions):
            anchor = key
    yield from (("-", item, before) for item in removed.get(None, ()))
    for key, kept in after.items():
        yield _SIGNS[changes[key].status] if key in changes else " ", kept, after
        yield from (("-", item, before) for item in removed.get(key, ()))


def _listing(labels: tuple[str, str], difference: Difference, paint: _Paint) -> Iterator[str]:
    rows = [
        (sign, item, sketch)
        for sign, item, sketch in _merged(difference)
        if sign == "~" or not (_is_literal(item) or (item.role in ("input", "captured") and sign == " "))
    ]
    numbers = {item.id: n for n, item in enumerate((item for _, item, _ in rows if item.is_node), 1)}
    marked = [n for n, (sign, _, _) in enumerate(rows) if sign != " "]
    near = sorted({n for at in marked for n in range(max(0, at - _CONTEXT), min(len(rows), at + _CONTEXT + 1))})
    shown = near[:_MOST_DIFF_LINES]
    statements = {n: clipped(_statement(*rows[n][1:], numbers), 2 * _WIDEST_STATEMENT) for n in shown}
    width = min(_WIDEST_STATEMENT, max(map(len, statements.values()), default=0))
    if shown:
        yield paint("title", f"{labels[0]} (-) against {labels[1]} (+)")
    for previous, n in itertools.pairwise([-1, *shown]):
        sign, item, _ = rows[n]
        if n > previous + 1:
            yield paint("faint", "  ...")
        for depth, region in enumerate(item.regions):
            if previous < 0 or region not in rows[previous][1].regions:
                yield paint("", f"  {'  ' * depth}{region.title} {region.note}".rstrip() + ":")
        change = difference.changes.get(item.id)
        remark = f"{_place(item)}  {change.reason.rule or _changed(change) if change else ''}".strip()
        line = paint(sign, f"{sign} {statements[n]:{width if remark else 0}}")
        yield f"{line}  {paint('faint', remark)}".rstrip()
    if left := sum(n > shown[-1] for n in marked):
        yield paint("faint", f"  ... and {counted(left, 'more change')}, which the page shows")


def _changed(change: Change) -> str:
    """What differs between two files."""
    return change.reason.sentence if change.status == "changed" else ""


def _statement(item: Item, sketch: Sketch, numbers: dict[str, int]) -> str:
    def name(origin: Item, port: int = 0) -> str:
        if _is_literal(origin) and origin is not item:
            return origin.detail
        return f"%{numbers[origin.id]}" + f".{port}" * (len(origin.types) > 1) if origin.is_node else origin.name

    operands = [name(sketch[edge.origin], edge.port) for edge in item.inputs]
    if item.role == "output":
        return f"{item.name} = {', '.join(operands)}"
    indent = "  " * len(item.regions)
    op = f"end {item.groups[-1].title}" if item.has_contents else item.op
    call = f"{op}({', '.join(filter(None, [*operands, item.detail]))})"
    results = ", ".join(name(item, port) + f": {type}" * bool(type) for port, type in enumerate(item.types))
    return f"{indent}{results} = {call}" if results else indent + call
