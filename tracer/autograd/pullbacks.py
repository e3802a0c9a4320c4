"""The gradient of one call, from the IR's rules. It is traced once for each kind of call, and then interpreted.

Compiling would cost more than most single operations ever take.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tracer.compiler.entry import MISS, Blueprint, Entry, running
from tracer.compiler.pipeline import Pipeline
from tracer.errors import TraceError, located
from tracer.frontend.attempt import Refused, collector_paused
from tracer.frontend.core.dispatch import FUNCTIONS, leaves, mapped
from tracer.frontend.core.paths import VALUES, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.objects.boundary import Library
from tracer.frontend.objects.inputs import History
from tracer.frontend.recording.effects import Effects
from tracer.frontend.recording.recording import Recording
from tracer.transforms import steps

_MOST_KINDS, _MOST_TRACES = 1024, 32


def with_leaves(tree: object, replacements: dict[int, Any]) -> Any:
    """`tree`, with other leaves at some positions."""
    positions = iter(range(2**62))
    return mapped(lambda leaf: replacements.get(next(positions), leaf), tree)


class _WithoutEffects(Effects):
    """Leaves effects out of the trace, since the real call has already had them."""

    leaves_out = True

    def perform(self, function: object, args: object, kwargs: object, what: str, lasts: bool = True) -> None:
        pass

    def append(self, target: Path, item: object) -> None:
        pass

    def _begin(self, what: str) -> None:
        refuse(f"{what} would not give the same again")


def _traced(call: tuple[Any, ...], wanted: Sequence[int], chosen: Sequence[int], repeats: bool, past: History) -> Entry:
    def begin(library: Library) -> Recording:
        trace = Recording("pullback", library, past, strict=True, strips_debugging=False)
        trace.effects, trace.is_taped = _WithoutEffects(trace), True
        return trace

    def run(trace: Recording) -> None:
        function, operands, seeds = (trace.admit(x, VALUES.item(n).named(f"operand{n}")) for n, x in enumerate(call))
        flat = list(leaves(operands := mapped(trace.plain, operands)))
        watched, copies = FUNCTIONS[steps.watch]([flat[n] for n in wanted])
        args, kwargs = with_leaves(operands, dict(zip(wanted, copies)))
        results = list(leaves(mapped(trace.plain, function(*args, **kwargs))))
        results = [tensor(results[n], seed.dtype) for n, seed in zip(chosen, seeds)]
        found = FUNCTIONS[steps.pull_back](watched, results, seeds)
        trace.graph.outputs = [x.value for x in (*found, *(results if repeats else ()))]

    pipeline = Pipeline({"disable_meta_optimizer": True})
    trace, _ = pipeline.trace(call[0], begin, run)
    body = running(trace, [*map(trace.guards.code, trace.inputs.paths)], "results")
    return Entry(Blueprint(trace.guards, [*body, "return results"]), pipeline.interpret(pipeline.optimize(trace.graph)))


@functools.lru_cache(_MOST_KINDS)
def _cache(*kind: Hashable) -> tuple[History, list[Entry]]:
    return History(), []


def pull_back(
    function: Callable[..., Any],
    operands: tuple[Any, dict[str, Any]],
    wanted: Sequence[int],
    chosen: Sequence[int],
    seeds: Sequence[Any],
    what: str,
    repeats: bool = False,
) -> list[Any]:
    """The cotangents of the `wanted` leaves of the arguments, given those of the `chosen` leaves of the result.

    With `repeats`, those leaves of the result follow, computed again.
    """
    call = function, operands, tuple(np.asarray(seed, order="C") for seed in seeds)
    ranks: list[Any] = [x.ndim if isinstance(x, np.ndarray) else type(x) for x in leaves(operands)]
    history, entries = _cache(what, tuple(wanted), tuple(chosen), repeats, *ranks)
    for entry in entries:
        if (found := entry.call(None, call)) is not MISS:
            return list(found)
    try:
        with collector_paused():
            entry = _traced(call, wanted, chosen, repeats, history)
    except Refused as refusal:
        raise TraceError(located(f"no gradient passes through {what}: {refusal.reason}", refusal.source)) from None
    entries[:] = [entry, *entries[: _MOST_TRACES - 1]]
    return list(entry.call(None, call))
