"""Reads who may write to a file on Windows, from its security descriptor ([MS-DTYP], sections 2.4.2 to 2.4.6)."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Iterator
from typing import Any

_OWNER_AND_ACCESS_LIST, _TOKEN_USER, _OWN_TOKEN = 0x1 | 0x4, 1, -4
_LONGEST_DESCRIPTOR = 1 << 17
# The kinds of entry that deny access, and the flag of one that is only handed down to what a folder will hold.
_DENIALS, _ONLY_INHERITED = (1, 6, 10, 12), 0x8
# To write, to append, to delete a child or the file, to change its access list or its owner, and the generic forms.
_WRITING = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000


def identifier(authority: int, *parts: int) -> bytes:
    """The SID that is written S-1-authority-parts."""
    return bytes([1, len(parts)]) + authority.to_bytes(6) + struct.pack(f"<{len(parts)}I", *parts)


# The system and the administrators, who can do anything anyway, and the two names for whoever owns the file.
_TRUSTED = identifier(5, 18), identifier(5, 32, 544), identifier(3, 0), identifier(3, 4)


def _identifier_at(data: bytes, start: int) -> bytes:
    return data[start : start + 8 + 4 * data[start + 1]]


def _writers(descriptor: bytes, start: int) -> Iterator[bytes]:
    """Of the access list at `start`. An unusual kind of entry yields nobody's SID, and so is not trusted."""
    (count,), start = struct.unpack_from("<4xH", descriptor, start), start + 8
    for _ in range(count):
        kind, flags, size, rights = struct.unpack_from("<BBHI", descriptor, start)
        if rights & _WRITING and kind not in _DENIALS and not flags & _ONLY_INHERITED:
            yield b"" if kind else _identifier_at(descriptor, start + 8)
        start += size


def only_lets_write(user: bytes, descriptor: bytes) -> bool:
    """A file with no access list, as all are on a FAT drive, is open to everyone."""
    owner, access_list = struct.unpack_from("<4xI8xI", descriptor)
    if not owner or not access_list:
        return False
    return {_identifier_at(descriptor, owner), *_writers(descriptor, access_list)} <= {user, *_TRUSTED}


def _asked(function: str, handle: int, what: int) -> tuple[int, bytes] | None:
    """The address and the content of the buffer that the function fills."""
    answer, size = ctypes.create_string_buffer(_LONGEST_DESCRIPTOR), ctypes.c_uint32()
    if not _advapi32(function)(handle, what, answer, len(answer), ctypes.byref(size)):
        return None
    return ctypes.addressof(answer), answer.raw


@functools.cache
def _advapi32(function: str) -> Any:
    parameters = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p
    return ctypes.CFUNCTYPE(ctypes.c_int, *parameters)((function, ctypes.CDLL("advapi32")))


@functools.cache
def _user() -> bytes | None:
    if not (found := _asked("GetTokenInformation", _OWN_TOKEN, _TOKEN_USER)):
        return None
    address, token = found
    # It starts with a pointer to the SID, which lies further on in the same buffer.
    return _identifier_at(token, struct.unpack_from("<Q", token)[0] - address)


def is_private(handle: int) -> bool:
    found, user = _asked("GetKernelObjectSecurity", handle, _OWNER_AND_ACCESS_LIST), _user()
    return bool(found and user and only_lets_write(user, found[1]))
