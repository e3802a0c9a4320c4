"""The text of `f.explain()`: where a function runs, what was fused, what fell back and what is guarded."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tracer.backends.providers import CPU
from tracer.breaks.pieces import Pieces
from tracer.compiler.entry import PLAIN, Declined, Entry
from tracer.compiler.pipeline import Compiled
from tracer.ir.graph import Graph, Source
from tracer.ir.primitives import LOOPS
from tracer.ir.primitives.control import runs_python

if TYPE_CHECKING:
    from tracer.backends.kernels.schedule.program import Program
    from tracer.backends.standard.placement import Placed

_MOST_LINES, _MANY_NODES = 40, 5000
_SWITCHES = "the option eager or an np.errstate that does more than warn"
_OFF = f"runs as plain NumPy, because of {_SWITCHES}."


class Report(str):
    """Text that a prompt or a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    shown = list(lines)
    more = [f"... and {len(shown) - _MOST_LINES} more"] * (len(shown) > _MOST_LINES)
    return ["", f"{title}:", *(f"  {line}" for line in [*shown[:_MOST_LINES], *more])] if shown else []


def _place(source: Source | None) -> str:
    return f"{os.path.basename(source.file)}:{source.line}  " if source else ""


def _kernels(program: Program) -> list[str]:
    from tracer.backends.kernels.schedule.descriptions import CHECK, outline

    # Real code has so many checks that they would crowd out the work.
    rows = list(outline(program))
    checks = sum(text == CHECK for _, _, text in rows)
    steps = [f"{'  ' * depth}{_place(source)}{text}" for depth, source, text in rows if text != CHECK]
    listing = _section(f"Fused into {program.kernel_count} kernel{'s' * (program.kernel_count != 1)}", steps)
    return listing + [f"  {checks} check{'s' * (checks != 1)}, such as for an index out of range"] * bool(checks)


def _placement(placed: Sequence[Placed]) -> Iterator[str]:
    """Lists the nodes by provider. Those on the CPU come last, in a section for each reason why they are there."""
    groups: dict[tuple[str, str], dict[Source | None, Counter[str]]] = {}
    for node in sorted(placed, key=lambda node: (node.provider == CPU, node.why)):
        groups.setdefault((node.provider, node.why), {}).setdefault(node.source, Counter())[node.op_type] += 1
    if all(provider == CPU for provider, _ in groups):
        yield from ["", "No node runs on the device. Check that it has operators for these dtypes; float32 is safest."]
    for (provider, why), by_line in groups.items():
        count = sum(ops.total() for ops in by_line.values())
        lines = (
            _place(source) + ", ".join(f"{op} ({n})" if n > 1 else op for op, n in by_line[source].items())
            for source in sorted(by_line, key=lambda source: (source.file, source.line) if source else ("", 0))
        )
        yield from _section(f"{count} node{'s' * (count != 1)} on {provider}" + f", since {why}" * bool(why), lines)


def _advice(entry: Entry) -> Iterator[str]:
    graph = entry.compiled.optimized if entry.compiled else Graph()
    in_loops = (inner for node in graph.walk() if node.op in LOOPS for inner in node.regions[0].nodes)
    routines = entry.compiled.executable.routines_in_python() if entry.compiled else ()
    for node in in_loops:
        if runs_python(node) or node.id in routines:
            what = node.attrs.get("what", node.op)
            yield f"{_place(node.source)}{what} enters Python in every step, for a few microseconds; rarer is faster"
    for source, _ in entry.fallbacks:
        yield f"{_place(source)}docs/functions.md lists the functions that compile; strict=True makes this an error"
    for guard in (guard for guard in entry.guards if guard.is_hold):
        yield f"Python needs to know that {guard.about}, so each other value is traced anew"
    if entry.compiled and entry.compiled.traced.op_counts().total() > _MANY_NODES:
        line, count = Counter(node.source for node in entry.compiled.traced.walk()).most_common(1)[0]
        yield f"{_place(line)}this line is traced into {count:,} nodes; a loop over `range` or an array stays one loop"


def _compiled(name: str, entry: Entry, compiled: Compiled) -> list[str]:
    before, after = (graph.op_counts().total() for graph in (compiled.traced, compiled.optimized))
    lines = [f"{name} runs on {compiled.executable.where}.", f"{before} nodes were traced, and {after} are left."]
    if program := compiled.executable.program:
        lines += _kernels(program)
    if compiled.executable.placed:
        lines += _placement(compiled.executable.placed())
    lines += _section("Fell back to Python", (f"{_place(source)}{reason}" for source, reason in entry.fallbacks))
    return lines + _section("Advice", dict.fromkeys(_advice(entry)))


def _in_python(name: str, declined: Declined, pieces: Pieces | None) -> list[str]:
    compiled = pieces.compiled() if pieces else []
    breaks = {declined.source: declined.reason} | (pieces.breaks if pieces else {})
    if compiled:
        lines = [f"{name} is compiled in {len(compiled)} piece{'s' * (len(compiled) != 1)}, and Python runs the rest."]
    else:
        lines = [
            f"{name} runs as plain NumPy." if pieces else f"{name} has a break. A call finds the pieces around it."
        ]
    lines += _section("Fell back to Python", (f"{_place(source)}{reason}" for source, reason in breaks.items()))
    for piece, entry, code in compiled:
        lines += ["", *(f"  {line}".rstrip() for line in _compiled(piece.label, entry, code))]
    return lines + _section("Advice", [declined.advice, "strict=True makes a break an error"])


def explain(
    name: str,
    entry: Entry | None,
    retraces: Sequence[str],
    pieces: Pieces | None,
    reruns: Mapping[Source | None, str],
    is_off: bool,
) -> Report:
    """With `is_off`, the options or NumPy's error state now keep every call in Python."""
    if entry is None:
        return Report(f"{name} {_OFF}" if is_off else f"{name} has not been called yet, or only under {_SWITCHES}.")
    if entry.why_plain and not entry.compiled:
        return Report(f"{name} runs as plain NumPy, since {entry.why_plain}. See docs/slow.md.")
    lines = (
        _compiled(name, entry, entry.compiled) if entry.compiled else _in_python(name, entry.declined or PLAIN, pieces)
    )
    if entry.why_plain:
        lines = [f"{name} runs as plain NumPy, since {entry.why_plain}. With strict=True:", "", *lines]
    lines[1:1] = [f"Here, though, it {_OFF}"] * is_off
    lines += _section("Some calls ran again in Python", (_place(source) + why for source, why in reruns.items()))
    lines += _section("Guards", dict.fromkeys(guard.about for guard in entry.guards if guard.relation != "exists"))
    lines += _section("Retraces, the latest first", retraces)
    return Report("\n".join(lines))
