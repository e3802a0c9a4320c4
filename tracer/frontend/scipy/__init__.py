"""Lowerings for SciPy's everyday core, and stand-ins for its distributions and sparse matrices.

It may import the front end's layers up to `frontend.python`, but never SciPy itself, which is optional: each function
is registered by its name, and is recognized once the user has imported it. The graph calls SciPy's compiled code for
the rarer special functions and for LAPACK.
"""
