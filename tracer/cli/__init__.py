"""The `tracer` command.

`arguments` parses the command line, and `commands` has a function for each command. A mistake in the input is reported
in one line on standard error, with an exit status other than 0.

It may import every other layer, and only `__main__` imports it.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from tracer.backends.errors import ProviderError
from tracer.cli import arguments, commands
from tracer.errors import TraceError

__all__ = ["main"]


def _say(kind: str, message: object) -> None:
    print(f"tracer: {kind}:", *map(str.strip, str(message).splitlines()), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    given = arguments.parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            getattr(commands, given.command)(given)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except (OSError, ValueError, TraceError, ProviderError) as error:
        if given.traceback:
            raise
        is_about_file = isinstance(error, OSError) and error.filename and error.strerror
        _say("error", f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and is_about_file else error)
        return 1
    return 0
