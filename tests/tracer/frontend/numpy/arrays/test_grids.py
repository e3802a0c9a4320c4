def test_grids(agree, sample, interpreted):
    agree(
        """
        np.linspace(0, 1, n), np.linspace(f, -3, 7, endpoint=False), np.linspace(0, f, n, retstep=True)
        np.linspace(-5, f, n, dtype=int), np.linspace(v, 2, n, axis=-1), np.linspace(np.float32(f), 1, n)
        np.linspace(f, 1, 1, retstep=True), np.linspace(f, 1, 0), np.linspace(0, 5e-324, n), np.linspace(f, f, 3)
        np.linspace(0, 1, n, dtype='f4'), np.linspace(k[0], k[1], n)  |  ! np.linspace(0, 1, -n)
        ! np.linspace(0, 1, f)
        np.meshgrid(v, k), np.meshgrid(v, k, v, indexing='ij'), np.meshgrid(v, k, sparse=True), np.meshgrid(v, f)
        np.meshgrid(v, k, copy=False)  |  ! np.meshgrid(v, indexing='x')
        np.mgrid[:n], np.mgrid[1:n, -2:2], np.mgrid[0:f:0.3, n:0:-1], np.mgrid[-1:f:5j], np.mgrid[0:1:4j, 0:n]
        np.ogrid[:n, :2], np.ogrid[0:f:3j, 0:1:1j], np.ogrid[0:f:0.5], np.mgrid[0:0, :n]  |  ! np.mgrid[n:0, :2]
        np.indices((n, 2)), np.indices((2, n), float, sparse=True), np.fromfunction(lambda i, j: i * f + j, (n, 2))
        np.fromfunction(lambda i, by: i % by, (n,), dtype=int, by=2), np.ix_(k, v > 0, [1]), np.argwhere(v[:, None] > k)
        np.argwhere(v[0]), np.unravel_index(k + 9, (n, 2, 4)), np.unravel_index(k[0] + 9, (n, 8), 'F')
        np.ravel_multi_index((k + 9, 1), (20, n))  |  ! np.unravel_index(k + 90, (2, n))  |  ! np.unravel_index(v, (9,))
        np.r_[v, f, 1:n], np.r_[k, 1], np.r_[0:1:3j, [n]], np.r_[v[None], v[None]], np.c_[v, v > 0], np.c_[v[None], f]
        ~ np.logspace(0, f, n), np.logspace(f, 2, 3, False, 2)  |  np.triu_indices(n, 1), np.tril_indices(3, -1, n)
        ! np.ravel_multi_index((k - 9, 1), (20, n))  |  ! np.ix_(v[None])
        """,
        *({"v": sample(3), "k": sample(4, "int8"), "n": n, "f": f} for n, f in [(4, 2.3), (7, 0.7)]),
    )


def test_matrices(agree, sample):
    agree(
        """
        np.eye(n), np.eye(2, n, 1, int), np.eye(n, k=-2, order='F'), np.identity(n, bool), np.eye(0), np.identity(2)
        np.tri(n), np.tri(3, n, -1, bool), np.tril(x), np.triu(x, n - 2), np.triu(x[0, 0]), np.tril(x > 0, -1)
        np.diag(x[0]), np.diag(x[0], 1), np.diag(x[0], -5), np.diag(x[0, 0]), np.diag(x[0, 0], 2), np.diag(x[0, 0], -n)
        x.diagonal(), +np.diagonal(x, -1, 2, 1), x[0].diagonal(n), x[0].T.diagonal(), x[0, 1:, 1:].diagonal()
        x.trace(), np.trace(x, 1, 1, 2), np.trace(x[0] > 0), np.trace(x[0], dtype='f4')
        y = x[0].copy(); d = y.diagonal(); y += 1; d  |  y = x[0].copy(); np.fill_diagonal(y, n); y
        y = x[0].copy(); np.fill_diagonal(y.T, [1, 2]); y  |  y = np.zeros((n, n, n), int); np.fill_diagonal(y, 2.5); y
        ! x.diagonal().fill(0)  |  ! np.diag(x)  |  ! x.diagonal(0, 1, 1)  |  ! np.fill_diagonal(x.copy(), 0)
        ! np.eye(-n)  |  np.diag(x[0, 0], int(x[0, 0, n]))
        """,
        *({"x": sample((2, 3, 4)), "n": n} for n in (2, 3)),
    )


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        np.linspace(0, 1, len(v)), np.meshgrid(v, w), np.mgrid[:len(v), :2], np.eye(len(v)), np.triu(m), np.diag(v)
        m.diagonal(-1), np.trace(np.outer(v, w)), np.diag(np.outer(v, w), 1) * 2, np.argwhere(m > 0)
        y = np.outer(v, w); np.fill_diagonal(y, v); y  |  np.unravel_index(i, m.shape)
        """
    )
