"""Matrix products that kernels compute themselves. Small whole numbers make every order of summing exact."""

from dataclasses import replace

import numpy as np
import pytest
from comparing import assert_same, check
from guard_pages import guarded, guarded_kernels
from platforms import BASELINE
from scripts import run_script

import tracer
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.kernels.target import AVX512, NEON
from tracer.backends.runtime import session


def matrix(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def products(a, b, a_turned, b_turned):
    return a @ b, a_turned.T @ b, a @ b_turned.T, a_turned.T @ b_turned.T


# LLVM cuts vectors to the size that this processor has, so the tiles of any other can be tried here.
@pytest.fixture(params=[None, NEON, AVX512], ids=["host", "NEON", "AVX-512"])
def any_tiles(request, monkeypatch):
    if request.param:
        target = replace(host_target(), multiplier=request.param, has_tuned_products=True)
        monkeypatch.setattr(session, "host_target", lambda: target)


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "dtype"),
    [
        (8, 700, 1100, "f"),
        (10, 37, 29, "d"),
        (2, 300, 530, "d"),
        (131, 270, 150, "f"),
        (900, 70, 3, "f"),
        (50, 2, 48, "d"),
    ],
)
def test_any_layout_and_ragged_edges(rows, inner, columns, dtype, any_tiles):
    a, b = matrix(rows, inner, dtype=dtype), matrix(inner, columns, dtype=dtype)
    with guarded_kernels():
        found = tracer.function(products, strict=True)(*map(guarded, (a, b, a.T.copy(), b.T.copy())))
    assert_same(found, (a @ b,) * 4)


@pytest.mark.parametrize("dtype", "fd")
def test_a_matrix_times_its_own_transpose(dtype, any_tiles):
    check(lambda a: (a @ a.T, a.T @ a, a[1:] @ a[:-1].T), (matrix(157, 803, dtype=dtype),))


@pytest.mark.parametrize(
    "target", [BASELINE, replace(host_target(), has_tuned_products=False)], ids=["baseline", "host"]
)
def test_other_processors_leave_large_products_to_onnxruntime(monkeypatch, target):
    def chain(a, b):
        for _ in range(4):
            a = a @ b % 5
        return a @ b.T, a[:9] @ b.T, np.stack([a, b]) @ b.T

    monkeypatch.setattr(session, "host_target", lambda: target)
    text = check(chain, (matrix(200, 200), matrix(200, 200).T.copy())).explain()
    assert (text.count("by onnxruntime"), text.count("by generated code")) == (3, 1)


@pytest.mark.parametrize("rows", [1200, 1201])
def test_a_vast_matrix_is_read_once_for_two_products_with_vectors(rows):
    def chained(a, x, y):
        return (a @ x % 3 - y) @ a

    def apart(a, x, y):
        return y @ a, a @ x

    def crossed(a, x, y):
        return (a @ x)[::-1] @ a, a @ (y @ a % 3)

    for function in (chained, apart, crossed):
        text = check(function, (matrix(rows, 1000), matrix(1000), matrix(rows))).explain()
        assert "a loop of" in text or function is crossed or rows % 4


def test_views_and_stacks_are_read_where_they_lie():
    def views(x, w):
        heads = x.reshape(40, 3, 20).transpose(1, 0, 2)
        return heads @ heads.transpose(0, 2, 1), heads @ w[:20], x[::-2, 5:45] @ w[::-1, 1::2], x.T.reshape(60, 40) @ w

    check(views, (matrix(40, 60), matrix(40, 50)))


@pytest.mark.parametrize("rows", [5, 100])
def test_sizes_far_from_those_traced(rows, any_tiles):
    signature = [tracer.Spec((rows if rows < 10 else "m", "k"), float), tracer.Spec(("k", "n"), float)]
    multiply = tracer.function(lambda a, b: a @ b, strict=True, input_signature=signature)
    for inner, columns in [(0, 9), (1, 1), (17, 0), (300, 700), (33, 5)]:
        a, b = matrix(rows, inner), matrix(inner, columns)
        np.testing.assert_array_equal(multiply(a, b), a @ b)


def test_the_padding_of_a_tile_does_not_spread_infinities():
    a, b = matrix(7, 40), matrix(40, 21)
    a[6, 3], b[5, 20] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        check(lambda a, b: a @ b, (a, b))


def test_a_product_may_replace_its_own_operand_in_a_loop():
    def iterate(x, w):
        for _ in range(6):
            x[:20] = (x[10:] @ w) % 5
        return x

    check(iterate, (matrix(30, 30), matrix(30, 30)))


def test_a_thread_with_a_small_stack_can_multiply(tmp_path):
    program = """
        product, a = tracer.function(lambda a: a.T @ (a + 1), strict=True), np.ones((600, 600))
        product(a)
        threading.stack_size(128 * 1024)
        threading.Thread(target=lambda: print(product(a).sum())).start()
    """
    assert run_script(tmp_path, program) == [str(2.0 * 600**3)]
