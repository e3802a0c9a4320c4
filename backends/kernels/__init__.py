"""Fuses a graph into native kernels, in four stages.

`rewrite/` turns the graph into one that suits kernels. `schedule/` turns that into a program of loop nests on buffers.
`cpu/` generates each kernel's code, with the builder and the arithmetic of `llvm/`. Each stage may import from `ir` and
from those before it, in the order rewrite, schedule, llvm, cpu. All read the machine's figures from `target.Target`.
"""
