"""What differs between operating systems: one class for each, behind the interface in `system.py`.

This folder may import the builder of LLVM IR and the target. No other code names a function of an operating system.

Every foreign call declares its true prototype, since Apple's Arm convention packs small arguments on the stack.
"""

from __future__ import annotations

import sys

from tracer.backends.kernels.target import Target
from tracer.backends.systems.linux import Linux
from tracer.backends.systems.macos import MacOS
from tracer.backends.systems.posix import Posix
from tracer.backends.systems.system import System
from tracer.backends.systems.windows import Windows

# By `sys.platform`.
SYSTEMS: dict[str, System] = {"linux": Linux(), "darwin": MacOS(), "win32": Windows()}
# Any other system gets no kernels, and so needs only the files of POSIX.
HOST = SYSTEMS.get(sys.platform) or Posix()


def system_of(target: Target) -> System:
    return SYSTEMS[target.platform]
