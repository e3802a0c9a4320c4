"""Turns branches and loops on run-time values into the IR's `cond`, `for` and `while` nodes.

A body is traced into a *region* under a snapshot of every object that it can change, and the snapshot is then restored.
Each changed object is split into a *schema*, its structure without its leaves, and the values that the node carries. A
stretch of a list whose length is known only at run time is a *segment*. `sites.py` learns which dicts and sets have
computed keys, and so must be kept in segments too.

It may import `core`, `syntax`, `numpy` and `scipy` of the front end, and the layers below those. After a node, each
live variable holds a stand-in for what Python would have in it, and arrays that may share memory are recorded as
aliases.

A schema is the same on every path. Where types differ between paths, it is a union with a run-time tag. A loop's body
is traced until its schemas stop changing.
"""
