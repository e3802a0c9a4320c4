"""The values that typed text stands for, as an option of a pass or an argument on the command line."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
from typing import Any

TRUTHS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_WORDS_FOR_NUMBERS = ("inf", "infinity", "nan")
_PLAIN = {"bool", "int", "float"}
_TEXT = {"str", "path", "pathlike"}
_SEQUENCES = {"list", "tuple", "sequence"}
# Python would read these as tuples. `axis=0,1` is one.
_COMMA_IN_NUMBER: dict[tuple[str, ...], str] = {("float",): r"[-+\d.]+,[\d.,]+", ("int",): r"[-+]?\d+(,\d{3})+"}


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        if (word := node.id.lower()) in _WORDS_FOR_NUMBERS:
            return ast.Constant(float(word))
        return ast.Constant(_WORDS[word]) if word in _WORDS else node


def _literal(text: str) -> Any:
    """Python's, with words such as `true` and `inf` in any case. Raises `ValueError`."""
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, TypeError) as error:
        raise ValueError(text) from error


def _choice_types(choices: re.Match[str]) -> str:
    try:
        return "|".join({type(choice).__name__ for choice in _literal(choices[1])})
    except ValueError:
        return "object"


def _named_types(hint: Any) -> list[str]:
    """In lower case and without widths: `Optional[np.float32]` gives float and none. An annotation may be text."""
    spelled = hint.__name__ if isinstance(hint, type) else str(hint)
    spelled = re.sub(r"Literal(\[[^\]]*\])", _choice_types, spelled)
    names = [re.sub(r"^u?(int|float|bool)[\d_]*$", r"\1", x) for x in re.findall(r"\w+\b(?!\.\w)", spelled.lower())]
    found = [name for name in names if name not in ("optional", "union", "nonetype", "none", "any", "classvar")]
    return found + ["none"] * bool({"optional", "nonetype", "none"}.intersection(names))


def _kinds(parameter: inspect.Parameter | None) -> list[str]:
    """The types that the annotation names, or else those of the default and its items."""
    if parameter is None:
        return []
    annotated = [] if parameter.annotation is parameter.empty else _named_types(parameter.annotation)
    if (_PLAIN | _TEXT).intersection(annotated) or (default := parameter.default) is parameter.empty:
        return annotated
    items = default if isinstance(default, list | tuple) else ()
    return annotated + [name for x in (default, *items) for name in _named_types(type(x))]


def _read(text: str, kinds: list[str]) -> Any:
    """Text is true whatever it says, so a bare word stays text only where no truth or number can be meant."""
    word, takes_text = text.lower(), not _TEXT.isdisjoint(kinds)
    if takes_text and word in ("none", "null", "infinity") and text != "None":
        return text
    try:
        value = _literal(text)
    except ValueError:
        pass
    else:
        if re.fullmatch(_COMMA_IN_NUMBER.get(tuple(set(kinds) - {"none"}), ""), text):
            raise ValueError("a number without a comma")
        if isinstance(value, str) and not takes_text and _PLAIN.intersection(kinds):
            with contextlib.suppress(ValueError):
                return _read(value, kinds)
        return value
    if "bool" in kinds and word in TRUTHS:
        return TRUTHS[word]
    if text[:1] + text[-1:] in ("[]", "()") and (not takes_text or _SEQUENCES.intersection(kinds)):
        items = [_read(item.strip(), kinds) for item in text[1:-1].split(",") if item.strip()]
        return items if text[0] == "[" else tuple(items)
    if takes_text:
        return text
    if re.fullmatch(r"[+-]?\d+", text):  # Python has no leading zeros.
        return int(text)
    if _PLAIN.intersection(kinds):
        raise ValueError("true or false" if "bool" in kinds else "a number, or text in quotes")
    if word in TRUTHS:
        raise ValueError("true, false, or text in quotes")
    return text


def _as_text(text: str) -> str:
    with contextlib.suppress(ValueError):
        if isinstance(value := _literal(text), str):
            return value
    return text


def argument(text: str, parameter: inspect.Parameter | None) -> Any:
    """A literal is taken as a call in Python would take it: `axis=None` where the default is 0.

    Raises `ValueError` with what the parameter takes.
    """
    if parameter is not None and parameter.annotation in (str, "str") and text != "None":
        return _as_text(text)
    return _read(text, _kinds(parameter))


def option(text: str, parameter: inspect.Parameter | None) -> Any:
    """Of the parameter's type, where it has just one. Raises `ValueError` with what the parameter takes."""
    kinds = _kinds(parameter)
    if "none" in kinds and text.lower() == "none":
        return None
    required = [kind for kind in kinds if kind != "none"]
    if required == ["str"]:
        return _as_text(text)
    value = _read(text, kinds)
    if parameter is None or (value is None and "none" in kinds):
        return value
    if required == ["bool"]:
        if value not in (True, False):
            raise ValueError("true or false")
        return bool(value)
    if required in (["int"], ["float"]):
        if type(value) not in (int, float):
            raise ValueError("a number")
        if required == ["float"]:
            return float(value)
        # A default of 2 does not say that 2.5 is wrong.
        if parameter.annotation is parameter.empty:
            return value
        if value % 1:
            raise ValueError("a whole number")
        return int(value)
    if required and required[0] in _SEQUENCES:
        items = value if isinstance(value, list | tuple) else [value]
        return list(items) if required[0] == "list" else tuple(items)
    return value
