"""Sets up the lavapipe that `make webgpu` installs: a Vulkan driver with which WebGPU needs no GPU."""

import ctypes
import os
from pathlib import Path

LAVAPIPE = Path(os.environ.get("TRACER_LAVAPIPE") or Path(__file__).parents[2] / ".tools" / "lavapipe")


def use_lavapipe():
    """Has to run before the WebGPU provider loads. A Vulkan driver that the environment names is left in place."""
    drivers = sorted(LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd.*.json"))
    # An emulated Python sees the same folder, but cannot load what is in it.
    if drivers and os.environ.get("TRACER_TEST_EMULATED") is None:
        os.environ.setdefault("VK_ICD_FILENAMES", str(drivers[0]))
        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        # The provider opens the loader by name, which finds one that is already loaded.
        ctypes.CDLL(str(LAVAPIPE / "lib" / "libvulkan.so.1"))
