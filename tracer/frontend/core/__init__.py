"""What every part of the front end shares: the trace, the stand-ins for arrays and numbers, guards and refusals.

`trace.py` holds the state of one trace. `values.py` has the stand-ins, and `storage.py` turns writes to them into new
immutable values. `dispatch.py` has the tables of lowerings, which later folders fill.

It may import `ir`, `backends` and `errors`, and nothing else of the front end. Whatever a trace assumes about a size is
proved, guarded, or checked in the graph.
"""
