"""Reductions and what builds on them: averages, quantiles, histograms, sorting, sets and the methods of ufuncs.

It may import the IR, `frontend.core`, and `basics`, `elementwise` and `arrays` of `frontend.numpy`. Results have
NumPy's dtypes and follow its treatment of NaNs and empty arrays, but a sum may add its terms in another order.
"""
