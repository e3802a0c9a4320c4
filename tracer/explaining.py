"""A function's trace, in words."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tracer.entry import Entry
from tracer.ir.graph import Node, Source

if TYPE_CHECKING:
    from tracer.backends.kernels.program import Program

_MOST_LINES = 40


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


def _steps(program: Program) -> Iterable[str]:
    for step in program.summary:
        if not isinstance(step, Node):
            counts = Counter(node.op for node in reversed(step.fused))
            work = ", ".join(op + f" x{count}" * (count > 1) for op, count in counts.items()) or "a copy"
            node = step.results[0].node
            yield f"{_place(node.source if node else None)}one pass over {list(step.shape)}: {work}"
        elif step.op != "bind":
            yield f"{_place(step.source)}{step.attrs.get('what', step.op)}"


def explain(name: str, entry: Entry, retraces: Sequence[str]) -> Report:
    if compiled := entry.compiled:
        before, after = (graph.op_counts().total() for graph in (compiled.traced, compiled.optimized))
        lines = [f"{name} runs on {compiled.executable.where}.", f"{before} nodes were traced, and {after} are left."]
        if program := compiled.executable.program:
            kernels = program.kernel_count
            lines += _section(f"Fused into {kernels} kernel{'s' * (kernels != 1)}", _steps(program))
    else:
        lines = [f"{name} runs as plain NumPy."]
    lines += _section("Fell back to Python", (f"{_place(source)}{reason}" for source, reason in entry.fallbacks))
    lines += _section("Guards", dict.fromkeys(guard.about for guard in entry.guards if guard.is_condition))
    lines += _section("Retraces, the latest first", retraces)
    return Report("\n".join(lines))
