"""What the tests of standard operators on a GPU provider share."""

import functools
import re

import numpy as np

import tracer

on_gpu = functools.partial(tracer.function, strict=True, providers="gpu")
KEEP = {"keep_on_device": True}
RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((5, 16), "float32"), RANDOM.standard_normal((16, 16), "float32") / 4
# Sums of 16 float32 terms near 1. TF32 would be off by 1e-3.
CLOSE = {"atol": 1e-5}


def ops_on(provider, function):
    """The operators that `explain` shows under a provider."""
    sections = re.findall(rf"nodes? on {provider}.*:\n((?:  .*\n?)+)", function.explain())
    return set(re.findall(r"\b[A-Z]\w+", "".join(sections)))


def layer(x, w):
    return np.tanh(x @ w + 1)
