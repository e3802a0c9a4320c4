"""Writes a user's file whole or not at all.

A model and its `<path>.data` change together: after an error or Ctrl-C both are old or both are new. A process that is
killed leaves the old model or the new one, each with its own weights, though the new weights may then be in a copy,
`weights-<id>.data`. Another program that opens the two files while they change can get one of each, and two processes
must not write one pair at once. Where a single file is written through a link, the link stays.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], check: Callable[[Path], None] | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, if the block ends well.

    `check` gets the file once it is closed, as Windows needs it to be, and may raise to keep it from that place.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(_hidden_name())
    try:
        with _reported_as(target, temporary):
            with _successor(target, temporary) as file:
                yield file
            if check:
                check(temporary)
            os.replace(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_pair(
    path: Path,
    data_path: Path,
    write_data: Callable[[BinaryIO], Callable[[str], bytes]],
    check: Callable[[Path], None] | None = None,
) -> None:
    """Replaces a file and the data beside it that it names, so that it never names data that is not its own.

    `write_data` returns what gives the file's content, for a name of the data. `check` sees the pair first.
    Links are replaced, not followed: what one leads to is half of another pair.
    """
    stage = path.with_name(_hidden_name())
    new, new_data = stage / path.name, stage / data_path.name
    try:
        with _reported_as(path, stage):
            stage.mkdir()
            with _successor(data_path, new_data) as data:
                naming = write_data(data)
            with _successor(path, new) as file:
                file.write(naming(data_path.name))
            if check:
                check(new)
            _swap(path, data_path, stage, naming)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _swap(path: Path, data_path: Path, stage: Path, naming: Callable[[str], bytes]) -> None:
    """Only one rename is atomic. So while the data is replaced, a stand-in at `path` names a copy of the new data."""
    new, new_data = stage / path.name, stage / data_path.name
    old, stand_in = stage / _hidden_name(), stage / _hidden_name()
    # Not hidden, since it is in use if the process is killed. Not a hard link, which `onnx.load` refuses.
    copy = path.with_name(f"weights-{uuid.uuid4().hex}.data")
    try:
        if path.exists():
            with _successor(data_path, copy) as file, open(new_data, "rb") as data:
                shutil.copyfileobj(data, file)
            with _successor(path, stand_in) as file:
                file.write(naming(copy.name))
            shutil.copy2(path, old, follow_symlinks=False)
            os.replace(stand_in, path)
        os.replace(new_data, data_path)
        os.replace(new, path)
        copy.unlink(missing_ok=True)
    except BaseException:
        # Ctrl-C may come just after a rename, so the files say how far it got.
        if new_data.exists():
            if os.path.lexists(old) and not stand_in.exists():
                os.replace(old, path)
        elif new.exists():
            os.replace(new, path)
        copy.unlink(missing_ok=True)
        raise


def _hidden_name() -> str:
    return f".{uuid.uuid4().hex}.tmp"


@contextlib.contextmanager
def _successor(path: Path, temporary: Path) -> Iterator[BinaryIO]:
    """A new file, which after the block is on disk with the permissions of `path`."""
    if path.exists() and not path.is_file():
        # A rename would put a plain file in the place of a device or a pipe.
        raise OSError(errno.EISDIR if path.is_dir() else errno.EINVAL, "Not a plain file", str(path))
    with open(temporary, "xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    with contextlib.suppress(OSError):
        shutil.copymode(path, temporary)


@contextlib.contextmanager
def _reported_as(path: Path, temporary: Path) -> Iterator[None]:
    """An error names the user's file, not ours."""
    try:
        yield
    except OSError as error:
        if str(error.filename).startswith(str(temporary)):
            raise OSError(error.errno, error.strerror, error.filename2 or str(path)) from None
        raise
