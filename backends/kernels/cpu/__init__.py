"""The last stage of kernels: from a `Program` to an LLVM module for the CPU.

Vector lanes, register tiles, cache blocking and threads are decided here. `operators` is the way in, and `tactics`
answers the planner's questions. The code holds no address, so it can be cached on disk: it gets all that it needs
through the table of `abi`. This folder may import from the other stages, and not from `runtime/`.
"""
