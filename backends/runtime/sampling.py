"""Breaks kernels down by statement. Reading a clock would swamp a short one, so a thread looks at where they are."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Sequence

from tracer.backends.kernels.llvm.builder import I64, PTR, VOID, Module
from tracer.backends.kernels.llvm.jit import MachineCode, host_target
from tracer.backends.kernels.schedule import descriptions
from tracer.backends.kernels.schedule.fusion import Stage
from tracer.backends.kernels.schedule.program import Action, Kernel, Product, Program, flattened
from tracer.backends.kernels.schedule.terms import Nest
from tracer.backends.profiling import Part
from tracer.backends.systems import HOST

_PAUSE_MICROSECONDS = 50


@functools.cache
def _sampler() -> MachineCode:
    """`sample(mark, counts, stop)`. Native, since a thread that needs the GIL would see only the starts of runs."""
    module = Module(host_target())
    fn = module.define("sample", VOID, [PTR, PTR, PTR], exported=True)
    mark, counts, stop = fn.args
    with fn.repeat_while(lambda: stop.load_atomic().eq(0)):
        count = counts.at(mark.load_atomic(), "i64")
        count.store(count.load(I64) + 1)
        HOST.sleep(fn, _PAUSE_MICROSECONDS)
    fn.returns()
    return MachineCode(module)


class Sampling:
    """`mark` is the address of the word that tells which of `marked` is running, counted from 1."""

    def __init__(self, program: Program, marked: Sequence[Nest | Action | Product], mark: int) -> None:
        self._program, self._marked = program, marked
        self._counts, self._stop = (ctypes.c_int64 * (len(marked) + 1))(), (ctypes.c_int64 * 1)()
        self._code = _sampler()
        sample = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(self._code.address("sample"))
        self._thread = threading.Thread(target=sample, args=(mark, self._counts, self._stop), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop[0] = 1
        self._thread.join()

    def _part(self, statement: Nest | Action | Product, weight: float) -> Part:
        text = descriptions.describe(statement, self._program)[1]
        if not isinstance(statement, Nest):
            return Part(text, [statement.node], weight, descriptions.enters_python(statement))
        stage = statement.origin
        nodes = [*(x.node for x in stage.results if x.node), *stage.fused] if isinstance(stage, Stage) else []
        return Part(text, list(dict.fromkeys(nodes)), weight)

    def parts(self) -> dict[str, list[Part]]:
        counts = dict.fromkeys(self._marked, 0)
        for statement, count in zip(self._marked, self._counts[1:]):
            counts[statement] += count
        found = {}
        for number, step in enumerate(self._program.steps):
            if isinstance(step, Kernel):
                own = [s for s in flattened(step.block) if isinstance(s, Nest | Action | Product) and s in counts]
                # A kernel too short to be caught at all is shared out evenly.
                weights = [counts[s] for s in own] if any(map(counts.get, own)) else [1] * len(own)
                found[f"kernel{number}"] = [self._part(s, weight) for s, weight in zip(own, weights) if weight]
            else:
                found[f"product{number}"] = [self._part(Action(step.node, []), 1)]
        return found
