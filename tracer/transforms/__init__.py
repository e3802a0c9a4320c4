"""Function transforms with JAX's arguments: `grad`, `vjp`, `jvp`, `vmap`, `scan` and the like.

Modules that set `__traceable__` are plain Python, and are traced like the user's code. They reach the trace only
through functions that have a traced implementation, most of which are in `steps`. A transform yields ordinary graph
nodes, which are optimized and exported like any others.

It may import `api` and the layers below it, but not `autograd` or `nn`.
"""
