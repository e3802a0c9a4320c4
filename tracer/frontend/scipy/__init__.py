"""Lowerings for the everyday functions of `scipy.special` and `scipy.spatial.distance`.

It may import the IR, `frontend.core` and `frontend.numpy`, but never SciPy itself, which is optional: each function is
registered by its name, and is recognized once the user has imported it. The resulting graph does not call SciPy.
"""
