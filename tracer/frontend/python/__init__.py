"""Python's own operations on stand-ins: the hooks that rewritten code calls, built-in functions, lists and deques.

Each gives the result that Python would give on the real objects, or refuses the trace. Those that need a loop, such as
`sum` and `heapq.heappush`, are plain Python in `prelude.py`, which is traced like the user's code.

It may import `recording` and the layers before that, but not `libraries`.
"""
