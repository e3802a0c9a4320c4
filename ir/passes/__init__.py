"""Transformations that keep a graph's meaning, and the machinery that runs them.

`engine` applies rules and records each rewrite for the viewer, `driver` orders the passes, and `builtin/` has ours. A
pass leaves its input alone. Its result is verified, and has the same types of inputs and outputs. This folder may
import only from `ir`.
"""

from tracer.ir.passes.custom import Pass, PassError, Step
from tracer.ir.passes.engine import Rules, rewrite
from tracer.ir.passes.pipeline import optimize
from tracer.ir.passes.registry import get_registered_passes, register

__all__ = ["Pass", "PassError", "Rules", "Step", "get_registered_passes", "optimize", "register", "rewrite"]
