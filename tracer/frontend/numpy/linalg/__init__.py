"""Matrix products, `np.einsum` and `np.linalg`.

It may import the IR, `frontend.core`, and every folder of `frontend.numpy` but `signals`. Products become the `matmul`
primitive. A factorization becomes a primitive where the IR has one, and otherwise a call of NumPy's own routine from
inside the graph.
"""
