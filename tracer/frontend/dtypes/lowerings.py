"""Imports every file of this folder that registers lowerings or stand-ins."""

# ruff: noqa: F401
from tracer.frontend.dtypes import making, memory_maps, small_floats, time_functions
