"""Decides what a use of a library adds to the trace. `calls.py` is the way in, and `table.py` has the rules.

No library function with unknown effects runs during tracing. The NumPy lowerings that need branches or loops are here
too.

It is the last folder of the front end, and may import all the others.

A pure function that runs while tracing gets copies of its arguments. Inside a library, a test of a parameter becomes a
guard and not a branch, since its other side is often untraceable.
"""
