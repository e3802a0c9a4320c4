"""Compares lines of NumPy code, run with and without the decorator.

A line is an expression, or statements and then an expression, joined by `;`. It may begin with a mark:

    ~   a function that is right to a few units in the last place
    ~~  a sum that may be reordered
    !   NumPy raises in some call, and so must we

Unmarked lines agree bit for bit. Types, dtypes, shapes, and sharing of memory with the arguments always agree.
"""

import copy
import itertools
import linecache
import math
import warnings

import numpy as np
import pytest

import tracer

_serials = itertools.count()


def _define(lines, names):
    body = []
    for line in lines:
        *statements, expression = line.lstrip("~! ").split("; ")
        body += [*statements, f"results.append(({expression}))"]
    source = "\n    ".join([f"def lines({', '.join(names)}):", "results = []", *body, "return results\n"])
    file, scope = f"<lines {next(_serials)}>", {"np": np, "math": math, "__name__": "lines"}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    return scope["lines"]


def _outcome(function, args):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            return function(*args)
        except Exception as error:
            return error


def _same_numbers(got, want, line):
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    if not line.startswith("~"):
        return ((got == want) & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)).all()
    limits, got, want = np.finfo(want.dtype), got.astype(float), want.astype(float)
    if line.startswith("~~"):
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        return np.allclose(got, want, 0, (4 if limits.bits == 16 else 32) * float(limits.eps) * scale, equal_nan=True)
    return np.allclose(got, want, 5 * float(limits.eps), 5 * float(limits.smallest_subnormal), equal_nan=True)


def _sharing(result, args):
    return [np.shares_memory(result, arg) for arg in args if isinstance(arg, np.ndarray)]


def _difference(got, want, ours, theirs, line):
    if type(got) is not type(want):
        return f"{got!r} ({type(got).__name__}) for {want!r} ({type(want).__name__})"
    if isinstance(want, list | tuple):
        if len(got) != len(want):
            return f"{len(got)} items for {len(want)}"
        return next(filter(None, (_difference(a, b, ours, theirs, line) for a, b in zip(got, want))), None)
    if isinstance(want, Exception):
        return None
    if not isinstance(want, np.ndarray | np.generic | float):
        return None if got == want else f"{got!r} for {want!r}"
    a, b = np.asarray(got), np.asarray(want)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return f"{a.dtype}{a.shape} for {b.dtype}{b.shape}"
    if _sharing(a, ours) != _sharing(b, theirs):
        return "a view for a copy" if any(_sharing(a, ours)) else "a copy for a view"
    with np.errstate(all="ignore"):
        return None if _same_numbers(a, b, line) else f"{a.tolist()} for {b.tolist()}"


class _Comparison:
    def __init__(self, names, signature):
        self.names, self.signature, self.compiled = names, signature, {}

    def faults(self, lines, args):
        if lines not in self.compiled:
            function = _define(lines, self.names)
            self.compiled[lines] = tracer.function(function, strict=True, input_signature=self.signature)
        compiled, ours, theirs = self.compiled[lines], copy.deepcopy(args), copy.deepcopy(args)
        want, got = _outcome(compiled.python_function, theirs), _outcome(compiled, ours)
        if isinstance(got, Exception) and len(lines) > 1:
            halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
            return [fault for half in halves for fault in self.faults(half, args)] or [(lines[0], f"together, {got!r}")]
        if isinstance(got, Exception) or isinstance(want, Exception):
            got, want = [got], [want]
        found = [(line, _difference(a, b, ours, theirs, line)) for line, a, b in zip(lines, got, want)]
        found.append(("the arguments", _difference(ours, theirs, [], [], "")))
        return [(line, difference) for line, difference in found if difference]


def _agree(text, *calls, signature=None, errors_allowed=False):
    """Each call is a dict of arguments. `text` is a list of lines, or a string to split at newlines and at `  |  `."""
    if isinstance(text, str):
        text = [line.strip() for line in text.replace("  |  ", "\n").splitlines() if line.strip()]
    names = list(calls[0])
    comparison, alone = _Comparison(names, signature), {line: _define([line], names) for line in text}
    faults, ran, raised = {}, set(), set()
    for number, call in enumerate(calls):
        args = list(call.values())
        failing = [line for line in text if isinstance(_outcome(alone[line], copy.deepcopy(args)), Exception)]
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


def _sample(shape, dtype=float, seed=0):
    """Distinct enough to show a misplaced element, with ties, and exact in every sum."""
    numbers = np.random.default_rng(seed).integers(-9, 10, shape)
    dtype = np.dtype(dtype)
    return np.asarray(numbers > 0 if dtype.kind == "b" else numbers / 4 if dtype.kind == "f" else numbers).astype(dtype)


def _arguments(n):
    indices = np.random.default_rng(n).integers(0, max(n, 1), n)
    return {"v": _sample(n), "w": _sample(n, seed=1), "m": _sample((n, 3), seed=2), "i": indices}


@pytest.fixture
def agree():
    return _agree


@pytest.fixture
def sample():
    return _sample


@pytest.fixture(params=["varying", "free"])
def agree_at_any_size(request):
    """Lines over vectors `v` and `w`, a matrix `m` of three columns and indices `i`, all of one length."""
    if request.param == "varying":
        return lambda text: _agree(text, *map(_arguments, (5, 7, 8)))
    vector = tracer.Spec(("n",), float)
    signature = [vector, vector, tracer.Spec(("n", 3), float), tracer.Spec(("n",), int)]
    return lambda text: _agree(text, *map(_arguments, (6, 1, 0, 9)), signature=signature)
