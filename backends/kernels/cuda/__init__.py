"""Code for a CUDA device, from the same plan as the CPU's.

`steps` divides a kernel's statements between the host and launches, and `layouts` spreads a nest over a grid. `device`
and `nests` generate what the threads run, and `host` the operator that launches them. This folder may import
from the other stages, and not from `runtime/`.
"""
