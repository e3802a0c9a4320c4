"""Sorts, searches and factorizations without Python. Most call the C functions that NumPy itself would.

`entries` finds those functions, and what it cannot find runs through Python. These files may import what `cpu/` may.
"""
