"""Imports every file of this folder that registers lowerings or stand-ins."""

# ruff: noqa: F401
from tracer.frontend.pandas import constructors, numpy_functions
