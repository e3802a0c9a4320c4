"""The front end: runs a Python function on stand-ins, and records what it does as a graph of the IR.

A *stand-in* takes the place of an array, a number or another object while the function is traced. A *guard* checks the
value at a *path* before each later call, so that a trace is reused only where it is right. What cannot be traced raises
a *refusal* (`Unsupported`), and the call then runs as plain Python.

`attempt.py` is the way in. Each folder may import only those before it: core, syntax, numpy, scipy, control, objects,
recording, python, libraries. All may import `ir`, `backends` and `errors`. A finished trace has a graph that passes the
verifier, and making it has changed nothing outside the trace.
"""
