"""Stand-ins for the arrays whose class or dtype the IR lacks: memory maps, records, times and small floats.

Each wraps plain traced arrays, and refuses every use that it has no lowering for. It may import the front end up to
`frontend.python`.
"""
