"""Functions of sampled data: FFTs, convolution, differences, interpolation, polynomials and windows.

It may import the IR, `frontend.core` and every other folder of `frontend.numpy`. FFTs become primitives of their own,
and the rest becomes indexing, arithmetic and reductions.
"""
