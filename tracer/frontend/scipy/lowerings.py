"""Imports every file of this folder that registers lowerings or stand-ins."""

# ruff: noqa: F401
from tracer.frontend.scipy import distances, distributions, fft, linalg, ndimage, signal, sparse, special, spectra
