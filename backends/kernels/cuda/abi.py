"""What the host's generated code and the runtime agree on."""

from __future__ import annotations

import enum

from tracer.backends.kernels.cpu.abi import Services


class GpuServices(enum.IntEnum):
    """Words of the table that every operator is handed. It fills in the allocator and the stream for each run."""

    API = Services.API
    ALLOCATOR = Services.ALLOCATOR
    MEMORY_INFO = 2
    STREAM = 3
    # Tables: of the addresses of `Cuda`'s functions, and of the loaded kernels.
    DRIVER = 4
    KERNELS = 5
    # The address of a word that is set when Python exits.
    ENDING = 6
