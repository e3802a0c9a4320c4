"""Time loops that are tiled in time. The caches are said to be tiny, so that small grids count as large."""

import dataclasses

import numpy as np
import pytest
from comparing import check
from guard_pages import guarded_kernels
from platforms import interrupted

import tracer
from tracer.backends.runtime import session

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def tiny_caches(monkeypatch):
    target = dataclasses.replace(session.host_target(), l2_bytes=1 << 12, l3_bytes=1 << 15)
    monkeypatch.setattr(session, "host_target", lambda: target)


def is_tiled(compiled, *arguments):
    return compiled.explain(*arguments).count("a loop of") >= 3


def diffuse(u, v, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def staggered(u, v, steps):
    time = 0.5
    for t in range(steps):
        time += 0.25
        u[0] = t * time
        u[1:] -= 0.5 * (v[1:] - v[:-1])
        v[:-2, :-1] -= 0.25 * (u[2:, 1:] - u[:-2, :-1])
        v[-1] = v[-3]
        v *= 0.75
    return time


def wave(u, v, steps):
    for _ in range(steps):
        following = 2 * u - v
        following[1:-1] += 0.125 * (u[:-2] + u[2:] - 2 * u[1:-1])
        u, v = following, u
    return u, v


def line(u, v, steps):
    u, v = u.ravel() + 0, v.ravel() + 0
    for _ in range(steps):
        v[3:-1] = 0.5 * (u[:-4] + u[4:])
        u[1:] = 0.5 * (v[:-1] + v[1:])
    return u


def ring(u, v, steps):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[:-2] + u[2:])
        u[1:-1] = v[1:-1]
        u[0] = u[-2]


@pytest.mark.parametrize("function", [diffuse, staggered, wave, line, ring])
def test_results_are_the_same_to_the_bit(function):
    u, v = RANDOM.random((2, 211, 37))
    with guarded_kernels():
        compiled = check(function, *((u, v, steps) for steps in (23, 40, 3, 0)))
        # The first row of a ring needs the last.
        assert is_tiled(compiled, u, v, 23) == (function is not ring)


def test_ctrl_c_finds_whole_steps():
    @tracer.function(strict=True)
    def count(u, v, steps):
        for _ in range(steps):
            v[1:] = np.maximum(u[1:], u[:-1]) + 1
            v[0] = u[0] + 1
            u[:] = v

    u, v = np.zeros((2, 211, 37))
    assert is_tiled(count, u, v, 10**12)
    with interrupted():
        count(u, v, 10**12)
    assert u.min() == u.max() == v.min() == v.max() > 0
