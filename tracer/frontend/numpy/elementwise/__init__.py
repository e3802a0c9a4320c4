"""Elementwise functions that have no primitive: bit operations, parts of floats, divisors and special functions.

It may import the IR, `frontend.core` and `numpy.basics`. Each function becomes ordinary arithmetic, so a back end needs
no code of its own for it.
"""
