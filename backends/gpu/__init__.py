"""Runs a graph on CUDA as fused kernels: custom operators, with standard ones between them.

`session` compiles and loads them, through the C interface that `binding` finds. This folder may import from `kernels/`,
`runtime/`, `standard/` and `native/`.
"""
