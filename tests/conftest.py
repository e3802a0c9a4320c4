"""Fixtures for all tests."""

import math
import os

import numpy as np
import pytest
from platforms import use_lavapipe

from tracer.backends.errors import ProviderError
from tracer.backends.providers import resolve
from tracer.compiler import cache, gains, stored

# Before any test can ask for WebGPU: the plugin looks for devices only once.
use_lavapipe()


@pytest.fixture(autouse=True)
def compiles_everything(request, monkeypatch):
    """Running in Python by choice would hide faults, and a stored trace would pass over a test's patches."""
    if "as_shipped" not in request.fixturenames:
        monkeypatch.setattr(gains, "NATIVE_CALL", 0)
        monkeypatch.setattr(cache, "SHARE_FOR_COMPILING", math.inf)
        monkeypatch.setattr(stored, "IS_ON", bool(os.environ.get("TRACER_TEST_STORED")))


@pytest.fixture(autouse=True)
def leaves_numpys_error_state():
    before = np.geterr()
    yield
    assert np.seterr(**before) == before


@pytest.fixture
def as_shipped(tmp_path, monkeypatch):
    """Functions that cannot gain run in Python, and traces are stored, in a folder of the test's own."""
    monkeypatch.setenv("TRACER_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def gpu():
    """The name of the provider that `providers="gpu"` stands for: CUDA where it loads, or else WebGPU.

    Without either the test is skipped, or fails if TRACER_REQUIRE_GPU is set.
    """
    try:
        return resolve("gpu")[0].name
    except ProviderError:
        if os.environ.get("TRACER_REQUIRE_GPU"):
            raise
        pytest.skip("there is no GPU provider: `make webgpu` installs one that needs no GPU")
