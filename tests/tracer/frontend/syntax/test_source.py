"""A function's file is used only if it still says what the function runs."""

import ast

import numpy as np
import pytest
from _pytest.assertion.rewrite import rewrite_asserts
from comparing import check

X = np.arange(1.0, 7.0)


def imported(path, text, instrumented):
    tree, scope = ast.parse(text), {"np": np}
    if instrumented:
        rewrite_asserts(tree, text.encode())
    exec(compile(tree, str(path), "exec"), scope)
    return scope["run"]


@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x + 1", "x - 1"),
        ("np.full(fill_value=2, shape=3) * x[0]", "np.full(shape=2, fill_value=3) * x[0]"),
        ("x if x.ndim else -x", "x if not x.ndim else -x"),
    ],
)
def test_a_file_edited_since_import_is_not_trusted(tmp_path, before, after, instrumented):
    text = "def run(x):\n    assert x.ndim\n    return {}\n"
    run = imported(tmp_path / "edited.py", text.format(before), instrumented)
    (tmp_path / "edited.py").write_text(text.format(after))
    check(run, (X,))


def test_a_function_whose_asserts_were_rewritten_still_has_its_source(tmp_path):
    text = "def run(x):\n assert all(n > 1 for n in x.shape)\n while x.sum() > 1:\n  x = x / 2\n return x\n"
    (tmp_path / "tested.py").write_text(text)
    check(imported(tmp_path / "tested.py", text, instrumented=True), (X,))


def test_an_assert_may_end_a_handler():
    def run(x):
        try:
            return x + 1
        except ValueError as error:
            assert "shape" in str(error)
        return x

    check(run, (X,))
