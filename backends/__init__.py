"""Runs an optimized graph, or writes it as an ONNX model.

`executable.load` picks the back end: `kernels/` with `runtime/` on the CPU, and otherwise `standard/`. `models/` is for
other people's ONNX, and `dispatch/` for the native code around a call. The other files here serve all of those:
providers, device arrays, the disk cache, safe writing of files, `fork` and exit.

A back end computes what `ir.interpreter` does, within the limits of docs/accuracy.md. It may import from `ir`, and
never from the front end. Heavy libraries are imported only on first use.
"""
