"""Unusual and mistaken arguments, which NumPy's functions each treat in a way of their own."""

import agreement
import catalogue
import numpy as np
import pytest

import tracer

pytestmark = pytest.mark.usefixtures("interpreted")


def given(dtype):
    return {name: catalogue.arguments(dtype, "plain")[name] for name in "mvwitfn"}


def test_axes_and_orders(agree):
    agree(
        """
        ! np.expand_dims(v, None)  |  ! np.moveaxis(m, None, None)  |  ! np.rot90(m, 1, None)  |  ! np.sum(m, i[1:3])
        ! np.tensordot(m, m, (None, None))  |  ! np.tensordot(m, m.T, (1, 0, 5))  |  ! np.squeeze(m[:1], [0])
        np.moveaxis(v[0], (), ()), np.sum(v[0], np.int64(0)), m.item((5,))
        np.asarray(m, order='f').ravel('k'), m.ravel('f'), m.astype(float, 'f', copy=False), m.T.copy(None).ravel('K')
        m[:, ::2].astype(float, 'A', copy=False), m[:, ::2].T.astype('f4', 'A').ravel('K')
        m.T.astype('f4', 'A').ravel('K')
        ! np.asarray(m, order='x')  |  ! np.zeros(n, order='K')  |  ! np.eye(n, order='K')  |  ! np.array(v, copy='no')
        ! np.einsum('i,i', v, w, order='x')
        """,
        given("float64"),
    )


def test_indices_and_shapes(agree):
    agree(
        """
        u = i.astype('u8'); np.take(v, u), np.bincount(u), np.unravel_index(u, (2, 2))
        ! np.add.reduceat(v, i.astype('u8'))
        ! np.choose(f, m)  |  ! np.bincount(i, minlength=True)  |  ! np.delete(v, i[:0] > 0)  |  ! np.round(v, f)
        ! np.ravel_multi_index((i, i), (2**40, 2**40))  |  ! np.arange(f, n, v[0] * 0)
        ! np.clip(v, 0)  |  ! np.clip(v, 0, 1, min=0)  |  v.clip(0), v.clip(0, max=1), np.clip(v)
        ! np.sum(v, initial=w)  |  ! np.max(m, 0, initial=w)  |  ! np.nanmax(m, 0, initial=w)
        np.full(4, v[None]), np.full_like(v, w[None])  |  ! np.add.at(v + 0, i, w[None])
        ! np.copyto(v + 0, w, where=m[:1] > 0)  |  a = m * 1j; np.add.at(a, 1, v); a
        """,
        given("float64"),
    )


def test_narrow_dtypes(agree):
    agree(
        """
        ~~ np.nanvar(m.astype('f4'), 0, mean=t[None]), np.nanstd(m.astype('f4'), mean=f)
        np.pad(v, 1, constant_values=-1), np.pad(v, 1, constant_values=100 * n)
        a = v.astype('i1'); np.copyto(a, i[0] * 200, 'unsafe'); a
        ~~ np.einsum('ij,j->i', m, t, optimize=True)
        """,
        given("uint8"),
    )


def test_out(agree):
    agree(
        """
        np.add(v[0], 1, out=...), np.modf(f, out=...), np.add.reduce(v, out=...)  |  ! np.add(v, w, v + 0, out=w + 0)
        np.dot(v, w, np.zeros(()))  |  ! np.dot(m, v, np.zeros(6)[::2])  |  np.max(m, 0, np.zeros(4, 'f4'))
        a = m.copy(); np.ptp(a, 0, out=a[1]); a  |  a = v.copy(); np.concatenate([a[1:], [f]], out=a); a
        """,
        given("float64"),
    )


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("np.max(m, 0, np.zeros(4, 'i1'))", "cannot hold the partial results"),
        ("np.sum(m / 7, 0, out=np.zeros(4, int))", "cannot hold the partial results"),
        ("m.var(0, out=np.zeros(4, int))", "cannot hold the partial results"),
        ("np.round(v.astype('f2') / 7, 2, np.zeros(4, 'f4'))", "an `out` of another dtype"),
        ("np.take(v, i, out=np.zeros(4))", "an `out` of another dtype"),
        ("np.concatenate([v[2:], v[:2]], out=v)", "values that may overlap"),
        ("np.place(v, i > 0, v)", "values that may overlap"),
        ("np.fill_diagonal(m, m[::-1, 0])", "values that may overlap"),
        ("v.flat[:] = v[::-1]; v", "this use of `flat`"),
        ("np.einsum('i,j->', v, t, optimize=True)", "integers that are narrower"),
        ("np.einsum('i,i,j->j', v, w, t, optimize=True)", "integers that are narrower"),
        ("np.argmax(m, True)", "raised TypeError"),
        ("v.item([1])", "raised TypeError"),
        ("np.vstack([v, w], out=m[:2])", "unexpected keyword"),
        ("np.dstack([v, w], dtype=float)", "raised TypeError"),
        ("np.linalg.vecdot(v, w, keepdims=True)", "raised TypeError"),
    ],
)
def test_what_depends_on_the_steps_that_numpy_takes_is_left_to_it(line, reason):
    function = agreement.define([line], given("uint8"))
    ours, theirs = ([np.copy(x) for x in given("uint8").values()] for _ in range(2))
    compiled = tracer.function(function)
    got, want = agreement.outcome(compiled, ours), agreement.outcome(function, theirs)
    assert repr((got, ours)) == repr((want, theirs))
    assert reason in str(compiled.explain())


def test_multi_dot_of_mixed_dtypes_wraps_where_numpy_does():
    def product(a, b, c):
        return np.linalg.multi_dot([a, b, c])

    compiled = tracer.function(product)
    with pytest.warns(tracer.FallbackWarning, match="mixed dtypes"):
        for rows, columns in (2, 30), (3, 20), (30, 2):
            factors = np.full((rows, 5), 9, "i1"), np.full((5, 5), 9, "i1"), np.ones((5, columns))
            np.testing.assert_array_equal(compiled(*factors), product(*factors), strict=True)


def test_a_write_to_a_flattened_result_lands_only_where_numpy_gives_a_view(agree, sample):
    results = """np.i0(m.T)>0 np.iscomplex(m.T) np.round(x.mT,1) x.mT.imag+0 np.histogram2d(m[0],m[1],2)[0]
        np.var(x.T,0,where=x.T!=9)>0 np.nanmean(x.T,-1)>0"""
    lines = [f"a = {result}; a.reshape(-1)[1] = not a.flat[1]; a" for result in results.split()]
    agree(lines, {"m": sample((3, 4)), "x": sample((2, 3, 4))})
