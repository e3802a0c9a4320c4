"""Fourier transforms as generated code, for fixed lengths with small prime factors.

`plans` says which transforms qualify. The others go to NumPy's routine. These files may import what `cpu/` may.
"""
