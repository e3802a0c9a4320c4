"""What tests need that some systems lack, and the same things done in each system's way."""

import contextlib
import ctypes
import dataclasses
import os
import signal
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.kernels.target import BASELINE_X86
from tracer.backends.native.processors import ARM64

IS_WINDOWS = sys.platform == "win32"
# "qemu" or "wine", under `make test-arm` or `make test-windows`.
EMULATOR = os.environ.get("TRACER_TEST_EMULATED")
# The oldest processor whose code runs here.
BASELINE = BASELINE_X86 if host_target().is_x86 else dataclasses.replace(ARM64.target, has_python=True)
LAVAPIPE = Path(os.environ.get("TRACER_LAVAPIPE") or Path(__file__).parents[2] / ".tools" / "lavapipe")


def use_lavapipe():
    """Sets up the Vulkan driver that `make webgpu` installs, with which WebGPU needs no GPU.

    Has to run before the provider loads. A driver that the environment names is left in place.
    """
    drivers = sorted(LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd.*.json"))
    # An emulated Python sees the same folder, but cannot load what is in it.
    if drivers and not EMULATOR:
        os.environ.setdefault("VK_ICD_FILENAMES", str(drivers[0]))
        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        # The provider opens the loader by name, which finds one that is already loaded.
        ctypes.CDLL(str(LAVAPIPE / "lib" / "libvulkan.so.1"))


def _can_link():
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        (link := Path(folder, "link")).symlink_to("other")
        return link.is_symlink()
    return False


on_linux = pytest.mark.skipif(sys.platform != "linux" or bool(EMULATOR), reason="reads /proc")
on_posix = pytest.mark.skipif(IS_WINDOWS, reason="needs fork, pipes or the modes of files")
with_links = pytest.mark.skipif(not _can_link(), reason="needs symbolic links")


@contextlib.contextmanager
def interrupted(error=KeyboardInterrupt, seconds=0.1):
    """The block must be ended by Ctrl-C, whose handler raises `error`."""

    def handler(*_):
        raise error

    previous, timer = (
        signal.signal(signal.SIGINT, handler),
        threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]),
    )
    try:
        with pytest.raises(error):
            timer.start()
            yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, previous)


def security_descriptor(text):
    """On Windows: the bytes of one that is written in SDDL."""
    address, size = ctypes.c_void_p(), ctypes.c_uint32()
    parse = ctypes.windll.advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse(text, 1, ctypes.byref(address), ctypes.byref(size))
    return ctypes.string_at(address, size.value)


def open_to_all(path):
    if IS_WINDOWS:
        assert ctypes.windll.advapi32.SetFileSecurityW(str(path), 4, security_descriptor("D:(A;;FA;;;WD)"))
    else:
        path.chmod(0o777)
