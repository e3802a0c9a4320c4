"""Traces and machine code on disk, for later processes. No fault here costs more than making them again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Iterator

from tracer.backends.settings import cache_folder, cache_limit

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


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    """Files are reached through the open folder, so it cannot be swapped for another after the check."""
    os.makedirs(path, 0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(os.fstat(folder)):
            if path not in _refused:
                _refused.add(path)
                message = f"tracer keeps no compiled code in {path}, since other users can write to it"
                warnings.warn(f"{message}. Set TRACER_CACHE_DIR to a folder of your own, with mode 700.", stacklevel=1)
            raise PermissionError(path)
        yield folder
    finally:
        os.close(folder)


def read(key: str) -> bytes | None:
    if (path := cache_folder()) is None:
        return None
    with contextlib.suppress(OSError), _opened(path) as folder:
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        with open(f"{key}.code", "rb", opener=lambda name, how: os.open(name, how | flags, dir_fd=folder)) as file:
            status = os.fstat(file.fileno())
            data = file.read() if stat.S_ISREG(status.st_mode) and _is_private(status) else b""
            if data[:_DIGEST_BYTES] == _digest(key, content := data[_DIGEST_BYTES:]):
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())
                return content
    return None


def write(key: str, content: bytes) -> None:
    if (path := cache_folder()) is None or _on_disk(len(content)) > (limit := cache_limit()):
        return
    with contextlib.suppress(OSError), _opened(path) as folder:
        part = f"{key}.{os.urandom(8).hex()}.part"
        try:
            with open(part, "xb", opener=lambda name, how: os.open(name, how, 0o600, dir_fd=folder)) as file:
                file.write(_digest(key, content) + content)
            os.replace(part, f"{key}.code", src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(part, dir_fd=folder)
        # A key is as good as a random number, so writers share the measuring out without keeping a count.
        if int(key[:8], 16) / 16**8 * _SLACK * limit < _on_disk(len(content)):
            _trim(folder, limit)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _trim(folder: int, limit: int) -> None:
    """Removes what was used longest ago."""
    files = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            files.append((status.st_mtime, _on_disk(status.st_size), name))
    room = limit * (1 - 4 * _SLACK)
    for used, size, name in sorted(files, reverse=True):
        room -= size
        if used < time.time() - _ABANDONED_SECONDS if name.endswith(".part") else room < 0:
            with contextlib.suppress(OSError):
                os.unlink(name, dir_fd=folder)
