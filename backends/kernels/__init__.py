"""Fuses a graph into native kernels, in four stages.

`rewrite/` turns the graph into one that suits kernels. `schedule/` turns that into a program of loop nests on buffers.
`cpu/` generates each kernel's code, with the builder and the arithmetic of `llvm/`. Each stage may import from `ir` and
from those before it, in the order rewrite, schedule, llvm, cpu. All read the machine's figures from `target.Target`.

Standard operators make one pass over memory each, as NumPy does. So on the CPU a whole function is usually one custom
operator, or *kernel*, with its loops and branches, and onnxruntime lends only its arena and its profiler. Matrix
products are generated too. They read views where they lie, and with AVX2 and AVX-512 measured faster than onnxruntime's
(Intel's AVX-512 has not been timed). On other processors, large ones are onnxruntime's nodes between kernels, or inside
a loop go through its `InvokeOp`.

Sizes and indices are one kind of expression, so symbolic sizes need no separate path. A new kind of processor needs a
`Target`, a `Tactics` that answers the planner, a code generator, and a way to load and launch the code.
"""
