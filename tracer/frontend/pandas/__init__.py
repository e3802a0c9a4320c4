"""Stand-ins for pandas objects.

It may import the front end up to `frontend.python`.
"""
