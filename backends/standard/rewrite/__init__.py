"""Rewrites the graph of a file for runtimes that do not fuse, where each operator is a pass over memory.

`stage.for_file` has the passes in order. They record their rewrites as the default passes do. The result may hold the
primitives of `ir/primitives/operators.py`, and keeps NumPy's NaNs and infinities but not always the sign of a zero.
This folder may import from `ir` and `lowering/`, and from `kernels/` its guesses of sizes and which FFTs it has.
"""
