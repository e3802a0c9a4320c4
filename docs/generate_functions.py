"""Writes the tables of docs/functions.md, by trying each entry of the catalogue. Run it after adding a function."""

import itertools
import re
import sys
from pathlib import Path

import numpy as np

from tracer.frontend.core.trace import IS_DIFFERENTIATED
from tracer.ir.primitives import PRIMITIVES
from tracer.ir.transforms import has_gradient
from tracer.ir.transforms.special import SLOPES

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import catalogue

PAGE = Path(__file__).with_name("functions.md")
MARKER = "<!-- docs/generate_functions.py writes the rest of this page. -->"
UFUNC_METHOD = re.compile(r"np\.(?!linalg)(\w+)\.(reduce|accumulate|reduceat|outer|at)")
OPERATOR = re.compile(r"\.(number\.|complex\.|__)")


def runs(graph):
    return "routine" if any(PRIMITIVES[op].family in ("host", "routine") for op in graph.op_counts()) else "kernel"


def exporting(trials, tries_all):
    """The trials that export. Unless all are to be tried, one passes whose kinds of node have all been exported."""
    proven, found = set(), set()
    for trial in filter(lambda trial: trial.stands_alone, trials):
        kinds = {(node.op, *(x.dtype for x in node.inputs)) for node in trial.graph.walk()}
        if (kinds <= proven and not tries_all) or catalogue.exported([trial.line], trial.dtype):
            proven |= kinds
            found.add(trial)
    return found


def gradient(entry, graph):
    if not all(any(x.dtype.kind in "fc" for x in values) for values in (graph.inputs, graph.outputs)):
        return "-"
    if has_gradient(graph):
        return "yes"
    if any(node.op == "special" and node.attrs["what"] in SLOPES for node in graph.walk()):
        return "partly"
    # A routine is traced in another form where a gradient may be asked for.
    token = IS_DIFFERENTIATED.set(True)
    try:
        return "yes" if has_gradient(catalogue.trial.__wrapped__(entry).graph) else "no"
    finally:
        IS_DIFFERENTIATED.reset(token)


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


def page(tries_all):
    trials = {entry: catalogue.trial(entry) for entry in catalogue.entries() if not OPERATOR.match(entry.name)}
    trials = {entry: trial for entry, trial in trials.items() if trial.graph}
    exports, parts = (
        exporting(trials.values(), tries_all),
        [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER],
    )
    for heading, entries in itertools.groupby(sorted(trials, key=lambda e: e.heading), lambda e: e.heading):
        rows = {}
        for entry in entries:
            trial = trials[entry]
            marks = runs(trial.graph), "yes" if trial in exports else "no", gradient(entry, trial.graph)
            rows.setdefault(marks, set()).update(spellings(entry))
        order = sorted(
            rows, key=lambda marks: [["kernel", "yes", "partly", "routine", "no", "-"].index(mark) for mark in marks]
        )
        table = [f"| {listed(rows[marks])} | {' | '.join(marks)} |" for marks in order]
        parts += [f"## {heading}", "\n".join(["| | Runs | Exports | Gradient |", "|---|---|---|---|", *table])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(tries_all=True), encoding="utf-8")
