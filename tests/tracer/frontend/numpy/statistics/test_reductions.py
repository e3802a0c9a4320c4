import numpy as np


def test_keywords(agree, sample):
    agree(
        """
        np.sum(x, (0, -1), keepdims=True)  |  np.sum(x, ())  |  np.sum(k, dtype=np.int8)  |  np.sum(x, dtype=int)
        np.sum(x, 1, where=x > 0, initial=2)  |  np.prod(k, 1)  |  np.max(x, 0, where=x < 0, initial=-5)
        np.amax(x, (1, 2)), np.amin(x, keepdims=True), np.min(k, initial=-20)  |  np.any(x, 0, where=x > 1), np.all(k)
        np.argmax(x, keepdims=True), np.argmin(x.T), np.argmax(x, -2, keepdims=True)  |  np.cumsum(x.T), np.cumprod(k)
        ~~ np.mean(x, (0, 1), where=x > -2), np.var(x, 1, ddof=1), np.std(k, 0, keepdims=True)
        ~~ np.mean(k, dtype=np.float32), np.var(x, correction=1), x.std(ddof=30), np.mean(k, dtype=int)
        y = np.zeros((2, 4)); np.sum(x, 1, out=y); y  |  y = np.zeros(()); x.max(out=y); y
        z.sum(), z.max(), z.mean(), z.argmax(), z.cumsum(), z.sum(0), z.std(), z.any(), np.sum(f), np.max([f, 1])
        x[:0].sum(0), x[:0].prod(), x[:0].max(1), x[:0].all(), x[:0].mean(), x[:0].cumsum(), x[:0].var(0)
        s.max(), s.min(), s.argmax(), s.argmin(), s.sum(), s.cumsum()  |  s[:1].sum()  |  s[0].sum(), s[:1].cumsum()
        ! x[:0].max()  |  ! x[:0].argmin(0)  |  ! x.sum(3)  |  ! x.sum((0, 0))  |  ! x.sum([0, 1])  |  ! z.mean(0)
        y = np.zeros(()); np.std(x, out=y) is y  |  ~~ y = np.zeros((2, 4)); np.mean(x.astype('f4'), 1, out=y); y
        ~~ y = np.zeros((3, 4)); np.nanstd(x.astype('f4'), 0, out=y); y
        ! x.max(where=x > 0)  |  ! x.sum(0, out=np.zeros((2, 3, 4)))  |  ! x.sum(where=x)  |  ! x.argmax((0, 1))
        ! x.argmax(0, out=np.zeros((3, 4)))  |  ! x.sum(True)  |  ! x.cumsum(out=np.zeros((1, 24)))
        """,
        {
            "x": sample((2, 3, 4)),
            "k": sample((2, 3), "int16"),
            "z": np.array(1.5),
            "f": 2.5,
            "s": np.array([-0.0, np.inf, np.nan, 1]),
        },
    )


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        v.sum(), m.sum(0), m.max(1), v.cumsum(), (v > 0).all()  |  v.max(), m.argmin(0)  |  v[v > 0].sum()
        ~~ v.mean(), m.var(0), m.std(ddof=1), m.astype(np.float32).mean(0)  |  v @ w, m.T @ m, v @ m, np.outer(v, w)
        """
    )
