"""Records what a call does apart from computing: its effects, its errors, and the objects that it returns or stores.

The output is Python source: the functions behind the graph's `callback` nodes, and the code that builds real objects
from the graph's results. `rebuilding.py` and `rewinding.py` are what that source calls at run time. Effects happen in
Python's order, and a call is run again as plain Python only if all its effects so far can be undone.

It may import `objects` and the layers before that.
"""
