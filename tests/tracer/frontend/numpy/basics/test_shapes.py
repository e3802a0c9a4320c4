import numpy as np


def test_views_and_copies(agree, sample):
    lines = """
        x.reshape(-1), x.reshape(4, 6), np.reshape(x, (3, -1), order='F'), x.T.reshape(-1), x[:, ::2].reshape(2, -1)
        x[..., ::2].reshape(-1), x.reshape(-1, copy=True), x[0, 0, :1].reshape(()), x[:0].reshape(0, 5)
        x.ravel(), np.ravel(x.T), x.T.ravel('F'), x[0, 0, ::2].ravel(), x.flatten(), x.flatten('F')
        x.T, x.mT, x.transpose(1, 0, 2), np.transpose(x, (-1, 0, 1)), x.swapaxes(0, -1), np.swapaxes(x, 1, 1)
        np.moveaxis(x, 0, -1), np.moveaxis(x, [0, 1], [2, 0]), np.matrix_transpose(x), np.linalg.matrix_transpose(x)
        np.expand_dims(x, (0, -1)), x[:1, :, :1].squeeze(), np.squeeze(x[:1], 0)
        np.broadcast_to(x[0, :, :1], (2, 3, 5))
        np.flip(x), np.flip(x, 1), np.roll(x, 5), np.roll(x, (1, -7), (0, 2)), np.roll(x, 0, 0), np.roll(x[:0], 1, 0)
        np.atleast_1d(z), np.atleast_2d(x[0, 0], z), np.atleast_3d(x[0]), np.atleast_3d(x[0, 0]), x.view(), x.real
        np.concatenate([x, x > 0], -1), np.concatenate([x, z], None), np.stack([x, x], -1), np.stack(x, 1)
        np.hstack([x[0, 0], z]), np.vstack([x[0], x[0, 0]]), np.dstack([x[0], x[1]]), np.concatenate(x, dtype='f4')
        z.T, z.reshape(1), z.ravel(), z[()].T, z[()].reshape(()), np.squeeze(z), np.flip(z), z[()].ravel(), x.imag
        x.copy(), np.copy(x), np.array(x), np.asarray(x), np.asanyarray(x, 'f4'), np.array(x, copy=None, ndmin=4)
        np.ascontiguousarray(x), np.ascontiguousarray(x.T), np.asfortranarray(x.T), x.astype(float, copy=False)
        x.astype(int), np.astype(x, bool), x.astype(float), np.float32(x), z[()].astype(int), x.conj(), x.conjugate()
        np.shape(x), np.ndim(x), np.size(x, -2), x.itemsize, x.nbytes, x.device, np.isscalar(z)
        np.result_type(x, 1) == 'f8'
        x.item(5), x.item(1, 2, 3), x.item((0, 1, 2)), z.item(), x[0].tolist()
        y = x.T + 1; y.reshape(-1)[0] = 9; y  |  y = x.T.copy(); y.reshape(-1)[0] = 9; y
        y = x.T.sum(0); y.ravel()[0] = 9; y  |  y = np.zeros_like(x.T); y.T.ravel()[1] = 9; y
        y = np.sort(x.T); y.reshape(-1)[0] = 9; y  |  y = x.T.cumsum(0); y.ravel()[0] = 9; y
        y = x.T.astype(int); y.ravel()[0] = 9; y  |  y = np.roll(x.T, 1, 0); y.ravel()[0] = 9; y
        y = np.round(x.T, 1); y.ravel()[0] = 9; y  |  y = np.clip(x.T, 0, 1); y.ravel()[0] = 9; y
        y = np.array([x[0].T, x[1].T]); y.ravel()[0] = 9; y  |  y = np.where(x.T > 0, x.T, 0); y.ravel()[0] = 9; y
        ! x.reshape(5, -1)  |  ! x.reshape(-1, -1)  |  ! x.transpose(0, 1)  |  ! x.squeeze(0)  |  ! x.item()
        ! np.concatenate([x, x[0]])  |  ! np.stack([x, x[:1]])  |  ! np.concatenate([z, z])
        ! np.stack([x[:1], x], 1)
        ! np.broadcast_to(x, (3, 4))  |  ! np.broadcast_to(z, 3).fill(0)  |  ! x.imag.fill(1)  |  ! x.reshape(2.0, 12)
        ! x[..., :3].reshape(-1, copy=False)  |  ! x.astype(int, casting='safe')  |  ! np.array([x, x[0]])
    """
    agree(lines, {"x": sample((2, 3, 4)), "z": np.array(2.0)})


def test_creation(agree, sample, interpreted):
    agree(
        """
        np.zeros(n), np.ones((n, 2), int), np.full(n, f), np.full((2, n), 3), np.full((n, 3), x), np.zeros(())
        np.empty(n).shape, np.empty_like(x).shape, np.ndarray((n,), 'f4').dtype == 'f4', np.zeros((0, n))
        np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, f, int), np.zeros_like(x, shape=n), np.ones_like(f)
        np.arange(n), np.arange(2, n), np.arange(n, 0, -2), np.arange(n, dtype='f4'), np.arange(-n), np.arange(0, 9, n)
        np.arange(f), np.arange(0, n, 0.3), np.arange(f, -1, -0.7), np.arange(np.int8(3)), np.arange(1, n, dtype='u1')
        np.arange(x[0], 3), np.arange(np.float32(f))  |  np.arange(0.1, f, 0.1)  |  np.arange(-0.0, f)
        np.array([f, n]), np.array([[x[0], 1], [n, True]]), np.array([n, 2], 'i1'), np.array(f), np.array([x, x])
        np.bool(f), np.int8(n), np.uint8(n), np.int16(f), np.uint16(n), np.int32(f), np.uint32(n), np.int64(f)
        np.uint64(n), np.float16(f), np.float32(n), np.float64(x[0])
        y = x.copy(); y.fill(f); y  |  y = x.copy(); np.copyto(y, n, where=x > 0); y
        np.arange(0, f, np.inf), np.arange(stop=n), np.arange(np.uint8(n), 2)  |  ! np.arange(start=n)
        ! np.zeros(True)  |  ! np.zeros(-n)  |  ! np.zeros(f)  |  ! np.int8(n * 100)  |  ! np.arange(0, n, 0)
        ! np.copyto(x.astype(int), f)  |  ! np.array([n * 100], 'i1')  |  ! x.copy().fill(x)
        ! np.arange(-n, 0, dtype='u1')
        np.full(2, n * 100, 'f2')  |  ! np.full(2, n * 100, 'i1')
        """,
        *({"x": sample(3), "n": n, "f": f} for n, f in [(3, 2.5), (5, 0.75)]),
    )


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        m.reshape(-1), m.T.flatten(), v.reshape(-1, 1), np.roll(v, 2), np.roll(m, -1, 0), np.flip(m)
        m.reshape(3, -1)
        np.concatenate([v, w[1:]]), np.stack([v, w], 1), np.vstack([m, m]), np.arange(len(v)) * v, np.zeros(m.shape)
        v[:, None] + m, m.size, len(v) // 2, np.broadcast_to(v, (2, len(v)))  |  m.reshape(2, -1)
        """
    )
