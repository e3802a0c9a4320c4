"""Writes LLVM IR and compiles it: the builder, and scalar arithmetic that agrees with NumPy's.

The same code serves one element or a vector of them. Nothing here decides on loops or threads. This folder may import
the target and the terms of `schedule/`, and nothing from `cpu/`.

Code is emitted already vectorised, so LLVM runs only a few cheap passes, and a rare slow path, such as a huge argument
of `sin`, can be a branch. Only a function with loops of scalar code gets LLVM's whole pipeline, and is told which
buffers cannot alias.
"""
