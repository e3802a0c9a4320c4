"""Stand-ins for the objects that a function reaches outside itself: arguments, globals, closures and attributes.

`membrane.py` hands them out. Each knows the path by which it was reached, adds a guard for what is read through it, and
keeps what is stored in a journal, so the real object does not change during tracing. Arrays and numbers become inputs
of the graph.

It may import `control` and the layers before that. What it needs of later layers is declared in `boundary.py`.

The function runs as a copy whose globals, closure and arguments are stand-ins, and anything unknown refuses to be used.
This needs no source, and leaves `numpy` itself unpatched.

A long container is *packed*: each part of its items that the trace reads, such as the attribute `mass`, is one input,
called a *column*. Guards copy it with native code, and changes are stored back. A trace that is refused is made again
packing only numbers, and then nothing.
"""
