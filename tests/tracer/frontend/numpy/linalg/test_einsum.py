import string

import numpy as np

import tracer


def test_many_operands_are_contracted_without_a_large_intermediate():
    """The two vectors at the ends of the chain are the cheapest pair, and their outer product the worst start."""
    letters = string.ascii_lowercase[:8]
    subscripts = ",".join([letters[0], *(letters[n : n + 2] for n in range(7)), letters[-1]])
    matrix, vector = np.random.default_rng(0).integers(-1, 2, (2, 9, 9)).astype(float)
    chain = tracer.function(lambda m, v: np.einsum(subscripts, v, *[m] * 7, v), strict=True)
    assert chain(matrix, vector[0]) == vector[0] @ np.linalg.matrix_power(matrix, 7) @ vector[0]
    nodes = chain.get_concrete_function(matrix, vector[0]).traced.nodes
    assert max(node.output.size for node in nodes if node.op in ("matmul", "multiply")) == 9
