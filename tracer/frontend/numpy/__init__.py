"""NumPy's functions, written as compositions of the IR's primitives.

A *lowering* is the function that runs in place of one of NumPy's while tracing. It has NumPy's parameter names and
defaults, takes stand-ins and real objects alike, and is registered in a table of `core.dispatch` when its file is
imported. Its result has the values, dtype and shape that NumPy would give, and shares memory where NumPy's would. For
arguments that it cannot compile, it raises `NoLowering` before it writes to any array.

These files may import the IR, `frontend.core`, and the subfolders before their own in this order: `basics`,
`elementwise`, `arrays`, `statistics`, `linalg`, `signals`. They never import control flow or the stand-ins for objects.
"""
