"""Runs a graph on CUDA as fused kernels: custom operators, with standard ones between them.

`session` compiles and loads them, through the C interface that `binding` finds. This folder may import from `kernels/`,
`runtime/`, `standard/` and `native/`.

The graph is cut as for a native file. Standard operators do large matrix products, convolutions, sorts, FFTs and linear
algebra, and also `cumsum`, masks and writes through indices over more than 4,096 positions. A loop around one of those
is ONNX's `Loop`, which waits for the device in each step.

None of this has run on a GPU. The tests run every primitive, the benchmark programs and generated programs on an
emulated grid, and the last also under the real provider, on a stand-in for CUDA's runtime. NVIDIA's `ptxas` assembles
the benchmarks' kernels for sm_80 and sm_90, with no spills.
"""
