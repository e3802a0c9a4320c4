"""Typed text as an argument on the command line, and as an option of a pass."""

import inspect
import typing

import numpy as np
import pytest

from tracer.ir.passes import typed


def parameter(declaration):
    return inspect.signature(defined(declaration)).parameters["p"]


def defined(declaration):
    exec(f"def f(p{declaration}): ...", names := {**vars(typing), "np": np})
    return names["f"]


both = pytest.mark.parametrize("read", [typed.argument, typed.option])


@both
@pytest.mark.parametrize(
    ("declaration", "text", "value"),
    [
        *(("", text, False) for text in ("FALSE", "false", "False")),
        *(("=None", text, None) for text in ("NONE", "none", "None", "null")),
        *(("=True", text, False) for text in ("FALSE", "No", "off", "'False'")),
        *(
            (hint, "NO", False)
            for hint in (": bool", ": 'None | bool'", ": Optional[bool]", ": bool | str", ": Any = True", "=np.True_")
        ),
        (": Literal[False, 'auto']", "off", False),
        (": Literal[1, 2]", "2", 2),
        ("=0.5", "-Infinity", -np.inf),
        ("", "NaN", np.nan),
        ("=0.5", "1E-3", 0.001),
        ("=np.float32(1)", "'0.25'", 0.25),
        ("=1", "007", 7),
        (": int", "0x10", 16),
        ("=1", "+1_000", 1000),
        ("", "(TRUE, [false, none], {'a': FALSE})", (True, [False, None], {"a": False})),
        (": list[bool]", "[yes, No]", [True, False]),
        ("=(True,)", "(off, on)", (False, True)),
        ("", "same", "same"),
        ("", "'off'", "off"),
        *(("='mean'", text, text) for text in ("none", "no", "007", "[a-z]")),
        (": str", "FALSE", "FALSE"),
        (": int | str = 0", "same", "same"),
    ],
)
def test_spellings(read, declaration, text, value):
    assert repr(read(text, parameter(declaration))) == repr(value)


@both
@pytest.mark.parametrize(
    ("declaration", "text"),
    [
        *(("=True", text) for text in ("flase", "n", "")),
        *(("=0.5", text) for text in ("0,5", "50%", "1/2", "half")),
        ("=1", "1,000"),
        (": Union[int, float]", "ten"),
        (": tuple[int, ...]", "(1, two)"),
        ("", "no"),
        ("=None", "[on, off]"),
    ],
)
def test_text_never_stands_in_for_a_truth_or_a_number(read, declaration, text):
    with pytest.raises(ValueError, match=r"true|number"):
        read(text, parameter(declaration))


@pytest.mark.parametrize(
    ("declaration", "text", "value"),
    [
        ("=0", "None", None),
        ("=0", "0,1", (0, 1)),
        ("=0", "'same'", "same"),
        ("=1.0", "3", 3),
        ("='fro'", "2", 2),
        ("='fro'", "inf", np.inf),
        ("='valid'", "false", False),
        ("='mean'", "None", None),
    ],
)
def test_an_argument_may_have_another_type_than_its_default(declaration, text, value):
    assert repr(typed.argument(text, parameter(declaration))) == repr(value)


@pytest.mark.parametrize(
    ("declaration", "text", "value"), [("=True", "0", False), ("=1.0", "3", 3.0), (": int", "1e3", 1000)]
)
def test_an_option_gets_its_declared_type(declaration, text, value):
    assert repr(typed.option(text, parameter(declaration))) == repr(value)
