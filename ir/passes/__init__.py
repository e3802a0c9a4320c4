"""Transformations that keep a graph's meaning."""

from tracer.ir.passes.pipeline import Pass, Step, get_registered_passes, optimize, register

__all__ = ["Pass", "Step", "get_registered_passes", "optimize", "register"]
