"""Transformations that keep a graph's meaning."""

from tracer.ir.passes.custom import Pass, PassError, Step
from tracer.ir.passes.engine import Rules, rewrite
from tracer.ir.passes.pipeline import optimize
from tracer.ir.passes.registry import get_registered_passes, register

__all__ = ["Pass", "PassError", "Rules", "Step", "get_registered_passes", "optimize", "register", "rewrite"]
