"""Fuses a graph into native kernels.

prepare -> fusion -> nests -> planner -> operators: rewrite into what kernels can do, decide which values are stored,
express each stored value as loops over scalar terms, order them and share buffers, and generate the code.
"""
