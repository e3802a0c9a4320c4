"""Native code for all that a call does around its kernel: finding the entry, checking guards and building the result.

`translation` turns an entry's generated Python into instructions, and `machine` runs those. `dispatcher` is what a
decorated function calls in place of a `__call__` written in Python. The machine is compiled once, so a trace costs no
time in LLVM for its guards. Each piece does exactly what the Python that it replaces does.

This folder may import from `kernels/llvm/`. It knows CPython and NumPy, and nothing of graphs or onnxruntime.

The dispatcher checks that the options, NumPy's error state and the warning filters are those of the last call. Anything
else goes to `Function._call`, which serves every call where there is no native code or no GIL. Compiling each entry
with LLVM would add to every first call, and the machine is already about as fast as numba's dispatcher.
"""
