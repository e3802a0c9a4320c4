"""Says what the tests in this folder run on here."""

import importlib.util
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "support"))

from foreign.emulated_gpu import has_cuda
from platforms import use_lavapipe

from tracer.backends.cuda_driver import driver
from tracer.backends.errors import ProviderError
from tracer.backends.providers import resolve


def without_cuda():
    use_lavapipe()
    try:
        resolve("webgpu")
    except ProviderError:
        return "nothing, so their tests are skipped: `make webgpu` installs a provider that needs no GPU"
    is_software = "lvp_icd" in os.environ.get("VK_ICD_FILENAMES", "")
    return "WebGPU, with lavapipe, which is no GPU" if is_software else "WebGPU"


cuda = has_cuda() and f"CUDA, on {driver(0).name()}"
peers = ", ".join(filter(importlib.util.find_spec, ("cupy", "torch", "jax"))) or "none of CuPy, PyTorch and JAX"
print("Standard operators run on", cuda or without_cuda())
print("Fused kernels run on", cuda or "the emulated grid, which is no GPU")
print("DLPack runs on", cuda or "the host and a mock of CUDA", "with", peers)
