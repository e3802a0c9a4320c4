"""Transformations that give a graph a new meaning: gradients and batching.

Each has a table with a rule for every primitive. The result is an ordinary graph, so it can be optimized, exported and
transformed again. This folder may import only from `ir`.

A backward loop or branch is first drafted as if it could read the forward one's values. What it reads is then saved in
arrays that the forward one gains, or computed again if that is free. So a loop saves the slices that its steps read,
never whole arrays. `jvp` is the pullback of a pullback, and needs no rules of its own.
"""

from tracer.ir.transforms.batching import batch
from tracer.ir.transforms.residuals import NoGradient
from tracer.ir.transforms.reverse import backpropagate, has_gradient

__all__ = ["NoGradient", "backpropagate", "batch", "has_gradient"]
