"""Runs kernels as custom operators of onnxruntime, through its C interface.

`session.KernelSession` is the way in. The rest serves the running code with threads, memory, random draws and calls
into Python. A run releases the GIL. This folder may import from `kernels/`, and does without the `onnx` package, which
is slow to import.
"""
