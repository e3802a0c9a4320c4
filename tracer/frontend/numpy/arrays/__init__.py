"""Functions that build or rearrange arrays: splitting, padding, repeating, grids, diagonals and picking by index.

It may import the IR, `frontend.core`, `numpy.basics` and `numpy.elementwise`. Where NumPy gives a view that the IR
cannot express, the result is a copy that is marked with `storage.mirror`, so that no write is silently lost.
"""
