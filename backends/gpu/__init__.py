"""Runs a graph on CUDA as fused kernels: custom operators, with standard ones between them.

`driver` is the only file that needs a GPU.
"""
