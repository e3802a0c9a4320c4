"""Sorts, searches and factorizations without Python. Most call the C functions that NumPy itself would.

`entries` finds those functions, and what it cannot find runs through Python. These files may import what `cpu/` may.

The results are NumPy's to the bit. The address of a sort rests on NumPy's inner layout, so it is used only after a
trial in which it has matched NumPy. Python still runs a partition, a complex factorization, and a long stable order.
"""
