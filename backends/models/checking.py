"""Compares two models on sample inputs."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from tracer.backends.errors import ModelError, RunError
from tracer.backends.models.facts import Facts
from tracer.backends.models.running import open_session
from tracer.backends.standard.session import run_within
from tracer.ir import dims
from tracer.ir.graph import DTYPES

# Differences are measured against the largest value of an output.
_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-9}
_MOST_ELEMENTS = 1 << 27
# Made-up inputs may keep a loop going for ever.
_MOST_SECONDS = 60


class Outcome(enum.Enum):
    SAME = enum.auto()
    UNCHECKED = enum.auto()
    DIFFERENT = enum.auto()


class Verdict(NamedTuple):
    outcome: Outcome
    detail: str


def _samples(model: ir.Model) -> Iterator[dict[str, Any]]:
    """Small sizes that differ, then sizes that suit images, then ones. Integers are safe as indices, or as sizes."""
    facts, random = Facts(model), np.random.default_rng(0)
    inputs = {value.name or "": facts[value] for value in model.graph.inputs if value.const_value is None}
    for name, (type, shape, _) in inputs.items():
        if type is None or shape is None or (type.numpy() not in DTYPES.values() and type != ir.DataType.STRING):
            raise ModelError(f"there are no sample values for the input {name!r}")
    places = [(dims.as_symbol(size), axis) for fact in inputs.values() for axis, size in enumerate(fact.shape or ())]
    axes = {symbol: axis for symbol, axis in reversed(places) if symbol}
    choices = [{symbol: 2 + n % 4 for n, symbol in enumerate(axes)}]
    choices += [{symbol: size if axis else 1 for symbol, axis in axes.items()} for size in (64, 224, 1)]
    for attempt, sizes in enumerate(choices):
        shapes = {name: [dims.evaluate(size, sizes) for size in fact.shape or ()] for name, fact in inputs.items()}
        if sum(map(math.prod, shapes.values())) > _MOST_ELEMENTS:
            continue
        feeds = {}
        for name, fact in inputs.items():
            dtype, size = fact.dtype.numpy() if fact.dtype else np.dtype(object), shapes[name]
            if dtype.kind in "fc":
                feeds[name] = np.asarray(random.standard_normal(size) if attempt < 3 else random.random(size), dtype)
            else:
                numbers = np.asarray(random.integers(attempt == 3, 2, size))
                feeds[name] = numbers.astype(dtype) if dtype.kind in "biu" else numbers.astype(str).astype(object)
        yield feeds


def _run(session: Any, feeds: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(zip((output.name for output in session.get_outputs()), run_within(_MOST_SECONDS, session, feeds)))
    except (RunError, TimeoutError) as error:
        raise ModelError(str(error)) from None


def _compare(expected: Mapping[str, Any], found: Mapping[str, Any], loosely: bool) -> tuple[str | None, float]:
    """What differs, if anything, and the largest difference that does not count."""
    if list(expected) != list(found):
        return f"the outputs are {', '.join(found)}, not {', '.join(expected)}", 0
    largest, pending = 0.0, [(name, expected[name], found[name]) for name in expected]
    for name, a, b in pending:
        if isinstance(a, list | dict):
            if type(a) is not type(b) or len(a) != len(b) or (isinstance(a, dict) and set(a) != set(b)):
                return f"the output {name!r} has other items", 0
            keys: Any = a if isinstance(a, dict) else range(len(a))
            pending += [(name, a[key], b[key]) for key in keys]
            continue
        a, b = (np.asarray(x, np.float32 if type(x) is float else None) for x in (a, b))
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"the output {name!r} is {b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}", 0
        exact = ~np.isfinite(a) | ~np.isfinite(b) if a.dtype.kind == "f" else np.ones(a.shape, bool)
        if not np.array_equal(a[exact], b[exact], equal_nan=a.dtype.kind == "f"):
            return f"the output {name!r} has other values", 0
        if not exact.all():
            difference = float(np.abs(a[~exact].astype(np.float64) - b[~exact]).max())
            if difference > _TOLERANCE[2 if loosely else a.itemsize] * float(np.abs(a[~exact]).max()):
                return f"the output {name!r} differs by up to {difference:.3g}", 0
            largest = max(largest, difference)
    return None, largest


def check(path: Path, original: ir.Model, result: ir.Model, loosely: bool = False) -> Verdict:
    """`original` is the model at `path`. With `loosely`, floats need only agree as float16 does."""
    try:
        session, problem = open_session(original, path), "its inputs are too large"
        for feeds in _samples(original):
            try:
                expected = _run(session, feeds)
                break
            except ModelError as error:
                problem = f"the original fails on sample inputs: {error}"
        else:
            return Verdict(Outcome.UNCHECKED, problem)
    except ModelError as error:
        return Verdict(Outcome.UNCHECKED, f"the original cannot be run: {error}")
    try:
        difference, largest = _compare(expected, _run(open_session(result), feeds), loosely)
    except ModelError as error:
        return Verdict(Outcome.DIFFERENT, f"onnxruntime runs the original, but not the result: {error}")
    if difference is None:
        return Verdict(Outcome.SAME, f"the largest difference is {largest:.3g}")
    if _compare(expected, _run(session, feeds), loosely)[0]:
        return Verdict(Outcome.UNCHECKED, "the original's outputs vary from run to run")
    return Verdict(Outcome.DIFFERENT, difference)
