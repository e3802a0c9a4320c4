"""What all other lowerings are built from: argument conversion, ufuncs, views, indexing and array creation.

Arithmetic on Python's own numbers is here too. It may import the IR and `frontend.core`, but no other folder of
lowerings. Each result has NumPy's dtype, and is a view where NumPy's is one, or a copy that is marked as standing for a
view.
"""
