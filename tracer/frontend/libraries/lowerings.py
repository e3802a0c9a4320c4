"""Imports every file that has lowerings, which fills the tables of `core/dispatch.py`."""

# ruff: noqa: F401
from tracer.frontend.dtypes import lowerings as dtypes
from tracer.frontend.libraries import array_namespace, numpy_control_flow
from tracer.frontend.numpy.arrays import assembly, grids, matrices, padding, picking, repeats, strides
from tracer.frontend.numpy.basics import (
    attributes,
    complex_functions,
    complex_numbers,
    creation,
    indexing,
    numbers,
    shapes,
    ufuncs,
)
from tracer.frontend.numpy.elementwise import bits, comparing, divisors, float_parts
from tracer.frontend.numpy.linalg import derived, einsum, factorizations, products
from tracer.frontend.numpy.signals import convolution, differences, fft, interpolation, polynomials, window_functions
from tracer.frontend.numpy.statistics import averages, histograms, quantiles, reductions, sets, sorting, ufunc_methods
from tracer.frontend.pandas import lowerings as pandas
from tracer.frontend.python import memory, splitting
from tracer.frontend.scipy import lowerings as scipy
