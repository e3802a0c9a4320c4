"""What users call to compile and run functions: `function`, `load`, `device_put` and `Rewrite`.

A decorated function keeps a cache of compiled entries, and runs as plain NumPy where none can be made. Either way, a
call has the results, effects and exceptions of the undecorated function.

It may import `compiler`, `viewer` and the layers below them, but not `transforms`, `autograd` or `nn`.
"""
