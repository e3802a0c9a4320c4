"""Runs a generated program as NumPy, interpreted before and after the passes, as standard ONNX and as kernels.

The last two also run in the form that an exported file has.
"""

import bisect
import collections
import dataclasses
import heapq
import itertools
import linecache
import math
import os
import random
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import hypothesis
import numpy as np
from comparing import assert_same, outcome
from foreign import emulated_gpu
from guard_pages import guarded, guarded_kernels
from hypothesis import strategies as st
from platforms import BASELINE

import tracer
from tracer.backends import native
from tracer.backends.complex_pairs import on_pairs
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.runtime import session
from tracer.backends.standard import Finishing, to_onnx
from tracer.backends.standard.rewrite.stage import for_file
from tracer.backends.standard.session import start
from tracer.backends.standard.versions import DEFAULT_OPSET
from tracer.compiler.options import get_options
from tracer.ir import interpreter
from tracer.ir.passes.builtin.complex_parts import has_complex
from tracer.ir.passes.builtin.marks import without_rescues

LAYOUTS = ["C", "C", "C", "F", "reversed", "strided"]
# Refusals that docs/differences.md lists.
_DECLINED = ("may share its memory", "variables may hold", "differ in a broadcast), yet", "the loop waits for")
# NumPy's refusals of dtypes, on a path that the data do not take.
_DECLINED += ("raised UFuncTypeError", "raised TypeError: numpy boolean")
# A later call's sizes may leave a scalar where the first call had an array.
_DECLINED += ("object does not support item assignment",)
_serials = itertools.count()
TALLY = collections.Counter()


def settings(quick):
    """The same few programs in every run, unless TRACER_FUZZ_PROGRAMS asks for that many new ones."""
    count = os.environ.get("TRACER_FUZZ_PROGRAMS")
    return hypothesis.settings(
        max_examples=int(count or quick),
        derandomize=not count,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )


def cases(program):
    # Hypothesis's own choices can be shrunk, but lean so far towards simple ones that a seed finds more.
    shrinkable = st.randoms(use_true_random=False)
    return st.one_of(shrinkable, *[st.integers(0, 2**60).map(random.Random) for _ in range(4)]).map(program)


class Given(NamedTuple):
    """An array argument, and how it lies in memory."""

    values: np.ndarray
    layout: str = "C"

    def __repr__(self):
        return f"{self.values.dtype}{list(self.values.shape)} {self.layout}"

    def laid_out(self, at_start=False):
        x = self.values
        if self.layout == "strided":
            return guarded(np.repeat(x, 2, -1), at_start)[..., 1 - at_start :: 2]
        turn = {"C": lambda x: x, "F": np.transpose, "reversed": np.flip}[self.layout]
        return turn(guarded(turn(x), at_start))


def fresh(call, at_start=False):
    return [x.laid_out(at_start) if isinstance(x, Given) else x for x in call]


def executed(source, names):
    """The globals that the source leaves, which has a file's name so that it can be rewritten."""
    file, scope = f"<program {next(_serials)}>", {"np": np, "__name__": "program"} | names
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), scope)
    return scope


def define(source):
    return executed(source, {x.__name__: x for x in (bisect, collections, heapq, math)})["program"]


@dataclasses.dataclass
class Case:
    source: str
    calls: list
    processor: str = "host"
    guards_start: bool = False
    declares_sizes: bool = False
    # Words of the refusals that this kind of program may meet, beside those that any may.
    refusals: tuple[str, ...] = ()

    def __repr__(self):
        return f"\n{self.source}{self.calls}, {self.processor}, {self.guards_start}, {self.declares_sizes}"


def choices(table):
    """The templates of a table, which has several on a line."""
    return [line.strip() for line in table.strip().replace("  |  ", "\n").splitlines()]


def draw_case(rng, source, calls):
    processors = ["host", "host", "tiny cache", "baseline"]
    return Case(source, calls, rng.choice(processors), rng.random() < 0.3, rng.random() < 0.15)


def _target(processor):
    tiny_cache = dataclasses.replace(host_target(), last_cache_bytes=1024)
    return {"host": host_target(), "tiny cache": tiny_cache, "baseline": BASELINE}[processor]


def _agrees(engine, function, case, call, wanted):
    arguments = fresh(call, case.guards_start)
    (got, error), (want, wanted_error, written) = outcome(function, arguments), wanted
    try:
        assert error == wanted_error
        assert_same((got, arguments), (want, written))
    except AssertionError as fault:
        raise AssertionError(f"{engine} differs from NumPy for {call}: {fault}") from None


def _interpreted(compiled, graph):
    def run(*inputs):
        # The calls into Python may follow the inputs. Here those are only what an interrupt would run.
        return [np.array(x) for x in interpreter.run(graph, *inputs[: len(graph.inputs)])]

    call = compiled._last.with_run(run)
    return lambda *arguments: call(compiled.python_function, arguments)


def _as_file(compiled, is_native, folder):
    graph = without_rescues(compiled._last.compiled.optimized)
    written, _ = for_file(graph, get_options(), DEFAULT_OPSET, is_native)
    kernels, library = native.compiled(written, {}) if is_native else None, Path(folder, "kernels.so")
    finishing = Finishing(True, kernels.lowerings if kernels else {}, is_file=True)
    model = to_onnx(kernels.graph if kernels else written, None, finishing)
    if kernels:
        library.write_bytes(kernels.library)
    loaded = start(model.SerializeToString(), library=library if kernels else None)

    def run(*inputs):
        feeds = {value.name: np.array(x, order="C") for value, x in zip(model.graph.input, inputs)}
        return loaded.run(None, feeds)[: len(graph.outputs)]

    call = compiled._last.with_run(on_pairs(graph, run) if has_complex(graph) else run)
    return lambda *arguments: call(compiled.python_function, arguments)


def _is_too_slow_as_standard(case):
    """These become loops over the elements, each step of which takes microseconds or copies the array."""
    is_large = any(x.values.size > 5000 for x in case.calls[0] if isinstance(x, Given))
    return is_large and ("accumulate" in case.source or ".at(" in case.source)


def _signature(case):
    def declared(x):
        return tracer.Spec(tuple(f"n{n}" if n > 4 else n for n in x.values.shape), x.values.dtype)

    return [declared(x) if isinstance(x, Given) else None for x in case.calls[0]] if case.declares_sizes else None


def _require_declined(case, refusal):
    if not any(words in str(refusal) for words in _DECLINED + case.refusals):
        raise refusal
    TALLY["calls declined"] += 1


def check_on_gpu(case):
    """As `check`, for GPU kernels: as they are tuned, and as they are for arrays far larger or smaller than these."""
    plain, signature = define(case.source), _signature(case)
    for tuning in "as shipped", "one thread" if case.processor == "baseline" else "grids":
        function = tracer.function(plain, input_signature=signature, **emulated_gpu.settings())
        with (
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
            emulated_gpu.tuned(tuning),
            emulated_gpu.any_gpu(case.guards_start, 2 if case.processor == "tiny cache" else 1 << 31),
        ):
            for call in case.calls[: 1 if signature else None]:
                arguments = fresh(call)
                try:
                    _agrees(f"a GPU kernel ({tuning})", function, case, call, (*outcome(plain, arguments), arguments))
                except tracer.TraceError as refusal:
                    _require_declined(case, refusal)
                    return False
    return True


def check(case, passes=()):
    """Whether the program compiled, rather than met a refusal that it may."""
    plain, signature = define(case.source), _signature(case)
    settings = {"strict": True, "passes": passes, "input_signature": signature}
    kernels = tracer.function(plain, **settings)
    standard = tracer.function(plain, options={"kernels": False}, **settings)
    with (
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(session, "host_target", lambda: _target(case.processor)),
        guarded_kernels(case.guards_start),
    ):
        TALLY["programs"] += 1
        for call in case.calls[: 1 if signature else None]:
            arguments = fresh(call)
            wanted = *outcome(plain, arguments), arguments
            try:
                _agrees("a kernel", kernels, case, call, wanted)
                if not _is_too_slow_as_standard(case):
                    _agrees("standard ONNX", standard, case, call, wanted)
            except tracer.TraceError as refusal:
                _require_declined(case, refusal)
                return False
            TALLY["calls that raise" if wanted[1] else "calls that return"] += 1
            for name in () if wanted[1] or not kernels._last else ("traced", "optimized"):
                graph = getattr(kernels._last.compiled, name)
                _agrees(f"the {name} graph", _interpreted(kernels, graph), case, call, wanted)
            if not wanted[1] and kernels._last and not _is_too_slow_as_standard(case) and call is case.calls[0]:
                for engine in ("a standard file", "a native file"):
                    with tempfile.TemporaryDirectory() as folder:
                        _agrees(engine, _as_file(kernels, "native" in engine, folder), case, call, wanted)
    return True
