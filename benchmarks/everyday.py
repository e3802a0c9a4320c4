"""Programs of the kinds that people report as slow, in the form of workloads.py."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from workloads import workload

ARRAY, LOOP = {}, {}


def walk(rng, *shape):
    return 100 + 0.05 * rng.standard_normal(shape).cumsum(axis=0)


@workload(ARRAY, lambda r: (r.integers(-60, 60, 1000), 10))
def odd_power(values, exponent):
    return np.sign(values) * np.abs(values) ** exponent


@workload(ARRAY, lambda r: (r.standard_normal((1, 1000)), r.standard_normal((100, 1))))
def ripple_grid(across, down):
    return np.cos(down * down) + np.sin(across * across)


@workload(ARRAY, lambda r: (16_000, 1000))
def missing_table(rows, columns):
    return np.full((rows, columns), np.nan)


@workload(ARRAY, lambda r: (32_000, 1000, r.random(1000)))
def mostly_empty_table(rows, columns, first):
    table = np.zeros((rows, columns))
    table[0] = first
    return table


@workload(ARRAY, lambda r: (r.integers(0, 255, (512, 512, 3)),))
def brightest_channel(picture):
    return picture.max(-1)


@workload(ARRAY, lambda r: tuple(r.standard_normal((2, 10_000))))
def short_formula(a, b):
    a = 3 * a - 40 * b
    b = a + 1.5 * b
    c = a + b + 70
    return c * (c - 0.6)


@workload(ARRAY, lambda r: tuple(r.standard_normal((2, 4000))))
def earth_mover(a, b):
    knots = np.sort(np.concatenate((a, b)))
    below_a = np.searchsorted(a[np.argsort(a)], knots[:-1], side="right") / a.size
    below_b = np.searchsorted(b[np.argsort(b)], knots[:-1], side="right") / b.size
    return np.sum(np.abs(below_a - below_b) * np.diff(knots))


@workload(ARRAY, lambda r: (r.random((1000, 100)),))
def sorted_rows(table):
    return np.sort(table)


@workload(ARRAY, lambda r: (r.random((360, 160, 120, 3)),))
def zonal_integral(field):
    return np.cumsum(field, axis=0)


@workload(ARRAY, lambda r: (r.random((2000, 3160), dtype=np.float32), 79))
def unpack_triangles(packed, side):
    rows, columns = np.tril_indices(side)
    full = np.zeros((len(packed), side, side), packed.dtype)
    full[:, rows, columns] = packed
    return full


@workload(LOOP, lambda r: (np.zeros((200, 2), np.int32), r.integers(0, 9, (200, 2), dtype=np.int32), 5000))
def restore_bounds(bounds, saved, rounds):
    for turn in range(rounds):
        for k in range(len(bounds)):
            bounds[k] = saved[k]
        saved[turn % len(saved), 0] += 1
    return bounds


@workload(LOOP, lambda r: (r.random(2**20), np.zeros(2**20)))
def copy_each(source, target):
    for k in range(source.size):
        target[k] = source[k]


@workload(LOOP, lambda r: (r.standard_normal(3000),))
def repeated_median(samples):
    centres = np.empty(samples.size)
    for k in range(samples.size):
        samples[k] = 0.0
        centres[k] = np.median(samples)
    return centres


@workload(LOOP, lambda r: (walk(r, 2500, 300), 20))
def trailing_highs(prices, days):
    count = prices.shape[0] - days + 1
    highs = np.zeros((count, prices.shape[1]))
    for stock in np.arange(prices.shape[1]):
        series = prices[:, stock]
        step = series.strides[0]
        highs[:, stock] = as_strided(series, (count, days), (step, step)).max(axis=1)
    return highs


@workload(LOOP, lambda r: ([np.zeros((n, n)) for n in (200, 300, 400)],))
def bump_grids(grids):
    for g in range(len(grids)):
        height, width = grids[g].shape
        for y in range(height):
            for x in range(width):
                grids[g][y, x] += 1


class Meter:
    def __init__(self, reading):
        self.reading = reading

    def tick(self):
        self.reading += 1


@workload(LOOP, lambda r: ([Meter(v) for v in r.random(1000).tolist()],))
def total_readings(meters):
    total = 0.0
    for k in range(10, len(meters)):
        total += meters[k].reading
    return total


@workload(LOOP, lambda r: (400, 38_000))
def inversion_tail(n, most):
    share = np.zeros(most + 1)
    share[:2] = 1.0
    for size in range(3, n + 1):
        share = np.cumsum(share) / size
        if size <= most:
            share[size:] -= share[: most + 1 - size]
    return share.sum()


@workload(LOOP, lambda r: (r.random((100, 100)).tolist(), r.random((100, 100)).tolist()))
def list_product(left, right):
    out = [[0.0] * len(right[0]) for _ in left]
    for i in range(len(left)):
        for j in range(len(right[0])):
            for k in range(len(right)):
                out[i][j] += left[i][k] * right[k][j]
    return out


@workload(LOOP, lambda r: (r.random((1000, 16), dtype=np.float32), 0.99))
def discounted_returns(rewards, decay):
    returns = np.zeros_like(rewards)
    ahead = np.zeros_like(rewards[0])
    for t in range(len(rewards) - 1, -1, -1):
        ahead = rewards[t] + np.float32(decay) * ahead
        returns[t] = ahead
    return returns


@workload(LOOP, lambda r: (r, 500_000, 20))
def volatile_call(rng, paths, days):
    log_price = np.full(paths, np.log(10.0))
    log_spread = np.zeros(paths)
    for _ in range(days):
        shocks = rng.standard_normal((2, paths))
        log_price = log_price + 1e-4 + 0.1 * np.exp(log_spread) * shocks[0]
        log_spread = 0.1 * log_spread + 1e-3 * shocks[1]
    return np.maximum(np.exp(log_price) - 11, 0).mean()


@workload(LOOP, lambda r: (r.standard_normal(44_100), 0.98, 0.999))
def envelope(audio, attack, release):
    level = np.zeros_like(audio)
    for t in range(1, audio.size):
        size = np.abs(audio[t])
        if size < level[t - 1]:
            level[t] = release * level[t - 1]
        else:
            level[t] = attack * level[t - 1] + (1 - attack) * size
    return level


@workload(LOOP, lambda r: (r.random((256, 256)), 5))
def local_contrast(picture, reach):
    contrast = np.zeros_like(picture)
    for y in range(reach, picture.shape[0] - reach):
        for x in range(reach, picture.shape[1] - reach):
            contrast[y, x] = picture[y - reach : y + reach, x - reach : x + reach].std()
    return contrast


@workload(LOOP, lambda r: (r.random((500_000, 2)), r.integers(0, 100, 500_000)))
def group_totals(rows, group):
    return np.array([rows[group == g].sum() for g in np.unique(group)])


@workload(LOOP, lambda r: (r, np.array([[1, 0], [-1, 0], [0, 1], [0, -1]]), 400.0))
def gene_expression(rng, change, until):
    count = np.zeros(2, np.int64)
    now, events = 0.0, 0
    while now < until:
        rates = np.array([10.0, 1.0 * count[0], 2.0 * count[0], 0.4 * count[1]])
        now += rng.exponential(1 / rates.sum())
        count += change[rng.choice(4, p=rates / rates.sum())]
        events += 1
    return count, events


@workload(LOOP, lambda r: (r.random((100, 100, 3)) * 255, 3, 40.0))
def flatten_colours(picture, reach, tolerance):
    out = picture.copy()
    for y in range(reach, picture.shape[0] - reach):
        for x in range(reach, picture.shape[1] - reach):
            patch = picture[y - reach : y + reach + 1, x - reach : x + reach + 1]
            alike = np.any(np.abs(patch - picture[y, x]) < tolerance, axis=2)
            out[y, x] = patch[alike].sum(axis=0) / alike.sum()
    return out


@workload(
    LOOP,
    lambda r: (
        r.random((10_000, 2)),
        [(0.5 + 0.5 * float(np.cos(a)), 0.5 + 0.5 * float(np.sin(a))) for a in np.arange(100) * 0.0628],
    ),
)
def inside_fence(points, fence):
    inside = np.zeros(len(points), np.bool_)
    for k in range(len(points)):
        px, py = points[k, 0], points[k, 1]
        ax, ay = fence[-1]
        for corner in range(len(fence)):
            bx, by = fence[corner]
            if (ay > py) != (by > py) and px < ax + (py - ay) * (bx - ax) / (by - ay):
                inside[k] = not inside[k]
            ax, ay = bx, by
    return inside


@workload(LOOP, lambda r: (r.integers(0, 2, 3000).astype(np.uint32),))
def novel_phrases(symbols):
    phrases, start = 1, 1
    while start < len(symbols):
        longest = 0
        for earlier in range(start):
            run = 0
            while start + run < len(symbols) and symbols[earlier + run] == symbols[start + run]:
                run += 1
            longest = max(longest, run)
        start += longest + 1
        phrases += 1
    return phrases


@workload(LOOP, lambda r: (walk(r, 10_000), 10))
def trailing_spread(prices, span):
    spreads = []
    for k in range(len(prices) - span + 1):
        part = prices[k : k + span]
        spreads.append((np.sum((part - np.mean(part)) ** 2) / len(part)) ** 0.5)
    return spreads
