"""The `tracer` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from tracer.backends.errors import ProviderError
from tracer.cli import arguments, commands
from tracer.errors import TraceError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    given = arguments.parse(sys.argv[1:] if argv is None else argv)
    try:
        getattr(commands, given.command)(given)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except (OSError, ValueError, TraceError, ProviderError) as error:
        if given.traceback:
            raise
        is_about_file = isinstance(error, OSError) and error.filename and error.strerror
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and is_about_file else str(error)
        print("tracer: error:", *map(str.strip, message.splitlines()), file=sys.stderr)
        return 1
    return 0
