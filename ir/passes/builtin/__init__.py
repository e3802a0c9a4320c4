"""The passes that ship with tracer, one to a file.

All keep every bit of every result, except `fast_math` and `precision`, which run only when asked for. They may import
the IR and the rewrite engine, and know nothing of any back end.
"""
