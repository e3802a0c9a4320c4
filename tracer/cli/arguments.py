"""The command line's grammar, in our spelling and in PopRT's."""

from __future__ import annotations

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn

from tracer.cli import notes

# Each of these takes a list, which the shell splits where there is a space after a comma.
_LISTS = ("--passes", "--custom-pass-config", "--options", "--output-names", "--input")
_COMMANDS = ("optimize", "passes", "compare", "export", "info")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tracer: error: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tracer",
        allow_abbrev=False,
        description="Optimizes, compares and exports ONNX models.",
        epilog=notes.GENERAL,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="the same as `tracer info`")
    commands = parser.add_subparsers(dest="command", metavar="command")

    def command(name: str, about: str, epilog: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name,
            help=about,
            description=about,
            epilog=epilog,
            formatter_class=parser.formatter_class,
            allow_abbrev=False,
        )
        added.add_argument("--traceback", action="store_true", help="show where an error was raised")
        return added

    def listing(to: argparse.ArgumentParser, flag: str, example: str, about: str, **more: Any) -> None:
        to.add_argument(flag, action="append", default=[], metavar=example, help=about, **more)

    optimize = command("optimize", "optimize an ONNX file", notes.OPTIMIZE)
    optimize.add_argument("model", nargs="?", help="the file to read")
    optimize.add_argument("--input-model", metavar="MODEL", help="the same, as PopRT spells it")
    optimize.add_argument("-o", "--output", "--output-model", help="by default <model>.optimized.onnx")
    optimize.add_argument("--output-dir", metavar="FOLDER", help="where the output goes")
    optimize.add_argument("--no-default-passes", action="store_true", help="run only --passes")
    optimize.add_argument("--no-check", action="store_true", help="do not compare the result with the original")

    passes = command("passes", "list the default passes for files, and the registered passes")

    compare = command("compare", "compare two ONNX files, or one with its optimized form")
    compare.add_argument("model")
    compare.add_argument("other", nargs="?")
    compare.add_argument("-o", "--output", metavar="PAGE", help="also write an HTML page")

    export = command("export", "export a Python function as ONNX", notes.EXPORT)
    export.add_argument("function", metavar="file.py:function")
    listing(export, "--input", "x:float32[batch,784]", "an argument's dtype and sizes, or name=value for a fixed one")
    export.add_argument("-o", "--output", help="by default <function>.onnx")
    listing(export, "--output-names", "a,b", "names for the outputs")
    export.add_argument("--opset", type=int, help="from 18 to the newest that onnxruntime loads (default: 21)")
    export.add_argument("--native", action="store_true", help="call fused kernels, from a library beside the file")
    export.add_argument("--no-check", action="store_true", help="do not compare the file with the function")

    for each in (optimize, export):
        listing(each, "--passes", "a,b:key=value", "registered passes, to run in this order after the default ones")
        listing(each, "--options", "fast_math,remapping=false", "options to switch, as in tracer.options")
    for each in (optimize, export, passes):
        listing(each, "--custom-pass-config", "f1.py,f2.py", "Python files that register passes")
    command("info", "show versions, providers and settings")
    return parser


def _normalized(argv: Sequence[str]) -> list[str]:
    """The words with `-` for `_` in flags, and with lists joined again that the shell split at a space."""
    words: list[str] = []
    in_list = False
    for word in argv:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            flag = flag.replace("_", "-")
            in_list = flag in _LISTS
            words += [flag, value] if equals and in_list else [flag + equals + value]
        elif in_list and words[-1] not in _LISTS and not word.startswith("-") and "," in (words[-1][-1:], word[:1]):
            words[-1] += word
        else:
            in_list = in_list and words[-1] in _LISTS
            words.append(word)
    return words


def _refuse(parser: argparse.ArgumentParser, command: str, rest: Sequence[str]) -> NoReturn:
    parser.prog += f" {command}"
    if flags := [word for word in rest if word.startswith("-")]:
        parser.error(f"{command} has no flag {flags[0].partition('=')[0]}")
    parser.error(
        f"{rest[0]!r} is one word too many: commas join a list, quotes a path with spaces, and -o names the output"
    )


def parse(argv: Sequence[str]) -> argparse.Namespace:
    words, parser = _normalized(argv), _parser()
    if "--list-all-passes" in words:
        words = ["passes", *(word for word in words if word not in ("--list-all-passes", "passes"))]
    elif words[:1] == ["--version"]:
        words = ["info"]
    elif words and words[0].startswith("-") and any(word.startswith("--input-model") for word in words):
        words.insert(0, "optimize")
    elif words and words[0] not in (*_COMMANDS, "-h", "--help"):
        near = difflib.get_close_matches(words[0], _COMMANDS, 1)
        hint = f"did you mean {near[0]!r}?" if near else f"start with one of {', '.join(_COMMANDS)}"
        parser.error(f"{words[0]!r} is not a command; {hint}")
    given, rest = parser.parse_known_args(words)
    if rest:
        _refuse(parser, given.command, rest)
    if given.command is None:
        parser.print_help()
        parser.exit(2)
    if given.command == "optimize" and (given.model is None) == (given.input_model is None):
        parser.error("name one model to optimize")
    return given
