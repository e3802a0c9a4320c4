"""Traces and machine code on disk, for later processes. No fault here costs more than making them again.

A file appears whole, by a rename, so processes can write at once. One whose checksum fails is made again. If the folder
is read-only or the disk is full, what is there is still used. Now and then a writer cuts the folder to three quarters
of its limit, by removing the files that were used longest ago.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Iterator
from typing import IO

from tracer.backends.settings import cache_folder, cache_limit
from tracer.backends.systems import HOST
from tracer.backends.systems.system import Folder

# Nothing else in the folder is ever removed.
_OURS = re.compile(r"[0-9a-f]{64}\.(code|[0-9a-f]{16}\.part)")
_DIGEST_BYTES, _BLOCK_BYTES = 32, 4096
# The folder is measured whenever about this share of its limit has been written, by all processes together.
_SLACK = 1 / 16
_ABANDONED_SECONDS = 3600
_refused: set[str] = set()


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Folder]:
    os.makedirs(path, 0o700, exist_ok=True)
    with HOST.open_folder(path) as folder:
        if folder is None:
            if path not in _refused:
                _refused.add(path)
                message = f"tracer keeps no compiled code in {path}, since other users can write to it"
                warnings.warn(f"{message}. Set TRACER_CACHE_DIR to a folder that only you can write to.", stacklevel=1)
            raise PermissionError(path)
        yield folder


def _open(folder: Folder, name: str, mode: str) -> IO[bytes]:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | HOST.plain_file_flags, 0o600, dir_fd=folder.descriptor)

    return open(folder.prefix + name, mode, opener=opener)


def _remove(folder: Folder, name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(folder.prefix + name, dir_fd=folder.descriptor)


def read(key: str) -> bytes | None:
    if (path := cache_folder()) is None:
        return None
    with contextlib.suppress(OSError), _opened(path) as folder, _open(folder, f"{key}.code", "rb") as file:
        is_ours = stat.S_ISREG(os.fstat(file.fileno()).st_mode) and HOST.is_private(file.fileno())
        data = file.read() if is_ours else b""
        if data[:_DIGEST_BYTES] == _digest(key, content := data[_DIGEST_BYTES:]):
            with contextlib.suppress(OSError):
                os.utime(file.name, dir_fd=folder.descriptor)
            return content
    return None


def write(key: str, content: bytes) -> None:
    if (path := cache_folder()) is None or _on_disk(len(content)) > (limit := cache_limit()):
        return
    with contextlib.suppress(OSError), _opened(path) as folder:
        part, (prefix, descriptor) = f"{key}.{os.urandom(8).hex()}.part", folder
        try:
            with _open(folder, part, "xb") as file:
                file.write(_digest(key, content) + content)
            os.replace(prefix + part, f"{prefix}{key}.code", src_dir_fd=descriptor, dst_dir_fd=descriptor)
        finally:
            _remove(folder, part)
        # A key is as good as a random number, so writers share the measuring out without keeping a count.
        if int(key[:8], 16) / 16**8 * _SLACK * limit < _on_disk(len(content)):
            _trim(folder, limit)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _trim(folder: Folder, limit: int) -> None:
    """Removes what was used longest ago."""
    files = []
    for name in filter(_OURS.fullmatch, os.listdir(folder.prefix or folder.descriptor)):
        with contextlib.suppress(OSError):
            status = os.stat(folder.prefix + name, dir_fd=folder.descriptor, follow_symlinks=False)
            files.append((status.st_mtime, _on_disk(status.st_size), name))
    room = limit * (1 - 4 * _SLACK)
    for used, size, name in sorted(files, reverse=True):
        room -= size
        if used < time.time() - _ABANDONED_SECONDS if name.endswith(".part") else room < 0:
            _remove(folder, name)
