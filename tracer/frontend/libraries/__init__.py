"""Decides what a call into a library adds to the trace. `calls.py` is the way in.

A call has a lowering, is a known effect such as a random draw, is listed as pure and runs in Python, or is refused. So
no library function with unknown effects runs during tracing. The NumPy lowerings that need branches or loops are here
too.

It is the last folder of the front end, and may import all the others.
"""
