"""Fourier transforms as generated code, for fixed lengths with small prime factors."""
