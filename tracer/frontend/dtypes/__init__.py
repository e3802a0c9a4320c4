"""Stand-ins for the arrays whose class or dtype the IR lacks.

It may import the front end up to `frontend.python`.
"""
