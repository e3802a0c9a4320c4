"""Runs Python code so that all it reads from outside is guarded, and all it does to the outside is recorded.

Traced code never holds an outside object, only a stand-in that knows the path to it (`membrane`). That needs no
source. Where there is source, its control flow is also rewritten into calls (`rewriter`, `hooks`).
"""
