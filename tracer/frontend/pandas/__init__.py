"""Stand-ins for pandas objects.

The numbers of a Series or a frame are arrays of the graph. Labels stay in Python: guards compare the real indexes, and
results are wrapped around them once the graph has run. pandas itself is never imported.

It may import the front end up to `frontend.python`.
"""
