import numpy as np
import pytest


def test_splitting_and_joining(agree, sample, interpreted):
    agree(
        """
        np.split(x, 2), np.split(x, [1, -1, 9], -1), np.array_split(x, 3, 2), np.array_split(x, 5, 1)
        np.split(x, k[:1])
        np.hsplit(x, 3), np.hsplit(k, 3), np.vsplit(x, [1]), np.dsplit(x, 2), np.unstack(x, axis=1), np.unstack(k)
        np.append(x, 1), np.append(k, [[0.5]]), np.append(x, x, 1), np.column_stack([k, x[0]]), np.append(k, 1)
        np.flipud(x), np.fliplr(x), np.rot90(x), np.rot90(x, 2), np.rot90(x, -1, (2, 1)), np.rot90(x, 4)
        np.broadcast_arrays(x, k[:, None], 1), np.broadcast_shapes(x.shape, (k[0], 1, 1, 1))
        np.tile(k, 2), np.tile(k, (2, 1)), np.tile(x, (2, 3)), np.tile(k, 0), np.tile(k[0], 2), np.tile(k, 1)
        np.repeat(x, 2), x.repeat(k, 1), np.repeat(k, k), np.repeat(x, [2], -1), np.repeat(k[0], k[0]), k.repeat(0)
        np.delete(x, -1), np.delete(x, k[0], 1), np.delete(x, k, 2), np.delete(k, slice(1, None)), np.delete(k, k > 0)
        np.insert(k, 0, 5), np.insert(x[0], -1, k, 1), np.insert(k, k[2], [1.5, 2])
        np.insert(k, (1, 1, -3), [7, 8, 9]), np.insert(x[0], [1], x[1, :, :2], 1), np.insert(k, [], 1)
        ! np.insert(k, [9, 0], 1)  |  ! np.insert(k, k * 0.5, 1)
        ! np.delete(k, 3)  |  ! np.delete(k, [3])  |  ! np.insert(k, 4, 0)  |  ! np.insert(x[0], 1, k, 0)
        np.concatenate([k, 1], None), np.concatenate([k, k], out=np.zeros(6))
        ! np.concatenate([k], out=k, dtype=int)
        ! np.split(x, 3)  |  ! np.split(x, 0)  |  ! np.vsplit(k, 1)  |  ! np.fliplr(k)  |  ! np.repeat(k, -k)
        ! np.repeat(x, k)  |  ! np.tile(k, -1)  |  ! np.append(x, k, 0)  |  ! np.repeat(k, k * 0.5)
        """,
        {"x": sample((2, 3, 4)), "k": np.array([2, 0, 3], np.int8)},
    )


def test_padding_and_windows(agree, sample):
    modes = "constant", "edge", "wrap", "reflect", "symmetric"
    lines = [f"np.pad({operands}, {mode!r})" for mode in modes for operands in ("x, ((1, 0), (9, 8))", "x[:1], 2")]
    agree(lines, {"x": sample((2, 4))})
    agree(
        """
        np.pad(x, (1, 2), constant_values=((1, 2), (3, x[0, 0]))), np.pad(x, [[1], [2]]), np.pad(x > 0, 1), np.pad(x, 0)
        np.pad(x.astype(int), (1,), constant_values=2.5), np.pad(x[:0], 1), np.pad(x, np.array([1, 2]))
        y = np.pad(x, 1); y.ravel()[0] = 5; y  |  ! np.pad(x, -1)  |  ! np.pad(x, 1.5)  |  ! np.pad(x[:0], 1, 'edge')
        np.pad(x, 1, 'maximum', stat_length=((1, 2), (2, 9))), np.pad(x[:1], 3, 'reflect', reflect_type='odd')
        ! np.pad(x, 1, 'maximum', stat_length=0)  |  ! np.pad(x, 1, 'odd')  |  ! np.pad(x, 1, 'edge', stat_length=1)
        ! np.pad(x, (1, 2, 3))  |  ! np.lib.stride_tricks.sliding_window_view(x, 5, 1)
        +np.lib.stride_tricks.sliding_window_view(x, (2, 3)), +np.lib.stride_tricks.sliding_window_view(x, 2, 0)
        +np.lib.stride_tricks.sliding_window_view(x, (2, 2), (1, 1))
        ! np.lib.stride_tricks.sliding_window_view(x, 2)
        """,
        {"x": sample((2, 4))},
    )


def test_picking(agree, sample):
    agree(
        """
        np.take(x, i * 9, mode='wrap'), np.take(x, i - 1, 1, mode='clip'), np.take_along_axis(x, i[None], 1)
        np.take_along_axis(x, i, None), np.compress(i, x, 1), np.extract(x > 0, x)  |  ! np.take_along_axis(x, i, 0)
        y = x.copy(); np.put_along_axis(y, i[None, :2], 9, 1); y  |  y = x.copy(); np.put(y.T, i, [7, 8]); y
        y = x.copy(); y.put(i * 9, 1, 'clip'); y  |  y = x.copy(); np.putmask(y, x > 0, [1, 2, 3]); y
        ! np.put(x.copy(), i * 9, 1)  |  ! np.putmask(x.copy(), i, 1)  |  ! np.putmask(i.copy(), i, i * 0.5)
        np.select([x > 1, x > 0], [x, 5], -1), np.select([i > 0], [i.astype('i1')]), np.select([i[0] > 0], [1.5])
        ! np.select([x], [x])  |  ! np.select([x > 0], [x, x])
        x.flat[3], x.T.flat[1:5], x.flat[i], sum(x.flat), len(x.flat), [a for a in x.T.flat]  |  ! x.flat[8]
        y = x.copy(); y.flat[::3] = [1, 2]; y.T.flat[1] = 9; y  |  y = x.copy(); y.flat[::5] += 1; y
        np.iscomplexobj(x), np.isrealobj(x[0, 0]), np.can_cast(i, float), np.iterable(x), np.real(x), np.imag(x)
        np.finfo(x[0, 0]).eps, np.iinfo(i[0]).max, np.finfo(x.dtype).max
        """,
        {"x": sample((2, 4)), "i": np.array([2, 0, 3])},
    )


@pytest.mark.slow
def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        np.array_split(v, 3), np.tile(m, (2, 2)), np.repeat(m, 2, 0), np.repeat(v, i), np.pad(m, 1), np.append(v, 1)
        np.insert(v, 0, 1), np.r_[v, 0], np.delete(m, i, 0), np.triu_indices(len(v))  |  np.delete(v, i[0])
        np.split(v, 2)  |  np.pad(v, 3, 'reflect'), np.pad(m, (2, 1), 'wrap'), np.pad(v, 2, 'edge')
        np.lib.stride_tricks.sliding_window_view(v, 3).sum(1)  |  np.take_along_axis(m, i[:, None] % 3, 1)
        y = v.copy(); np.add.at(y, i, w); np.put(y, i[:2], 0); np.putmask(y, v > 1, w); y
        y = np.outer(v, w); y.flat[::4] = 1; y  |  np.column_stack([v, m]), np.rot90(m), np.add.outer(v, w)
        """
    )
