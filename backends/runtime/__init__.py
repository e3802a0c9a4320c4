"""Runs kernels as custom operators of onnxruntime, through its C interface."""
