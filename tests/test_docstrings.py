"""Each public name has its arguments, its result and an example that runs, and the reference is made of those."""

import doctest
import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tracer
from tracer import autograd, nn

reference = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "docs" / "generate_reference.py")))
ENTRIES = {title: item for item, (_, title) in reference.entries().items()}
MEMBERS = {f"{title}.{name}": x for title, item in ENTRIES.items() for name, x in reference.members(item).items()}


def test_no_public_name_is_left_out():
    public = [getattr(tracer, name) for name in tracer.__all__]
    assert not [item for item in public if not inspect.ismodule(item) and item not in ENTRIES.values()]


@pytest.mark.parametrize("title", [*ENTRIES, *MEMBERS])
def test_a_docstring_is_complete(title):
    item = (ENTRIES | MEMBERS)[title]
    doc, taken = reference.parsed(item), reference.parameters(item)
    assert (doc.short_description or "").endswith(".")
    assert doc.examples or title in MEMBERS
    assert [name.lstrip("*") for name in reference.described(item, "param")] == [p.name for p in taken or ()]
    if inspect.isfunction(item):
        assert doc.returns or inspect.get_annotations(item)["return"] in ("None", "NoReturn")


@pytest.mark.slow
@pytest.mark.parametrize(
    "title", [title for title, item in (ENTRIES | MEMBERS).items() if ">>>" in (item.__doc__ or "")]
)
def test_an_example_runs(title, tmp_path, monkeypatch, as_shipped):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "tracer": tracer, "nn": nn, "autograd": autograd, "__name__": "__main__"}
    test = doctest.DocTestParser().get_doctest((ENTRIES | MEMBERS)[title].__doc__, names, title, None, None)
    report = []
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_reference_is_up_to_date(page):
    assert (reference.FOLDER / f"{page}.md").read_text("utf-8") == reference.text_of(page), "run `make docs`"
