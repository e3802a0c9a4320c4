"""Each rewrite that is there for speed keeps NumPy's answers, and takes effect."""

import math

import numpy as np
import pytest
from comparing import assert_same, check
from guard_pages import guarded_kernels

import tracer
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.kernels.schedule.program import Action, Allocate, Kernel, flattened
from tracer.backends.kernels.schedule.terms import Nest, reachable

RNG = np.random.default_rng(0)
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.1,
    3.0,
    -7.5,
    2.0**23,
    2.0**52,
    2.0**53 + 2,
    1e-310,
    1e-40,
    1e38,
    1e300,
    np.inf,
    np.nan,
]


@pytest.fixture(autouse=True)
def _guard_pages():
    with guarded_kernels():
        yield


def statements(compiled, kind):
    kernels = [step for step in compiled._last.compiled.executable.program.steps if isinstance(step, Kernel)]
    return [s for kernel in kernels for s in flattened(kernel.block) if isinstance(s, kind)]


def in_loops(compiled, kind):
    return [s for action in statements(compiled, Action) for b in action.blocks for s in b if isinstance(s, kind)]


def largest_temporary_in_a_loop(compiled):
    return max((s.buffer.size for s in in_loops(compiled, Allocate)), default=0)


def test_recurrences():
    def run(x, table):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * 0.5 + x[i]
        for i in range(len(x) - 2, 0, -1):
            x[i] += x[i + 1] / 3
            x[i - 1] -= x[i]
        for i in range(1, len(x)):
            x[i] = x[i - 1] + 1
            x[int(abs(table[0, 0]) * 9) % len(x)] = i
        for i in range(1, len(table)):
            for j in range(1, table.shape[1]):
                table[i, j] += min(table[i, j - 1], table[i - 1, j])
                table[i, 0] *= 0.9
        return x

    check(run, *((RNG.random(n), RNG.random((n, m))) for n, m in [(50, 7), (60, 9), (2, 2), (1, 1)]))


def test_a_recurrence_that_each_branch_writes():
    def run(x, other):
        for i in range(1, len(x)):
            if x[i] < x[i - 1]:
                x[i] = 0.5 * x[i - 1]
                other[i] = x[i]
            elif x[i] < 0.7:
                other[i - 1] = x[i]
                x[i] = x[i - 1] + 0.1
            else:
                x[i] = 0
                x[i - 1] += 1
        for i in range(1, len(x)):
            if x[i] < other[i - 1]:
                other[i] = 0.9 * other[i - 1]
            else:
                other[i] = x[i]
        return x

    check(run, *((RNG.random(n), RNG.random(n)) for n in (50, 60, 2, 1)))


def test_a_loop_that_needs_a_match_is_not_split_off():
    def longest_match(text, start):
        longest = 0
        for earlier in range(start):
            run = 0
            while start + run < len(text) and text[earlier + run] == text[start + run]:
                run += 1
            longest = max(longest, run)
        return longest

    compiled = check(longest_match, (RNG.integers(0, 3, 3000), np.int64(2000)))
    assert sum(action.node.op == "for" for action in statements(compiled, Action)) == 1


def test_a_sum_of_costly_terms_keeps_its_order():
    def run(x, out):
        total, longest = 0.0, 0
        for i in range(len(x)):
            term, steps = 1 / math.sqrt(x[i]), 0
            while term > 1.2:
                term, steps = term / 1.1, steps + 1
            total, longest = total + term, max(longest, steps)
            out[i] = total
        return total, longest

    calls = [(RNG.random(n), np.zeros(n)) for n in (70_000, 32_768, 33, 5)]
    compiled = check(run, *calls[:3], (np.r_[np.ones(50), -1], np.zeros(51)), calls[3], raises=ValueError)
    compiled(*calls[0])
    assert "on all threads" in compiled.explain()


@pytest.mark.parametrize("taps", [3, 25, 70])
def test_terms_added_in_a_loop_share_passes(taps):
    def run(x, weights):
        whole, inner = np.zeros(9000), np.ones(9002)
        for k in range(taps):
            whole += weights[k] * x[k : k + 9000]
        for k in range(taps):
            inner[1:-1] += weights[k] * x[k : k + 9000]
        return whole, inner

    compiled = check(run, (RNG.random(9100), RNG.random(taps)))
    assert all(action.node.attrs.get("count") != taps for action in statements(compiled, Action))


def test_a_step_that_fails_is_not_written_out():
    def run(x, weights):
        total = np.zeros(9000)
        for k in range(6):
            total += weights[k] * x
        return total

    check(run, (np.ones(9000), np.ones(4)), raises=IndexError)


def test_a_failed_check_comes_before_a_later_endless_step():
    def run(x):
        total = 0.0
        for i in range(len(x)):
            value = x[i]
            while value > 1:
                value = value / 2
            total += value
            assert total < 20
        return total

    check(run, (np.r_[np.ones(50), np.inf],), raises=AssertionError)


def test_a_stencil_is_stored_once_in_a_step():
    def run(u, steps):
        for _ in range(steps):
            u[1:-1, 2:] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
            u[0] = u[1]
        return u

    check(run, *((RNG.random(shape), n) for shape, n in [((90, 80), 5), ((70, 85), 4), ((3, 3), 2), ((2, 9), 1)]))
    compiled = check(run, (RNG.random((90, 80)), 7))
    assert sum(math.prod(v.high + 1 for v in nest.variables) for nest in in_loops(compiled, Nest)) < 90 * 80 * 1.1


def test_an_element_kept_across_an_inner_loop_costs_no_copy():
    def insertion_sort(a):
        for i in range(1, len(a)):
            key, j = a[i], i - 1
            while j >= 0 and a[j] > key:
                a[j + 1] = a[j]
                j -= 1
            a[j + 1] = key

    def eliminate(a):
        for k in range(len(a)):
            for i in range(k + 1, len(a)):
                a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]

    assert largest_temporary_in_a_loop(check(insertion_sort, (RNG.random(200),))) == 1
    assert largest_temporary_in_a_loop(check(eliminate, (RNG.random((40, 40)) + 9 * np.eye(40),))) == 1


def test_rows_that_never_meet_go_through_a_loop_in_pieces():
    def apart(s, z):
        for t in range(z.shape[1] - 1):
            s[:, t + 1] = s[:, t] * (1 + z[:, t])

    def meeting(s, z):
        for t in range(z.shape[1] - 1):
            grown = np.sqrt(s[:, t]) / 3
            s[:, t + 1] = grown[::-1] * z[:, t] + grown

    calls = [(RNG.random(shape), RNG.random(shape)) for shape in [(301, 40), (1000, 33)]]
    assert "on all threads" in check(apart, *calls).explain()
    check(meeting, *calls)


def test_a_mean_is_not_computed_again_for_the_deviations():
    compiled = check(lambda x: ((x - x.mean()) ** 2).sum(), (RNG.random(300_000),), rtol=1e-13)
    assert all(sum(term.op == "sum" for term in nest.terms) <= 2 for nest in statements(compiled, Nest))


@pytest.mark.parametrize("length", [4096, 5003])
def test_deep_products_and_stacks_of_many_parts(length):
    def run(x):
        shifted = np.stack([x[n : n + 100] for n in range(11)])
        return x.T @ x, x.T @ x[::-1, :12], shifted.sum(0), shifted.max(0), np.concatenate([x, x[:9] * 2]).sum(0)

    check(run, *((RNG.integers(-9, 10, (n, 20)) * 1.0,) for n in (length, length + 21, 120)))


def test_a_mask_written_twice_is_one_mask():
    def run(x):
        x[x > 0.5] = np.sqrt(x[x > 0.5])

    assert "flatnonzero" not in check(run, (RNG.random((30, 20)),))._last.compiled.optimized.op_counts()


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_positions_of_true_elements(share):
    check(np.flatnonzero, *((RNG.random(n) < share,) for n in (1003, 64, 9, 8, 7, 2)))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_long_search_finds_the_first(dtype):
    def placed(count, value, *places):
        x = np.zeros(count, dtype)
        x[list(places)] = value
        return (x,)

    calls = [placed(70_000, 1, 4095, 4096, 69_999), placed(70_001, -1, -1), placed(81_920, 1, -1), placed(100, 1, 7, 9)]
    check(lambda x: (x.argmax(), x.argmin()), *calls, placed(70_000, np.nan if dtype == "float32" else 0, 5000, 9000))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_of_floats_to_the_bit(dtype):
    with np.errstate(all="ignore"):
        edges = np.array([*EDGES, *(-x for x in EDGES)]).astype(dtype)
        divisors = (RNG.standard_normal(4096) * 10.0 ** RNG.integers(-9, 9, 4096)).astype(dtype)
        multiples = divisors * RNG.integers(1, 2 ** RNG.integers(1, 54, 4096)).astype(dtype)
        a = np.r_[np.repeat(edges, 32), multiples, np.nextafter(multiples, 0)]
        b = np.r_[np.tile(edges, 32), divisors, divisors]
        run = lambda a, b: (a % b, a // b, np.fmod(a, b))  # noqa: E731
        for got, want in zip(tracer.function(run, strict=True)(a, b), run(a, b)):
            assert_same((got, np.signbit(got[got == got])), (want, np.signbit(want[want == want])))


def test_integer_division_and_casts_at_the_edges_of_their_short_ways():
    def run(a, b):
        by_element = np.zeros_like(a)
        for i in range(1, len(a)):
            by_element[i] = (by_element[i - 1] & 0) + a[i] // b[i] + a[i] % b[i] + a[i] % 10 + a[i] // 7
        floats = a.astype(float), a.astype(np.float32), (a // 2 * 0.75).astype(int)
        return a // b, a % b, a // 8, a % 8, a // 1000, a % 1000, by_element, *floats

    edges = np.array([s * (2**p + d) for p in (0, 2, 31, 32, 50, 51, 53, 62) for d in (-1, 0, 1) for s in (1, -1)])
    edges = np.r_[edges, -(2**63), 2**63 - 1]
    check(run, (np.repeat(edges, 400), np.tile(np.repeat(edges, 8), 50)))


@pytest.mark.parametrize("count", [2, 3, 9, 25])
def test_short_rows_are_sorted_in_the_kernel(count):
    x = RNG.choice([*EDGES, -np.inf], (500, count))
    compiled = check(lambda x, n: (np.sort(x), np.median(x, 1), np.sort(n, 0)), (x, RNG.integers(0, 2, (count, 3000))))
    assert not statements(compiled, Action)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_tiny_systems(size):
    def run(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a)

    a, b = RNG.standard_normal((2, 200, size, size))
    a[0], a[1] = np.eye(size)[::-1], np.eye(size) * 2
    for got, want in zip(tracer.function(run, strict=True)(a, b), run(a, b)):
        error, scale = (abs(x).reshape(200, -1).max(1) for x in (got - want, want))
        assert (error <= 8 * np.finfo(float).eps * np.linalg.cond(a) * scale).all()
    # Where rounding or the range of floats could matter, LAPACK decides.
    nearly = np.arange(1.0, size * size + 1).reshape(size, size) * 0.1 * (size > 2)
    odd = [nearly, nearly * 0, a[2] * 1e200, a[2] * 1e-200, a[2] * np.nan, a[2] * np.inf]
    check(run, *((x, b[0]) for x in odd), raises=np.linalg.LinAlgError)


def test_rows_are_sorted_and_transformed_in_parts():
    def run(x):
        return np.sort(x, 0), x.argsort(1), np.partition(x, 3, 2)[..., 3]

    def transform(x):
        spectrum = np.fft.fft2(x)
        return np.fft.irfft(np.fft.rfft(x)), spectrum.real, spectrum.imag

    calls = (RNG.random((31, 51, 68)),), (RNG.random((1, 714, 68)),)
    check(run, *calls)
    # Multiples of 17 are left to NumPy's FFT. On Arm it rounds a row that it takes alone and one of a pair differently.
    atol = 0.0 if host_target().is_x86 else 8 * np.finfo(float).eps * np.sqrt(714 * 68)
    check(transform, *calls, atol=atol)


@pytest.mark.parametrize("count", [65, 66, 1000])
def test_medians_of_long_rows(count):
    x = RNG.integers(0, 30, (5, count)) / 4
    x[1, 3], x[2, : count // 2], x[3, 5:] = np.nan, np.inf, np.nan
    check(lambda x: (np.median(x, 1), np.median(x[0].astype(int))), (x,), (x[:, 1:].copy(),), (x[:, :2].copy(),))


def test_one_trace_serves_tiny_sizes_after_large_ones():
    def run(x):
        return np.roll(x, 1) - np.roll(x, -2) + x[1:].sum()

    compiled = tracer.function(run, strict=True, input_signature=[tracer.Spec(("n",), int)])
    for count in (500, 8, 7, 1, 0, 90):
        assert_same(compiled(np.arange(count)), run(np.arange(count)))
    assert compiled.trace_count == 1


def test_long_float32_sums_do_not_drift():
    x = np.full((3, 1 << 20), 0.1, np.float32)
    compiled = tracer.function(lambda x: (x.sum(1), x.T.copy().sum(0)), strict=True)
    for part in (x[:, :40], x[:, :50], x):
        for total in compiled(part.copy()):
            np.testing.assert_allclose(total, part.sum(1, float), rtol=2e-6)


def test_columns_past_the_last_vector_keep_their_own_states():
    def run(x):
        flags, places = np.zeros(x.shape[2], bool), np.zeros(x.shape[2], int)
        for i in range(len(x)):
            flags, places = flags ^ (x[i] > 0.9).any(0), places + x[i].argmax(0)
        return flags, places

    check(run, (RNG.random((40, 12, 5003), np.float32),))


def test_a_float_that_overflows_comes_before_a_later_endless_step():
    def run(x):
        total = 0.0
        for i in range(len(x)):
            value = x[i]
            while value > 1:
                value = value / 2
            total += math.exp(total) * value
        return total

    check(run, (np.r_[np.ones(50), np.inf],), raises=OverflowError)


def test_a_sum_of_python_ints_leaves_its_terms_to_the_threads():
    def run(x):
        total = 0
        for i in range(len(x)):
            value, steps = x[i], 0
            while value > 1:
                value, steps = value / 2, steps + 1
            total += steps
        return total

    assert "on all threads" in check(run, (RNG.random(5000) * 99,)).explain()


def test_a_branch_for_short_arrays_may_make_no_sense_for_long_ones():
    def run(x):
        if len(x) < 4:
            x = np.concatenate([x, np.zeros(4 - len(x))])
        return x[:4] * 2

    compiled = tracer.function(run, strict=True, input_signature=[tracer.Spec(("n",), float)])
    for x in map(RNG.random, (100, 3, 0)):
        assert_same(compiled(x), run(x))


def test_only_so_many_small_routines_are_written_out():
    compiled = check(lambda rows: [np.sort(row) for row in rows], (list(RNG.random((9, 25))),))
    assert 0 < len(statements(compiled, Action)) < 9


def test_sums_are_stored_before_a_costly_function_of_them():
    def chances(x, w):
        return 1 / (1 + np.exp(-(x @ w))), np.log(np.abs(x).max(axis=1))

    calls = [(RNG.standard_normal((n, 64)), RNG.standard_normal(64)) for n in (500, 301, 3, 0)]
    check(chances, *calls, rtol=1e-12, atol=1e-15)
    nests = statements(check(chances, calls[0], rtol=1e-12, atol=1e-15), Nest)
    assert [any(term.variable for term in nest.terms) for nest in nests if "exp" in {t.op for t in nest.terms}] == [
        False
    ]


def test_a_short_search_for_each_row_is_stored():
    def memberships(points, centres):
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        return nearest[:, None] == np.arange(len(centres))

    calls = [(RNG.integers(0, 9, (n, 6)) * 1.0, RNG.integers(0, 9, (k, 6)) * 1.0) for n, k in [(5000, 16), (4000, 21)]]
    check(memberships, *calls, (np.empty((0, 6)), calls[0][1]))
    nests = statements(check(memberships, calls[0]), Nest)
    assert [len(nest.variables) for nest in nests if "argmin" in {term.op for term in nest.terms}] == [1]


def test_the_operand_of_a_reduction_is_packed_along_it():
    def pull(points):
        offsets = points - points[:, None]
        return (offsets / np.sqrt((offsets**2).sum(axis=2, keepdims=True) + 1)).sum(axis=1)

    calls = [(RNG.random((n, 3)),) for n in (600, 333, 1, 0)]
    check(pull, *calls, atol=1e-12)
    nest = statements(check(pull, calls[0], atol=1e-12), Nest)[-1]
    total = next(term for term in nest.terms if term.variable)
    assert {term.stride(total.variable) for term in reachable(total.args) if term.op == "load"} == {0, 1}


def test_a_repeat_of_a_size_that_varies_does_not_repeat_the_work():
    def waves(x):
        for level in range(12):
            x = x + np.repeat(np.sin(x[: 2**level]), 2 ** (12 - level))
        return x

    nests = statements(check(waves, (RNG.random(4096),), rtol=1e-12), Nest)
    assert [len(nest.buffers("load")) for nest in nests if "sin" in {term.op for term in nest.terms}] == [1]
    assert all("add" not in ops for ops in ({term.op for term in nest.terms} for nest in nests) if "sin" in ops)


def test_prefetching_past_the_end_of_an_array_is_harmless():
    check(lambda u: (u[2:] + u[:-2]).cumsum(axis=0)[::-1] * 2, (RNG.integers(0, 9, (1100, 1001)),))
