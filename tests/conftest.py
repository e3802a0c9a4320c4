"""Fixtures for all tests."""

import os

import pytest
from gpus import use_lavapipe

from tracer.backends.errors import ProviderError
from tracer.backends.providers import resolve

# Before any test can ask for WebGPU: the plugin looks for devices only once.
use_lavapipe()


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
