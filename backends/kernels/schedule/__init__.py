"""The second stage of kernels: from a prepared graph to a `Program`.

`fusion` decides which values are stored, `nests` writes each of those as loops over scalar terms, and `planner` orders
them and gives them buffers. A program says what is computed, and into which memory. It says nothing of vector lanes or
threads. This folder may import from `rewrite/`, and asks `planner.Tactics` whatever only one kind of processor can
answer.

A *buffer* is the memory of one array. The planner updates buffers in place, and swaps them between a loop's steps.
"""
