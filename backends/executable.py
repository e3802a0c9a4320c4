"""Picks the back end for a graph, and loads the graph into it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tracer.backends.complex_pairs import on_pairs, paired_strides
from tracer.backends.errors import ProviderError
from tracer.backends.kernels.rewrite.large_sizes import with_large_sizes
from tracer.backends.numbers import Numbers, Run
from tracer.backends.providers import Provider, on_cpu, resolve, why_outdated
from tracer.backends.stores import Donation, in_place_of
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import Array, Graph
from tracer.ir.interpreter import Interpreter
from tracer.ir.passes.builtin.complex_parts import has_complex, is_complex, split_complex
from tracer.ir.passes.builtin.marks import without_rescues
from tracer.ir.passes.custom import NamedPass
from tracer.ir.primitives.routines import Decomposition

if TYPE_CHECKING:
    from tracer.backends.kernels.schedule.program import Program
    from tracer.backends.runtime.binary import Binary
    from tracer.backends.standard import Finishing
    from tracer.backends.standard.placement import Placed


_AS_KERNELS = "CPUExecutionProvider, as fused kernels"


class Executable(NamedTuple):
    """`run` takes the graph's inputs, and then the table of host functions if the trace has any.

    With `placed`, which tells where each node runs, it is for a device, and takes device arrays too.
    """

    run: Callable[..., Sequence[Array]]
    where: str
    program: Program | None = None
    placed: Callable[[], list[Placed]] | None = None
    # `KernelSession.entered_directly`, where there is one that can stand for `run`.
    entered_directly: Callable[..., Run] | None = None
    # It gives what `restored` can load in another process, or None.
    saved: Callable[[], Binary | None] = lambda: None

    def routines_in_python(self) -> set[int]:
        """The ids of the nodes, such as sorts, for which kernels call NumPy."""
        if self.program is None:
            return set()
        from tracer.backends.kernels.schedule.descriptions import routines_in_python

        return routines_in_python(self.program)

    def run_with(self, numbers: Numbers) -> Run:
        """The fastest function that does what `run` does, but with these numbers in place of arrays."""
        run = numbers.around(self.run)
        return self.entered_directly(numbers, run) if self.entered_directly else run

    @property
    def in_place(self) -> Collection[int]:
        """The positions of the inputs that a run writes to."""
        return self.program.donation.outputs if self.program else ()


def finishing(
    remaps: bool, passes: Sequence[NamedPass], calls: Mapping[int, Any] | None = None, opset: int | None = None
) -> Finishing:
    """What is done to a graph's ONNX model. `onnx_ir` is imported only for passes, or for loaded models to inline."""
    from tracer.backends.standard import Finishing
    from tracer.backends.standard.lowering.rotations import lower_decomposition

    models = {slot: call for slot, call in (calls or {}).items() if not isinstance(call, Decomposition)}
    own = {n: functools.partial(lower_decomposition, call) for n, call in (calls or {}).items() if n not in models}
    if not passes and not models:
        return Finishing(remaps, own, opset=opset)
    from tracer.backends.models.finishing import edited

    made = edited(remaps, passes, models, opset)
    return made._replace(callbacks={**made.callbacks, **own})


def restored(binary: Binary, load_again: Callable[[], Run]) -> Executable:
    """What another process has compiled. Its graph is loaded again only for sizes that the code does not serve."""
    from tracer.backends.runtime.session import Session

    session = Session(binary, smaller=_on_first_need(load_again))
    return Executable(session.run, _AS_KERNELS, None, None, session.entered_directly)


def _on_first_need(load_run: Callable[[], Run]) -> Run:
    loaded = functools.cache(load_run)
    return lambda *arguments: loaded()(*arguments)


def why_no_kernels() -> str | None:
    from tracer.backends.runtime.session import obstacle

    return obstacle()


def interpreted(graph: Graph) -> Executable:
    """For a graph that runs too seldom, or is too small, to be worth compiling."""

    def run(*arguments: Any) -> list[Array]:
        arrays, machine = arguments[: len(graph.inputs)], Interpreter(*arguments[len(graph.inputs) :])
        machine.sizes.update((symbol, arrays[n].shape[axis]) for symbol, (n, axis) in graph.input_symbols().items())
        return machine.call(graph, arrays)

    return Executable(run, "the interpreter")


def load(
    graph: Graph,
    kernels: bool,
    providers: Sequence[Provider] | None,
    examples: Mapping[Symbol, int],
    strides: Mapping[int, Shape],
    offer: Donation,
    remaps: bool = False,
    passes: Sequence[NamedPass] = (),
    kept: Collection[int] = (),
    gpu_kernels: bool = False,
) -> Executable:
    """A back end may leave an input in `offer` alone, and give its new contents as it gives any output.

    `passes` run on the graph's standard ONNX model, so with any, that is what runs. The outputs at the positions in
    `kept` may come as device arrays.
    """
    from tracer.backends.runtime.session import KernelSession

    if has_complex(graph):
        strides, kept = paired_strides(graph, strides), [n for n in kept if not is_complex(graph.outputs[n])]
        settings = kernels, providers, examples, strides, offer, remaps, passes, kept, gpu_kernels
        real = load(split_complex(graph), *settings)
        dtypes = {position: value.dtype for position, value in enumerate(graph.outputs) if is_complex(value)}
        directly = functools.partial(real.entered_directly, as_complex=dtypes) if real.entered_directly else None
        return Executable(on_pairs(graph, real.run), real.where, real.program, real.placed, directly)

    if kernels and on_cpu(providers) and not passes and not why_no_kernels():
        general, large = (graph, examples, strides), with_large_sizes(graph, examples, strides)

        def load_general() -> Callable[..., Sequence[Array]]:
            other = KernelSession(*general, session.program.donation)
            return in_place_of(other.run, session.program.donation.without(other.program.donation.outputs).outputs)

        session = KernelSession(*(large or general), offer, smaller=_on_first_need(load_general) if large else None)
        return Executable(session.run, _AS_KERNELS, session.program, None, session.entered_directly, session.saved)
    from tracer.backends.standard import HybridSession, Session
    from tracer.backends.standard.hybrid import calls_python

    if reason := why_outdated():
        raise ProviderError(f"{reason}. Upgrade it, or use kernels: the default options, the CPU, and no `OnnxPass`.")
    graph = without_rescues(graph)
    count, is_hybrid = len(graph.inputs), any(map(calls_python, graph.nodes))
    start: Callable[..., Session] = Session
    if gpu_kernels and not on_cpu(providers) and not passes:
        from tracer.backends.gpu.session import GpuSession, driver_for

        if driver := driver_for(resolve(providers)[0]):
            start = functools.partial(GpuSession, driver, examples)
    how = graph, providers, finishing(remaps, passes), kept
    standard: Any = HybridSession(*how, start) if is_hybrid else start(*how)

    def run(*arguments: Any) -> Any:
        return standard(arguments[:count], *arguments[count : count + is_hybrid])

    why = ""
    if kernels and on_cpu(providers):
        why = f" ({f'the pass {passes[0].label} works on those' if passes else why_no_kernels()})"
    fused = "" if start is Session else "fused kernels and "
    where = f"{', '.join(standard.providers)}, as {fused}standard ONNX operators{why}"
    return Executable(run, where, placed=None if on_cpu(providers) else standard.placed)
