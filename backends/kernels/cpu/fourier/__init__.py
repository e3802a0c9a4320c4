"""Fourier transforms as generated code, for fixed lengths with small prime factors.

`plans` says which transforms qualify. The others go to NumPy's routine, and so does a call that gives infinities or
NaNs, since those depend on the order of the steps. These files may import what `cpu/` may.
"""
