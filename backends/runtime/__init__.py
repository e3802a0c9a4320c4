"""Runs kernels as custom operators of onnxruntime, through its C interface.

`session.KernelSession` is the way in. The rest serves the running code with threads, memory, random draws and calls
into Python. All but the briefest runs release the GIL. This folder may import from `kernels/` and `dispatch/`, and does
without the `onnx` package, which is slow to import.

The library is the one in onnxruntime's wheel, which `ctypes` loads beside the Python binding. Where onnxruntime
multiplies large matrices, it has a pool of its own, of the same size as ours, and the operands and results always come
from its arena. `fork` waits for a compilation in another thread to end, and up to about 10 ms for other threads' calls.
"""
