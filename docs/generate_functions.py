"""Writes the tables of docs/functions.md, by trying each entry of the catalogue. Run it after adding a function."""

import itertools
import re
import sys
from pathlib import Path

import numpy as np

from tracer.ir.primitives import PRIMITIVES

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import catalogue

PAGE = Path(__file__).with_name("functions.md")
MARKER = "<!-- docs/generate_functions.py writes the rest of this page. -->"
UFUNC_METHOD = re.compile(r"np\.(\w+)\.(reduce|accumulate|reduceat|outer|at)")
OPERATOR = re.compile(r"\.(number\.|complex\.|__)")


def calls_python(graph):
    return "callback" in graph.op_counts()


def runs(graph):
    is_routine = calls_python(graph) or any(PRIMITIVES[op].family == "routine" for op in graph.op_counts())
    return "routine" if is_routine else "kernel"


def exporting(trials):
    """The lines that export. Those that call Python are likely not to, and would spoil a batch."""
    together, alone = {}, set()
    for trial in trials:
        if runs(trial.graph) == "routine":
            alone.add((trial.line, trial.dtype))
        else:
            together.setdefault(trial.dtype, {})[trial.line] = None
    batches = [
        *((list(lines), dtype) for dtype, lines in together.items()),
        *(([line], dtype) for line, dtype in alone),
    ]
    return {line for batch in batches for lines, model in catalogue.models(*batch) if model for line in lines}


def gradient(graph):
    """The gradient column. Until there are gradient rules, nothing has one."""
    if not all(any(x.dtype.kind in "fc" for x in values) for values in (graph.inputs, graph.outputs)):
        return "-"
    return "no"


def spellings(entry):
    if not entry.name.startswith("np.") or isinstance(entry.key, type):
        return {entry.name}
    return {entry.name} | {f"np.{name}" for name, item in vars(np).items() if item is entry.key}


def listed(names):
    """Methods that the same ufuncs have are named once."""
    by_ufunc, by_methods = {}, {}
    for match in filter(None, map(UFUNC_METHOD.fullmatch, sorted(names))):
        by_ufunc.setdefault(match[1], []).append(match[2])
    for ufunc, methods in by_ufunc.items():
        by_methods.setdefault(tuple(methods), []).append(ufunc)

    def quoted(items):
        return " ".join(f"`{item}`" for item in items)

    grouped = [
        f"{quoted('.' + name for name in methods)} of {quoted(ufuncs)}" for methods, ufuncs in by_methods.items()
    ]
    return "<br>".join(grouped) or quoted(sorted(names, key=lambda name: (name.startswith("."), name)))


def page():
    trials = {entry: catalogue.trial(entry) for entry in catalogue.entries() if not OPERATOR.match(entry.name)}
    trials = {entry: trial for entry, trial in trials.items() if trial.graph}
    exports, parts = exporting(trials.values()), [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER]
    for heading, entries in itertools.groupby(sorted(trials, key=lambda e: e.heading), lambda e: e.heading):
        rows = {}
        for entry in entries:
            line, _, _, graph = trials[entry]
            marks = runs(graph), "yes" if line in exports else "no", gradient(graph)
            rows.setdefault(marks, set()).update(spellings(entry))
        order = sorted(rows, key=lambda marks: [["kernel", "yes", "routine", "no", "-"].index(mark) for mark in marks])
        table = [f"| {listed(rows[marks])} | {' | '.join(marks)} |" for marks in order]
        parts += [f"## {heading}", "\n".join(["| | Runs | Exports | Gradient |", "|---|---|---|---|", *table])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
