"""Dicts and sets that the function makes and gives computed keys."""

import time
from collections import Counter, defaultdict

import numpy as np
import pytest
from comparing import assert_same, check

import tracer

RANDOM = np.random.default_rng(0)
KEYS, OTHER_KEYS = RANDOM.integers(-40, 40, (2, 300))
WEIGHTS = RANDOM.standard_normal(300)
slow = pytest.mark.slow


def agrees(function, *calls, raises=None):
    """The text of a result shows the types of a dict's keys, and the signs of zeros."""
    compiled = check(function, *calls, raises=raises)
    for args in () if raises else calls:
        assert repr(compiled(*args)) == repr(function(*args))


def test_tuples_of_elements_as_keys():
    def busiest_voxel(cells):
        visits = {}
        for x, y, z in cells:
            visits[x, y, z] = visits.get((x, y, z), 0) + 1
        return max(visits.values()), max(visits, key=visits.get), visits

    agrees(busiest_voxel, [RANDOM.integers(0, 5, (400, 3))], [RANDOM.integers(0, 9, (90, 3), np.uint8)])


def test_a_default_that_is_overwritten_leaves_no_trace():
    def totals(keys, weights):
        sums = defaultdict(int)
        for key, weight in zip(keys, weights):
            sums[key] += weight
        return sums, sorted(sums.values())[:3], sorted(sums, key=sums.get)[-2:]

    agrees(totals, (KEYS, WEIGHTS), (OTHER_KEYS, -WEIGHTS))


@slow
def test_a_default_can_be_seen():
    def numbered(keys):
        ids, sizes = defaultdict(lambda: len(ids)), defaultdict(float)
        for key in keys:
            sizes[key] += len(sizes) + sizes[key + 1]
        return [ids[key] for key in keys], sizes

    agrees(numbered, [KEYS])


@slow
def test_counters():
    def counted(keys, others):
        counts = Counter(keys.tolist())
        counts.update(Counter(int(key) for key in others if key > 0))
        del counts[1000], counts[keys[0]]
        return dict(counts), counts.most_common(4), counts[999], counts.total(), isinstance(counts, dict), counts

    agrees(counted, (KEYS, OTHER_KEYS), (KEYS, -abs(KEYS)))


@slow
def test_equal_numbers_are_one_key_and_the_first_stays():
    def mixed(floats, ints, vast):
        table = {}
        for x, n, u in zip(floats, ints, vast):
            for key in (x, int(n), u):
                table[key] = table.get(key, 0) + 1
        return table, True in table, np.float32(0.1) in table, 0.1 in table, (1,) in table, None in table

    floats = np.array([-0.0, 0.0, 1.0, 0.1, np.inf, -np.inf, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, 5e-324, -1.0])
    ints = np.array([0, 1, 2, 2**53 + 1, 2**53, -(2**63), 2**63 - 1, -1, -2, 3, 4, 5])
    agrees(mixed, (floats, ints, ints.astype(np.uint64)), (floats[::-1].copy(), ints, ints.astype(np.uint64)))


@pytest.mark.slow
def test_removed_keys_come_back_at_the_end():
    def churn(keys):
        table, seen = {}, set()
        for position, key in enumerate(keys.tolist()):
            if table.pop(key, None) is None:
                table[key] = position
            seen.add(key // 2)
            seen.discard(key)
        for key, value in table.items():
            table[key] = value * 2
        return table, sorted(seen), len(seen), min(seen), sum(seen), not table

    agrees(churn, [KEYS], [OTHER_KEYS])


@slow
def test_comprehensions_and_set_algebra():
    def compared(a, b):
        last, left, right = {v: i for i, v in enumerate(a)}, {int(v) for v in a if v > -9}, set(b[:50].tolist())
        kept = {key: value for key, value in last.items() if key in right}
        algebra = sorted(left & right), sorted(left | {99}), sorted(left - right), left <= right, left == set(left)
        return kept, algebra, left.isdisjoint(b), list(dict.fromkeys(b)), {a[0]: 1, b[0]: 2}, left

    agrees(compared, (KEYS, OTHER_KEYS), (KEYS, KEYS))


@slow
def test_a_variable_takes_a_new_table_in_each_step():
    def ways(coins):
        counts = {0: 1}
        for coin in coins.tolist():
            following = defaultdict(int)
            for total, count in counts.items():
                following[total] += count
                following[total + coin] += count
            counts = following
        return counts

    agrees(ways, [KEYS[:25]])


def test_a_dict_beside_it_keeps_its_constant_keys():
    def both(keys, weights):
        firsts, arrays = {}, {}
        for position in range(len(keys)):
            if weights[position] > 0:
                firsts.setdefault(int(keys[position]), position)
        for position in range(5):
            arrays[position] = weights[position:]
        return firsts, arrays

    agrees(both, (KEYS, WEIGHTS))


def test_constant_keys_add_nothing_to_the_graph():
    def scaled(x):
        factors = {n: n + 0.5 for n in range(40)}
        return x * factors.get(7) * len({1, 2, factors[0]})

    assert "while" not in tracer.function(scaled).get_concrete_function(WEIGHTS).traced.op_counts()


def test_errors():
    def looked_up(keys, wanted):
        table = {key: 1 for key in keys}
        for key in table:
            if key == wanted[1]:
                table[1000] = 0
        return table[wanted[0]]

    compiled = tracer.function(looked_up, strict=True)
    assert compiled(KEYS, np.array([KEYS[5], 99])) == 1
    with pytest.raises(KeyError, match="99"):
        compiled(KEYS, np.array([99, 99]))
    with pytest.raises(RuntimeError, match="changed size during iteration"):
        compiled(KEYS, np.array([KEYS[5], KEYS[5]]))


@slow
def test_a_key_that_is_added_in_the_last_step_of_a_reversed_loop():
    def grown(keys):
        table = dict.fromkeys(keys, 1)
        for key in reversed(table):
            if key == keys[0]:
                table[1000] = 2
        return table

    check(grown, [KEYS], raises=RuntimeError)


@slow
def test_the_oldest_key_is_evicted_from_either_of_two_dicts():
    def misses(keys):
        odd, even, count = {}, {}, 0
        for key in keys.tolist():
            count += (odd if key % 2 else even).setdefault(key, count) == count
            if len(odd) > 9:
                del odd[next(iter(odd))]
        return count, odd, even

    agrees(misses, [KEYS])


@slow
def test_a_loop_goes_over_a_table_that_has_lost_keys_in_each_step():
    def scanned(keys, weights):
        table, total = dict(zip(keys, weights.tolist())), 0.0
        for key in keys[:30]:
            table.pop(key, None)
        for key in keys:
            if key + 1 in table:
                total += 1
            total += max(table.values(), default=0.5)
        return total

    agrees(scanned, (KEYS, WEIGHTS))


def test_keyword_arguments_of_dict_are_its_keys():
    agrees(lambda x: dict(real=x[0], table=2, self=3), [KEYS])


def test_a_nan_key_is_left_to_python():
    def distinct(x):
        return len(set(x))

    compiled = tracer.function(distinct, strict=True)
    assert compiled(np.arange(9.0) // 2) == 5
    with pytest.raises(tracer.TraceError, match="NaN"):
        compiled(np.full(9, np.nan))


def _shown_before_a_change(keys):
    text = str(table := {keys[0]: 1})
    table[keys[1]] = 2
    return text


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda keys: list(set(keys)), "order of a set"),
        (lambda keys: [key for key in set(keys)], "order of a set"),
        (lambda keys: max(set(keys), key=abs), "order of a set"),
        (lambda keys: sum(set(keys / 3)), "order of a set"),
        (lambda keys: set(keys).pop(), "set.pop"),
        (lambda keys: {key: [] for key in keys}, "cannot hold a list"),
        (lambda keys: {key: keys for key in keys}, "cannot hold a ndarray"),
        (lambda keys: set(keys * 1j), "complex128 as a key"),
        (lambda keys: np.array(Counter(keys).values()), "this use of a dict"),
        (_shown_before_a_change, "the text of an object"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(tracer.TraceError, match=reason):
        tracer.function(function, strict=True)(KEYS)


@slow
def test_operations_take_constant_time():
    def busy(keys, weights):
        table, counts = {}, Counter()
        for key, weight in zip(keys, weights):
            counts[key % 1000, key % 7] += 1
            if weight > 0:
                table[key << 40] = weight if weight > 1 else 0
            else:
                table.pop(key << 40, None)
        return len(table), len(counts)

    def seconds(function):
        start = time.process_time()
        return function(*args), time.process_time() - start

    args, compiled = (RANDOM.integers(0, 50_000, 100_000), RANDOM.standard_normal(100_000)), tracer.function(busy)
    compiled(*args)
    (got, ours), (want, pythons) = seconds(compiled), seconds(busy)
    assert_same(got, want)
    assert ours < pythons / 2


def test_a_count_of_many_constant_strings():
    def run(x):
        counts = Counter(f"word {n % 40}" for n in range(100))
        counts["total"] += x.sum()
        return counts, counts["word 3"] * x, counts["other"]

    check(run, (np.arange(3),))
