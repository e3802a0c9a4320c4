"""Decides how a call's writes reach each of the caller's arrays.

The graph writes an array in place if it can. If it cannot, and the function writes only part of the array, the slices
that every run writes are stored. Failing that, the graph works on a snapshot, and what differs from it is stored.

A call that fails is run again in Python, on its arguments as they were. So where a check may follow a write, only an
array of which few elements are written is written in place, and the kernel saves those elements first.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tracer.backends.stores import ChangeWriter, Donation, WindowWriter, Writer, written_windows
from tracer.backends.strides import is_nested
from tracer.compiler.touches import Touches
from tracer.frontend.core.paths import Call
from tracer.frontend.core.storage import Storage
from tracer.frontend.objects.inputs import OutsideArray
from tracer.frontend.recording.effects import Effects
from tracer.frontend.recording.recording import Recording
from tracer.ir import dims
from tracer.ir.graph import Graph
from tracer.ir.primitives import has_effect

_WHOLE = Writer()


class Writes:
    """The plan for one compiled call.

    `outputs` maps the storage of each written array to the position of the graph output with its new contents.
    With `has_kernels`, kernels will run the graph, which can take an array in any layout and undo their writes.
    """

    def __init__(
        self, trace: Recording, outputs: Mapping[Storage, int], graph: Graph, has_kernels: bool = False
    ) -> None:
        self._trace = trace
        arrays = {x.position: x for x in trace.inputs.arrays if x.storage in outputs and x.position is not None}
        # These cannot be stored whole: another thread may be writing the rest, or an effect stores them mid-run.
        partial = [n for n, x in arrays.items() if not x.storage.is_covered or x.is_stored_midway]
        blended = [n for n in partial if arrays[n].storage.is_blended]
        inputs, contents = trace.inputs, {n: graph.outputs[outputs[x.storage]] for n, x in arrays.items()}
        touches = Touches(graph, inputs.first_sizes | trace.examples)
        sparse = {n for n in arrays if has_kernels and n not in blended and touches.writes_few(n, contents[n])}
        may_fail = not _cannot_fail_after_writing(graph, trace.effects)
        # To convert an array pays only if much of it is read.
        unconverted = {n: x for n, x in inputs.unconverted_strides.items() if has_kernels and touches.reads_few(n)}
        direct = {n for n, x in arrays.items() if x.is_direct and not x.is_lent and (n in sparse or not may_fail)}
        # An array with gaps would be copied for each call into Python that may have to store it.
        for n in () if any(x.is_stored_midway for x in arrays.values()) else sorted(sparse - direct):
            if (strides := inputs.strides.get(n) or unconverted.get(n)) and self._can_write(arrays[n], strides):
                direct.add(n)
        offered = {n: outputs[x.storage] for n, x in arrays.items() if n in direct}
        self.offer = Donation(offered, partial, may_fail).without(blended)
        unconverted = {n: strides for n, strides in unconverted.items() if n not in arrays or n in direct}
        # A store in mid-run, before a callback, would put old elements in the slices that are written later.
        sliced = () if _calls_python(graph) else (n for n in partial if n not in blended)
        ends = {n: (graph.inputs[n], contents[n]) for n in sliced}
        self._windows = {n: found for n, (old, new) in ends.items() if (found := written_windows(old, new))}
        self._compared = [n for n in partial if n not in self._windows]
        used = {*graph.outputs, *(value for node in graph.nodes for value in node.reads())}
        # An input that only gives its shape, such as a byte-swapped field that nothing reads, is not converted.
        unread = (n for n in inputs.converted if graph.inputs[n] not in used and n not in arrays)
        blanks = {n: Call(np.empty_like, inputs.converted[n], graph.inputs[n].dtype, "C") for n in unread}
        self._replaced = blanks | {n: inputs.converted[n] for n in unconverted}
        # A snapshot is in C order, unless the graph might have taken the array itself.
        reordered = [n for n in self._compared if n not in self.offer.outputs]
        self.strides = {n: strides for n, strides in (inputs.strides | unconverted).items() if n not in reordered}

    def _can_write(self, array: OutsideArray, strides: dims.Shape) -> bool:
        """Whether a kernel can write an array with these strides where it lies. Adds a guard if that may change."""
        path, rising = array.storage.path, tuple(axis for axis, step in enumerate(strides) if not isinstance(step, int))
        if array.is_lent or array.memory is None or not path or not is_nested(array.memory, rising):
            return False
        if dims.symbols(*strides, *array.initial.shape):
            self._trace.guards.require(Call(is_nested, path, rising), "is", True, f"{path.label} keeps its layout")
        return True

    def prepare(self, inputs: Sequence[str], in_place: Collection[int]) -> tuple[list[str], list[str]]:
        """The lines that define the `Writer` of each array, and `inputs` with snapshots in their places."""
        trace, lines, code = self._trace, [], self._trace.guards.code
        given = [code(self._replaced[n]) if n in self._replaced else x for n, x in enumerate(inputs)]
        # An effect may store an array that the trace has not written to by its end, as on a branch that raises.
        for n in (x.position for x in trace.inputs.arrays if x.is_written or trace.effects.hosts):
            if n in self._compared and n not in in_place:
                lines.append(f"writer{n} = {code(ChangeWriter)}({given[n]}, {n in self.strides})")
                given[n] = f"writer{n}.snapshot"
            elif n is not None:
                is_sliced = n in self._windows and n not in in_place
                lines.append(f"writer{n} = {code(WindowWriter(self._windows[n]) if is_sliced else _WHOLE)}")
        return lines, given


def _calls_python(graph: Graph) -> bool:
    """Whether a run that is not interrupted may call Python."""
    return "callback" in Graph(nodes=[x for x in graph.nodes if x.op != "on_interrupt"]).op_counts()


def _cannot_fail_after_writing(graph: Graph, effects: Effects) -> bool:
    """Whether no check follows a write in place, which only an update or a region makes."""
    may_have_written, fallible = False, effects.fallible | effects.uncertain
    for node in graph.nodes:
        may_have_written |= node.op in ("update_slice", "scatter") or bool(node.regions)
        inner = Graph(nodes=[node]).walk() if may_have_written and has_effect(node) else ()
        if any(x.op == "assert" or (x.op == "callback" and x.attrs["slot"] in fallible) for x in inner):
            return False
    return True
