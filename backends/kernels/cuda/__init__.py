"""Code for a CUDA device, from the same plan as the CPU's.

`steps` divides a kernel's statements between the host and launches, and `layouts` spreads a nest over a grid. `device`
and `nests` generate what the threads run, and `host` the operator that launches them. This folder may import
from the other stages, and not from `runtime/`.

The result is two LLVM modules. The device's becomes PTX, which the driver compiles. The host's has the custom
operators, which allocate from the provider's arena and queue launches on its stream. The arithmetic is the CPU's:
float64 stays float64, `a * b + c` rounds twice, and the elementary functions have the same code.

Elementwise work has a thread for each element, and a reduction a group of threads for each row. Long rows and long
columns take two or more launches. A failed check raises at the latest when its operator ends.
"""
