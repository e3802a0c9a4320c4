"""Compares lines of NumPy code, run with and without the decorator.

A line is an expression, or statements and then an expression, joined by `;`. It may begin with a mark:

    ~   a function that is right to a few units in the last place
    ~~  a sum that may be reordered
    ~c  exact for real numbers, and like ~ for complex ones
    !   NumPy raises in some call, and so must we

Unmarked lines agree bit for bit. Types, dtypes, shapes, and sharing of memory with the arguments always agree.
"""

import cmath
import copy
import itertools
import linecache
import math
import re
import warnings

import numpy as np
import pytest
import scipy

import tracer

MODULES = {"np": np, "math": math, "cmath": cmath, "scipy": scipy, "tracer": tracer}
_MARK = re.compile(r"(~~|~c|~|!|) *")
_serials = itertools.count()


def split(text):
    return [line.strip() for line in text.replace("  |  ", "\n").splitlines() if line.strip()]


def define(lines, names):
    body = []
    for line in lines:
        *statements, expression = line[_MARK.match(line).end() :].split("; ")
        body += [*statements, f"results.append(({expression}))"]
    source = "\n    ".join([f"def lines({', '.join(names)}):", "results = []", *body, "return results\n"])
    file, scope = f"<lines {next(_serials)}>", MODULES | {"__name__": "lines"}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    return scope["lines"]


def outcome(function, args):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            return function(*args)
        except Exception as error:
            return error


def same_numbers(got, want, line):
    """The error of a complex number is measured against its larger part."""
    if want.dtype.kind not in "fc":
        return np.array_equal(got, want)
    mark, limits = _MARK.match(line)[1], np.finfo(want.dtype)
    got, want, is_complex = *(np.stack([x.real, x.imag]).astype(float) for x in (got, want)), want.dtype.kind == "c"
    same = (got == want) | np.isnan(got) & np.isnan(want)
    if mark in ("", "!") or (mark == "~c" and not is_complex):
        return (same & ((np.signbit(got) == np.signbit(want)) | np.isnan(want))).all()
    sizes = np.where(np.isfinite(want), abs(want), 0)
    if mark == "~~":
        allowed = (4 if limits.bits == 16 else 32) * float(limits.eps) * sizes.max(initial=1)
    else:
        allowed = (8 if is_complex else 5) * (float(limits.eps) * sizes.max(0) + float(limits.smallest_subnormal))
    return (same | (abs(got - want) <= allowed)).all()


def _sharing(result, args):
    return [np.shares_memory(result, arg) for arg in args if isinstance(arg, np.ndarray)]


def _difference(got, want, ours, theirs, line):
    # On Windows `np.intc` is a second class for the dtype int32.
    if type(got) is not (np.int32 if type(want) is np.intc else type(want)):
        return " ".join(f"{got!r} ({type(got).__name__}) for {want!r} ({type(want).__name__})".split())
    if isinstance(want, list | tuple):
        if len(got) != len(want):
            return f"{len(got)} items for {len(want)}"
        return next(filter(None, (_difference(a, b, ours, theirs, line) for a, b in zip(got, want))), None)
    if isinstance(want, Exception):
        return None
    if not isinstance(want, np.ndarray | np.generic | float | complex):
        return None if got == want else f"{got!r} for {want!r}"
    a, b = np.asarray(got), np.asarray(want)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return f"{a.dtype}{a.shape} for {b.dtype}{b.shape}"
    if _sharing(a, ours) != _sharing(b, theirs):
        return "a view for a copy" if any(_sharing(a, ours)) else "a copy for a view"
    with np.errstate(all="ignore"):
        return None if same_numbers(a, b, line) else f"{a.tolist()} for {b.tolist()}"


class Comparison:
    def __init__(self, names, **settings):
        self.names, self.settings, self.compiled = names, settings, {}

    def faults(self, lines, args):
        if lines not in self.compiled:
            function = define(lines, self.names)
            self.compiled[lines] = tracer.function(function, strict=True, **self.settings)
        compiled, ours, theirs = self.compiled[lines], copy.deepcopy(args), copy.deepcopy(args)
        want, got = outcome(compiled.python_function, theirs), outcome(compiled, ours)
        if isinstance(got, Exception) and len(lines) > 1:
            halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
            return [fault for half in halves for fault in self.faults(half, args)] or [(lines[0], f"together, {got!r}")]
        if isinstance(got, Exception) or isinstance(want, Exception):
            got, want = [got], [want]
        found = [(line, _difference(a, b, ours, theirs, line)) for line, a, b in zip(lines, got, want)]
        found.append(("the arguments", _difference(ours, theirs, [], [], "")))
        return [(line, difference) for line, difference in found if difference]


def agree(text, *calls, signature=None, errors_allowed=False, options=None):
    """Each call is a dict of arguments. `text` is a list of lines, or a string to split at newlines and at `  |  `."""
    text = split(text) if isinstance(text, str) else text
    names = list(calls[0])
    comparison = Comparison(names, input_signature=signature, options=options)
    alone = {line: define([line], names) for line in text}
    faults, ran, raised = {}, set(), set()
    for number, call in enumerate(calls):
        args = list(call.values())
        failing = [line for line in text if isinstance(outcome(alone[line], copy.deepcopy(args)), Exception)]
        working = tuple(line for line in text if line not in failing)
        for group in [working, *((line,) for line in failing)]:
            for line, difference in comparison.faults(group, args) if group else ():
                faults.setdefault(line, f"call {number}: {difference}")
        ran.update(working)
        raised.update(failing)
    for line in () if errors_allowed else text:
        if line not in (raised if line.startswith("!") else ran):
            faults[line] = "NumPy never raises" if line.startswith("!") else "NumPy always raises"
    if faults:
        pytest.fail("\n".join(f"{line}  -->  {fault[:330]}" for line, fault in faults.items()), pytrace=False)


def sample(shape, dtype=float, seed=0):
    """Distinct enough to show a misplaced element, with ties, and exact in every sum."""
    numbers = np.random.default_rng(seed).integers(-9, 10, shape)
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return np.asarray(numbers / 4 + 1j * sample(shape, seed=seed + 100)).astype(dtype)
    return np.asarray(numbers > 0 if dtype.kind == "b" else numbers / 4 if dtype.kind == "f" else numbers).astype(dtype)
