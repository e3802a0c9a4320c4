"""Transformations that give a graph a new meaning: gradients and batching.

Each has a table with a rule for every primitive. The result is an ordinary graph, so it can be optimized, exported and
transformed again. This folder may import only from `ir`.
"""

from tracer.ir.transforms.batching import batch
from tracer.ir.transforms.residuals import NoGradient
from tracer.ir.transforms.reverse import backpropagate, has_gradient

__all__ = ["NoGradient", "backpropagate", "batch", "has_gradient"]
