"""Transformations that give a graph a new meaning: gradients and batching."""

from tracer.ir.transforms.batching import batch
from tracer.ir.transforms.residuals import NoGradient
from tracer.ir.transforms.reverse import backpropagate, has_gradient

__all__ = ["NoGradient", "backpropagate", "batch", "has_gradient"]
