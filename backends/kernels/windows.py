"""Rewrites convolutions and pooling into what kernels can do."""

from __future__ import annotations

from tracer.backends.kernels.costs import Sizes
from tracer.ir.graph import Graph


def expand_windows(graph: Graph, sizes: Sizes) -> Graph:
    return graph
