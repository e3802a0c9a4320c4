"""Runs kernels as custom operators of onnxruntime, through its C interface.

`session.KernelSession` is the way in. The rest serves the running code with threads, memory, random draws and calls
into Python. All but the briefest runs release the GIL. This folder may import from `kernels/` and `dispatch/`, and does
without the `onnx` package, which is slow to import.
"""
