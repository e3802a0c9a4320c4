import contextlib

import numpy as np
import pytest

import tracer


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_products(agree, sample, dtype):
    agree(
        """
        x @ m, m.T @ v, v @ v, v @ m, np.matmul(x, v), np.linalg.matmul(x[:, None], x.mT), m[:0] @ m.T
        m.T[:, :0] @ m[:0]
        np.dot(x, m), x.dot(x.mT), np.dot(v, 2), np.dot(v, v), np.inner(x, v), np.inner(v, v), np.outer(m, v)
        np.tensordot(x, m, 1), np.linalg.tensordot(x, x, axes=([0, 2], [0, -1])), np.tensordot(v, v, 1)
        np.tensordot(v, v, 0)
        np.vdot(m, m.T), np.vecdot(x, v), np.linalg.vecdot(m, m, axis=0), np.kron(m, x), np.kron(v, v), np.kron(2, v)
        np.einsum('bij,jk->bki', x, m), np.einsum('bij->j', x), np.einsum('i,i', v, v)
        ! m @ m  |  ! v @ v[0]  |  ! np.tensordot(x, m)  |  ! np.vecdot(v, v[:1])  |  ! np.dot(v, m, np.zeros(2, 'f8'))
        """,
        {"x": sample((2, 3, 4), dtype), "m": sample((4, 2), dtype, 1), "v": sample(4, dtype, 2)},
    )


def test_einsum(agree, sample):
    agree(
        """
        np.einsum('ii', s), np.einsum('ii->i', s), np.einsum('ji', m), np.einsum('...j->j...', x), np.einsum('', v[0])
        np.einsum('i,j', v, v), np.einsum('...j,...j', x, v), np.einsum('bij,bkj->bik', x, x)
        np.einsum('ij,ij->i', m, m)
        np.einsum('ij,jk,kl,l', s, s, s, v), np.einsum('i,ij,j', v, s, v, optimize=True), np.einsum(',i', 2, v)
        np.einsum('aB,Bc', s[:, :1], m), np.einsum('bij,jj,jk->k', x, s, m), np.einsum('ij,jk', s[:, :0], m[:0])
        np.einsum(x, [..., 1], m, [1, 0], [0, ...]), np.einsum(s, [1, 0]), np.einsum('i,i', v, v > 0, dtype=float)
        np.einsum('ab,bc,cd,de,ef,fa', s, s, s, s, s, s)  |  y = s.copy(); np.einsum('ii->i', y)[:] = 0; y
        y = np.zeros(2); np.einsum('ij,i', m, v, out=y); y  |  ! np.einsum('ij,ij', m, s)  |  ! np.einsum('ii', m)
        ! np.einsum('i', m)  |  ! np.einsum('ij->k', m)  |  ! np.einsum('ij->ii', m)  |  ! np.einsum('...j->j', x)
        ! np.einsum('i,i', v, v, dtype='f4')  |  ! np.einsum('i,j', v)
        np.cross(x[..., :3], v[:3]), np.cross(x, x[::-1], axis=1), np.cross(v[1:], [1, 0, 0])  |  ! np.cross(v, v)
        """,
        {"x": sample((2, 3, 4)), "m": sample((4, 2), seed=1), "v": sample(4, seed=2), "s": sample((4, 4), seed=3)},
    )


def test_einsum_takes_the_cheapest_order():
    chain = tracer.function(lambda a, v: np.einsum("ij,jk,kl,l", a, a, a, v))
    graph = chain.get_concrete_function(tracer.Spec((50, 50)), tracer.Spec((50,))).traced
    assert [node.output.shape for node in graph.nodes if node.op == "matmul"] in ([(50, 1)] * 3, [(1, 50)] * 3)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_factorizations(agree, sample, dtype):
    m = sample((4, 3), dtype)
    agree(
        """
        ~~ np.linalg.solve(s, m[0]), np.linalg.solve(np.stack([s, s]), m.T), np.linalg.inv(s), np.linalg.det(s)
        np.linalg.slogdet(s), np.linalg.cholesky(s), np.linalg.cholesky(s, upper=True), np.linalg.eigh(s)
        np.linalg.eigvalsh(s, 'U'), np.linalg.qr(m), np.linalg.qr(m, 'complete'), np.linalg.qr(m.T, 'r')
        np.linalg.pinv(m)
        np.linalg.svd(m), np.linalg.svd(m.T, False), np.linalg.svd(m, compute_uv=False), np.linalg.det(s[:0, :0])
        ~~ [np.linalg.matrix_power(s, n) for n in (0, 1, 3, -2)]  |  ! np.linalg.inv(s * 0)  |  ! np.linalg.inv(m)
        ! np.linalg.cholesky(-s)  |  ! np.linalg.solve(s, m)  |  ! np.linalg.det(s[0])
        ! np.linalg.inv(s.astype('f2'))
        ~~ [np.linalg.norm(m, order) for order in (None, 'fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)]
        ~~ [np.linalg.norm(m, order, 0) for order in (None, 0, 1, 2, 3, 0.5, np.inf, -np.inf)]
        ~~ np.linalg.norm(m, keepdims=True), np.linalg.norm(m[0]), np.linalg.norm(m[None], 1, (2, 1), True)
        np.linalg.norm(m[0, 0]), np.linalg.norm(m[:0])  |  ! np.linalg.norm(m, 3)  |  ! np.linalg.norm(m[None], 1)
        """,
        {"m": m, "s": m.T @ m + np.eye(3, dtype=dtype)},
    )


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        np.einsum('ij,ik,i->jk', m, m, v), np.einsum('ii', np.outer(v, w)), np.kron(v, m), np.cross(m, m[::-1])
        np.linalg.solve(np.outer(v, v) + np.eye(len(v)), w), np.linalg.qr(m), np.linalg.norm(m, axis=1)
        """
    )


def _random(shape, dtype, seed=0):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_lapack_gives_numpys_bits(agree, dtype):
    m = _random((5, 3), dtype)
    agree(
        """
        np.linalg.solve(b, m[:, 0]), np.linalg.solve(b[0], b), np.linalg.solve(b[:, None], b), np.linalg.inv(b)
        np.linalg.det(b), np.linalg.slogdet(a), np.linalg.cholesky(h, upper=True), np.linalg.inv(a[:0])
        np.linalg.pinv(m[:0] != 0), np.linalg.inv(np.eye(2) * 4)
        np.linalg.lstsq(m, m[:, 0] ** 0), np.linalg.lstsq(m.T, h, t), np.linalg.lstsq(m * 0, m), np.linalg.svdvals(a)
        np.linalg.eig(a), np.linalg.eigvals(h), np.linalg.eigh(h), np.linalg.svd(h, hermitian=True)
        np.linalg.matrix_rank(a), np.linalg.matrix_rank(m, t), np.linalg.matrix_rank(m[0]), np.linalg.qr(m, 'raw')
        np.linalg.cond(m), np.linalg.cond(b, 1), np.linalg.cond(h * 0, 'fro'), np.linalg.matrix_rank(h, rtol=t)
        np.linalg.pinv(m, t), np.linalg.pinv(a, [t, 0]), np.linalg.pinv(h, hermitian=True, rtol=None)
        np.linalg.tensorinv(b[0].reshape(5, 1, 5)), np.linalg.tensorsolve(b[0][:, None], m[:, 0], (1,))
        np.polyfit(m[:, 0], m[:, 1], 2), np.polyfit(m[:, 0], m, 1, full=True), np.polyfit(m[:, 0], m, 1, cov=True)
        np.polyfit(m[:, 0], m, 1, t / 9, w=abs(m[:, 1]), cov='unscaled'), np.linalg.diagonal(a, offset=1)
        ! np.linalg.lstsq(m, h)  |  ! np.linalg.lstsq(a, h)  |  ! np.linalg.eig(h * np.nan)  |  ! np.linalg.cond(m, 1)
        ! np.linalg.solve(a * 0, h)  |  ! np.linalg.tensorinv(m, 1)  |  ! np.polyfit(m[0], m, 1)
        """,
        {"a": _random((2, 3, 3), dtype, 1), "b": _random((2, 5, 5), dtype, 2), "m": m, "h": m.conj().T @ m, "t": 0.4},
    )


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_norms_and_products(agree, dtype):
    agree(
        """
        ~~ [np.linalg.norm(m, order) for order in (None, 'nuc', 1, -2, np.inf)], np.linalg.matrix_norm(m[None])
        ~~ [np.linalg.vector_norm(m, ord=order) for order in (0, 1, 2, 3, -np.inf)], np.linalg.norm(m, axis=0)
        ~~ np.linalg.vector_norm(m[None], axis=(0, 2), keepdims=True), np.linalg.vector_norm(m[0, 0], keepdims=True)
        ~~ np.linalg.multi_dot([m, m.T, m, m[0]]), np.linalg.multi_dot([m[0], m.T, m[:, 0]]), np.linalg.trace(m[None])
        ~~ np.linalg.multi_dot([m.T, m]), np.linalg.cross(m, m[0]), np.linalg.outer(m[0], m[1])
        ~~ np.linalg.matrix_power(m[:3], -2)  |  ! np.linalg.outer(m, m)  |  ! np.linalg.cross(m.T, m.T)
        ! np.linalg.multi_dot([m])  |  ! np.linalg.multi_dot([m, m[0], m])  |  ! np.linalg.matrix_norm(m[0])
        """,
        {"m": _random((4, 3), dtype)},
    )


def test_a_constant_matrix_is_inverted_once():
    scaled = tracer.function(lambda v: np.linalg.inv(np.eye(3) * 2) @ v)
    assert "solve" not in scaled.get_concrete_function(np.ones(3)).optimized.op_counts()


def test_multi_dot_takes_the_cheapest_order():
    chain = tracer.function(lambda a, v: np.linalg.multi_dot([a, a, a, v]))
    graph = chain.get_concrete_function(tracer.Spec((50, 50)), tracer.Spec((50,))).traced
    assert [node.output.shape for node in graph.nodes if node.op == "matmul"] == [(50, 1)] * 3


def test_eigenvalues_take_the_dtype_of_each_call():
    eigvals = tracer.function(lambda a: np.linalg.eigvals(a) * 2)
    # The newest NumPy gives complex numbers always.
    varies = np.linalg.eigvals(np.eye(2)).dtype == float
    with pytest.warns(tracer.FallbackWarning, match="eigenvalues are all real") if varies else contextlib.nullcontext():
        for a in [np.diag([1.0, 2]), np.array([[0.0, -1], [1, 0]])] * 2:
            np.testing.assert_array_equal(eigvals(a), np.linalg.eigvals(a) * 2, strict=True)
