"""Writes LLVM IR and compiles it: the builder, and scalar arithmetic that agrees with NumPy's.

The same code serves one element or a vector of them. Nothing here decides on loops or threads. This folder may import
the target and the terms of `schedule/`, and nothing from `cpu/`.
"""
