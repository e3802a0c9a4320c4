"""The CPU's answers to the questions that the planner leaves open. `planner.Tactics` describes each method."""

from __future__ import annotations

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.blocking import block_for_cache, in_pieces
from tracer.backends.kernels.cpu.fourier import plans
from tracer.backends.kernels.cpu.routines import linalg, searches, sorts
from tracer.backends.kernels.cpu.skewing import tiled_in_time
from tracer.backends.kernels.cpu.staging import staged
from tracer.backends.kernels.schedule.program import Action, Statement
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.backends.kernels.target import Target
from tracer.ir.graph import Array, Node


class CpuTactics:
    def __init__(self, sizes: Sizes, target: Target) -> None:
        self.sizes, self.target = sizes, target
        self._tables: dict[plans.Plan, dict[Buffer, Array]] = {}

    def generates_product(self, node: Node) -> bool:
        rows, inner, columns = map(self.sizes, (*node.inputs[0].shape[-2:], node.output.shape[-1]))
        is_small = min(rows, columns) <= self.target.thin_product or rows * inner * columns <= self.target.small_product
        return is_small or self.target.has_tuned_products

    def action(self, node: Node, operands: list[Buffer], constants: dict[Buffer, Array]) -> Action:
        if self.target.has_python and (call := sorts.plan(node, operands, self.sizes) or linalg.plan(node, operands)):
            return call
        if node.op == "searchsorted":
            return searches.Search(node, operands)
        if node.op == "sort":
            # NumPy's routine sorts all of a row, whichever ranks are read.
            node.inputs, operands = node.inputs[:1], [operands[0], operands[-1]]
        if not (plan := plans.plan_for(node, self.target.vector_bytes)):
            return Action(node, operands)
        if plan not in self._tables:
            self._tables[plan] = {Buffer(table.dtype, table.shape): table for table in plans.tables(plan)}
        constants |= self._tables[plan]
        return plans.Transform(node, [*operands, *self._tables[plan]], plan=plan)

    def arrange_nest(self, nest: Nest) -> list[Statement]:
        return staged(nest, self.sizes, self.target)

    def arrange_loop(self, loop: Action, may_cut: bool) -> list[Statement]:
        pieces = in_pieces(loop, self.sizes) if may_cut else None
        return pieces or tiled_in_time(loop, self.sizes, self.target) or [loop]

    def arrange_block(self, block: list[Statement]) -> None:
        block_for_cache(block, self.target)
