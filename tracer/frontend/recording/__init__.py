"""Records what a call does apart from computing: its effects, its errors, and the objects that it returns or stores.

The output is Python source: the functions behind the graph's `callback` nodes, and the code that builds real objects
from the graph's results. `rebuilding.py` and `rewinding.py` are what that source calls at run time. Effects happen in
Python's order, and a call is run again as plain Python only if all its effects so far can be undone.

It may import `objects` and the layers before that.

When a check fails, the call simply runs in Python, which gives NumPy's own error, traceback and partial writes. Draws
and appends are undone first. A *lasting* effect, such as a `print`, cannot be undone. Past one, a check becomes a
branch whose callback *lands* the state so far, which makes the trace's writes real, and then raises. State also lands
at the end of a call, before a lasting effect that may run the user's code, and in the `on_interrupt` that follows each
outermost loop.
"""
