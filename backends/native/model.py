"""Compiles the kernels of a native file, and gives the lowerings that write them into the model."""

from __future__ import annotations

import functools
import hashlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.operators import Code
from tracer.backends.kernels.cpu.tactics import CpuTactics
from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.schedule.program import Kernel
from tracer.backends.kernels.target import Target
from tracer.backends.native.linking import linked
from tracer.backends.native.operators import Operator, registration
from tracer.backends.native.processors import Baseline, baseline
from tracer.backends.native.stretches import lowered, operator_of, planned
from tracer.backends.standard.lowering.emitter import Tensor
from tracer.ir.dims import Symbol
from tracer.ir.graph import FLOAT64, Graph, Node
from tracer.ir.passes.builtin.complex_parts import split_complex

# A free size is taken to be at least this, since people export with small examples. Where a product has few rows after
# all, onnxruntime's loses less than ours does where it has many.
_LEAST_TYPICAL_SIZE, _LEAST_ROWS = 256, 1024


class Native(NamedTuple):
    """`graph` is to be written with `lowerings` for its callbacks, by slot."""

    graph: Graph
    lowerings: dict[int, Callable[..., Sequence[Tensor]]]
    library: bytes
    processor: str


class _Tactics(CpuTactics):
    def generates_product(self, node: Node) -> bool:
        return True


def _is_better_as_standard(node: Node, sizes: Sizes, target: Target) -> bool:
    """onnxruntime packs constant weights once, and uses the widest vectors of the processor that it finds itself on."""
    if node.op == "matmul" and node.output.dtype in (np.float32, FLOAT64):
        return not CpuTactics(sizes, replace(target, has_tuned_products=False)).generates_product(node)
    return node.op == "convolve" and node.output.dtype == np.float32


def _sizes(graph: Graph, examples: Mapping[Symbol, int], least: int) -> Sizes:
    return Sizes({symbol: max(examples.get(symbol, 0), least) for symbol in graph.input_symbols()})


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def compiled(graph: Graph, examples: Mapping[Symbol, int], processor: Baseline | None = None) -> Native:
    """`examples` has the sizes that the function was exported with."""
    processor = processor or baseline()
    sizes, large = (_sizes(graph, examples, least) for least in (_LEAST_TYPICAL_SIZE, _LEAST_ROWS))
    real = split_complex(graph)
    standard = {node.id for node in real.nodes if _is_better_as_standard(node, large, processor.target)}
    outer, programs = planned(real, _Tactics(sizes, processor.target), standard)
    # By the name of its function, which is the same for kernels with the same code, as those of equal layers are.
    modules: dict[str, Module] = {}
    operators: dict[str, Operator] = {}
    names: dict[int, str] = {}
    for slot, program in programs.items():
        (kernel,), module = program.steps, Code(program, sizes, processor.target).module
        assert isinstance(kernel, Kernel)
        name = names[slot] = module.functions["kernel0"].name = f"Kernel_{_digest(f'{module}{operator_of(kernel)}')}"
        modules[name], operators[name] = module, operator_of(kernel)
    # A model finds no operators in the library of another, and so fails to load with it. Nor may two libraries in
    # one session share a domain, as those for two sets of weights would.
    weights = [zlib.crc32(node.attrs["value"].tobytes()) for node in graph.walk() if node.op == "constant"]
    domain = f"tracer.{_digest(f'{graph.name} {list(operators)} {weights} {[node.op for node in outer.walk()]}')}"
    lowerings = {slot: functools.partial(lowered, programs[slot], name, domain) for slot, name in names.items()}
    library = linked([registration(domain, operators, processor), *modules.values()])
    return Native(outer, dict(lowerings), library, processor.name)
