"""Stand-ins for the objects that a function reaches outside itself: arguments, globals, closures and attributes.

`membrane.py` hands them out. Each knows the path by which it was reached, adds a guard for what is read through it, and
keeps what is stored in a journal, so the real object does not change during tracing. Arrays and numbers become inputs
of the graph.

It may import `control` and the layers before that. What it needs of later layers is declared in `boundary.py`.
"""
