"""NumPy's functions and Python's arithmetic, as compositions of the primitives. Importing a file registers it."""

from tracer.numpy_api import creation, indexing, methods, numbers, products, reductions, shapes, sorting, ufuncs

__all__ = ["creation", "indexing", "methods", "numbers", "products", "reductions", "shapes", "sorting", "ufuncs"]
