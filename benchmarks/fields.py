"""Programs from other fields than those of workloads.py, so that tuning stays general."""

import math

import numpy as np
from workloads import f32, workload

ARRAY, LOOP = {}, {}


def pixels(rng, *shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


@workload(ARRAY, lambda r: (f32(r, 1500, 1500),))
def edge_strength(image):
    p = np.pad(image, 1, mode="edge")
    across = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    down = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return np.hypot(across, down)


@workload(ARRAY, lambda r: (pixels(r, 1080, 1920, 4), pixels(r, 1080, 1920, 3)))
def alpha_blend(top, bottom):
    alpha = top[..., 3:].astype(np.float32) / 255
    return top[..., :3] * alpha + bottom * (1 - alpha)


@workload(ARRAY, lambda r: (r.standard_normal(1_000_000), r.random(63)))
def fir_filter(signal, taps):
    return np.convolve(signal, taps, "same")


@workload(ARRAY, lambda r: (f32(r, 2000, 512), np.hanning(512).astype(np.float32)))
def spectrogram(frames, window):
    return np.log1p(np.abs(np.fft.rfft(frames * window)) ** 2)


@workload(ARRAY, lambda r: (r.standard_normal((256, 256)) / 4, r.uniform(0.5, 1, (256, 129))))
def phase_field(u, damping):
    for _ in range(10):
        u = np.fft.irfft2(np.fft.rfft2(u + 0.1 * (u - u * u * u)) * damping)
    return u


@workload(ARRAY, lambda r: (r.standard_normal((10_000, 252)),))
def asian_option(shocks):
    prices = 100 * np.exp(np.cumsum(0.0001 + 0.01 * shocks, axis=1))
    return np.maximum(prices.mean(axis=1) - 100, 0).mean()


@workload(ARRAY, lambda r: (r.standard_normal(5000), np.linspace(-4, 4, 1000)))
def kernel_density(samples, grid):
    return np.exp(-0.5 * ((grid[:, None] - samples) / 0.2) ** 2).sum(axis=1) / len(samples)


@workload(ARRAY, lambda r: (r.random((512, 512)), *r.uniform(0, 510, (2, 1_000_000))))
def terrain_heights(grid, x, y):
    i, j = x.astype(np.int64), y.astype(np.int64)
    a, b = x - i, y - j
    return (grid[i, j] * (1 - a) + grid[i + 1, j] * a) * (1 - b) + (
        grid[i, j + 1] * (1 - a) + grid[i + 1, j + 1] * a
    ) * b


@workload(LOOP, lambda r: tuple(r.integers(0, 4, (2, 700))))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            changed = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, changed)
    return table[-1, -1]


@workload(LOOP, lambda r: (r.random((4, 4)) * 0.3, r.random((2, 4)), r.random((3000, 2))))
def kalman_filter(motion, sensor, readings):
    state, spread, track = np.zeros(4), np.eye(4), np.empty((len(readings), 4))
    for t in range(len(readings)):
        state, spread = motion @ state, motion @ spread @ motion.T + 0.01 * np.eye(4)
        gain = spread @ sensor.T @ np.linalg.inv(sensor @ spread @ sensor.T + np.eye(2))
        state = state + gain @ (readings[t] - sensor @ state)
        spread = (np.eye(4) - gain @ sensor) @ spread
        track[t] = state
    return track


@workload(LOOP, lambda r: (np.arange(0, 160_001, 8), r.integers(0, 20_000, 160_000)))
def breadth_first(starts, neighbours):
    hops, queue = np.full(len(starts) - 1, -1), np.zeros(len(starts) - 1, np.int64)
    hops[0], head, tail = 0, 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for other in neighbours[starts[node] : starts[node + 1]]:
            if hops[other] < 0:
                hops[other], queue[tail] = hops[node] + 1, other
                tail += 1
    return hops


@workload(LOOP, lambda r: (r.choice([-1, 1], (64, 64)), r.random((20, 64, 64))))
def ising_sweeps(spins, chances):
    n = len(spins)
    for sweep in range(len(chances)):
        for i in range(n):
            for j in range(n):
                around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
                cost = 2 * spins[i, j] * around
                if cost <= 0 or chances[sweep, i, j] < np.exp(-0.4 * cost):
                    spins[i, j] = -spins[i, j]
    return spins


@workload(LOOP, lambda r: (3.0, 300_000))
def midpoint_rule(end, pieces):
    total, width = 0.0, end / pieces
    for i in range(pieces):
        x = (i + 0.5) * width
        total += math.exp(-x * x) * math.cos(x)
    return total * width


@workload(LOOP, lambda r: (r.random((16, 16)) / 8, r.random((5000, 16))))
def hidden_markov(transitions, likelihoods):
    belief, evidence = likelihoods[0].copy(), 0.0
    for t in range(1, len(likelihoods)):
        belief = (belief @ transitions) * likelihoods[t]
        total = belief.sum()
        belief /= total
        evidence += np.log(total)
    return evidence
