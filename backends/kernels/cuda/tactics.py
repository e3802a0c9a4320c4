"""The GPU as a target, and its answers to the questions that the planner leaves open."""

from __future__ import annotations

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.schedule.program import Action, Statement
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.backends.kernels.target import Target
from tracer.ir.graph import Array, Node

# The threads of a block can wait for one another, and those of a warp can read one another's registers.
BLOCK, WARP = 256, 32


def gpu_target(host: Target) -> Target:
    """The oldest device that CUDA 13 knows. The driver compiles its PTX for the one that it has."""
    return Target(
        "sm_75",
        "+ptx81",
        has_fma=True,
        has_half=True,
        vector_bytes=0,
        triple="nvptx64-nvidia-cuda",
        has_python=False,
        host=host,
        # The products that are not left to the provider are all written as sums.
        smallest_product=1 << 200,
    )


class GpuTactics:
    """The plan stays as it is. Whether a statement gets a grid or one thread is known only once it is finished."""

    def __init__(self, sizes: Sizes, target: Target) -> None:
        self.sizes, self.target = sizes, target

    def generates_product(self, node: Node) -> bool:
        raise AssertionError("a product is either a sum or a standard operator")

    def action(self, node: Node, operands: list[Buffer], constants: dict[Buffer, Array]) -> Action:
        return Action(node, operands)

    def arrange_nest(self, nest: Nest) -> list[Statement]:
        return [nest]

    def arrange_loop(self, loop: Action, may_cut: bool) -> list[Statement]:
        return [loop]

    def arrange_block(self, block: list[Statement]) -> None:
        """There is no cache to block for."""
