"""How a transform is cut into passes, and the tables that those read.

A line is copied into a working array of vectors, where passes of butterflies transform each lane in place. Along the
last axis, lane `l` takes every `lanes`th element from `l` on, and a last step joins the lanes. Along another axis, each
lane takes a line of its own. A real signal is transformed as half as many complex numbers.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracer.backends.kernels.rewrite.fourier import TRANSFORMS
from tracer.backends.kernels.schedule.program import GeneratedRoutine
from tracer.ir import dims
from tracer.ir.graph import Array, DType, Node

_ODD_RADICES = (13, 11, 7, 5, 3)
# Shorter ones keep NumPy's bits. The tables of a long one are as large as a line.
_SHORTEST, _LONGEST = 16, 1 << 22


class Pass(NamedTuple):
    """Butterflies of `radix` elements, within each block of `span`."""

    radix: int
    span: int


class Plan(NamedTuple):
    """How one FFT is computed. `length` counts complex numbers, so for a real signal it is half the size."""

    dtype: DType
    length: int
    is_real: bool
    is_along_lanes: bool
    lanes: int

    @property
    def step(self) -> int:
        """How many elements of one line a vector holds."""
        return self.lanes if self.is_along_lanes else 1

    @property
    def vectors(self) -> int:
        return self.length // self.step

    @property
    def passes(self) -> list[Pass]:
        left, radices = self.vectors, list[int]()
        for radix in _ODD_RADICES:
            while left % radix == 0:
                left, radices = left // radix, [*radices, radix]
        # Only the last pass has no twiddles, and so the registers for eight.
        while left % 4 == 0 and left != 8:
            left, radices = left // 4, [*radices, 4]
        radices += [left] * (left > 1)
        return [Pass(radix, math.prod(radices[position:])) for position, radix in enumerate(radices)]


@dataclass(eq=False)
class Transform(GeneratedRoutine):
    """An FFT. Its last two operands are the plan's tables."""

    plan: Plan = field(kw_only=True)


def plan_for(node: Node, vector_bytes: int) -> Plan | None:
    """The plan for a node, or None if it is no FFT that generated code can do."""
    if node.op not in TRANSFORMS:
        return None
    signal, axis = node.inputs[0] if node.op == "rfft" else node.output, node.attrs["axis"]
    is_real, size = node.op in ("rfft", "irfft"), signal.shape[axis]
    if not isinstance(size, int) or not _SHORTEST <= size <= _LONGEST or (is_real and size % 2):
        return None
    length, across = size // (1 + is_real), dims.product(signal.shape[axis + 1 : None if is_real else -1])
    lanes = vector_bytes // signal.dtype.itemsize
    while lanes > 1 and not (length % lanes == 0 and length >= lanes**2 if across == 1 else dims.proves(across, lanes)):
        lanes //= 2
    plan = Plan(signal.dtype, length, is_real, across == 1, lanes)
    return plan if lanes > 1 and plan.passes[-1].radix in (2, 4, 8, *_ODD_RADICES) else None


def roots(exponents: Array, order: int) -> Array:
    """`exp(-2j * pi * exponents / order)`, from the nearest quarter turn, at which it is exact."""
    quarters = (8 * exponents + order) // (2 * order)
    angles = (4 * exponents - quarters * order) * (np.pi / 2) / order
    turned: Array = (np.cos(angles) - 1j * np.sin(angles)) * np.array([1, -1j, -1, 1j])[quarters % 4]
    return turned


class Offsets(NamedTuple):
    """Where the parts of the table of twiddles begin."""

    # For each butterfly of a block and each of its results but the first, a pair.
    passes: list[int]
    # For each vector, the real parts of its lanes and then the imaginary ones.
    joining: int
    # For each element of a real signal's spectrum the real part, and then all the imaginary ones.
    halving: int


def offsets(plan: Plan) -> Offsets:
    sizes = (2 * (span // radix) * (radix - 1) for radix, span in plan.passes)
    *passes, joining = itertools.accumulate(sizes, initial=0)
    return Offsets(passes, joining, joining + 2 * plan.length * plan.is_along_lanes)


def tables(plan: Plan) -> tuple[Array, Array]:
    """The twiddles, and for each frequency the place where the passes leave it."""
    parts = []
    for radix, span in plan.passes:
        parts.append(roots(np.outer(np.arange(span // radix), np.arange(1, radix)), span).view(float))
    if plan.is_along_lanes:
        joining = roots(np.outer(np.arange(plan.vectors), np.arange(plan.lanes)), plan.length)
        parts.append(np.stack([joining.real, joining.imag], 1))
    if plan.is_real:
        halving = roots(np.arange(plan.length + 1), 2 * plan.length)
        parts += [halving.real, halving.imag]
    places = np.arange(plan.vectors, dtype=np.int32).reshape([radix for radix, _ in plan.passes]).T
    return np.concatenate([part.ravel() for part in parts], dtype=plan.dtype), places.ravel()
