"""The first stage of kernels: rewrites from a graph to a graph that suits them.

`prepare.prepare` is the way in. In its result no array is empty, each reduction is over one axis, convolutions are
matrix products, and only large products remain. This folder may import from `ir`, and the target and the costs.
"""
