"""The Python in the README and the manual runs and prints what they show, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scripts import PRELUDE, run_script

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"^```text\n(.*?)^```", re.DOTALL | re.MULTILINE)

# What each page takes the reader to have at hand.
AT_HAND = {
    "processes.md": """
import dask.array, joblib
escape_times = tracer.function(lambda part: (part * 9).astype(np.int64))
blocks, parts = dask.array.ones(8, chunks=4), [np.ones(3), np.ones(3)]
""",
    "providers.md": "w = x = np.eye(4, dtype=np.float32)",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if BLOCK.search(page.read_text("utf-8"))])
def test_code_runs(name, tmp_path, request):
    strictly = 'import warnings; warnings.simplefilter("error", tracer.FallbackWarning)'
    text = "\n".join([strictly, AT_HAND.get(name, ""), *BLOCK.findall(PAGES[name].read_text("utf-8")), "print('done')"])
    if name == "providers.md":
        # Only this process has loaded the Vulkan driver that stands in for a GPU.
        request.getfixturevalue("gpu")
        (script := tmp_path / "script.py").write_text(PRELUDE + text)
        assert np.isfinite(runpy.run_path(str(script))["x"]).all()
    else:
        words = run_script(tmp_path, text)
        assert words[-1] == "done"
        for shown in OUTPUT.findall(PAGES[name].read_text("utf-8")):
            for part in shown.split("...\n"):
                assert steady(part.split()) in steady(words)


def steady(words):
    """Output without its times and places, which differ from run to run."""
    return re.sub(r"[\d.]+ ms|\w+\.py:\d+", "_", " ".join(words))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", page.read_text("utf-8"))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_architecture_names_the_folders_that_there_are():
    text = PAGES["architecture.md"].read_text("utf-8")
    named = set(re.findall(r"`((?:tracer|ir|backends|tests|docs)/[\w/.]*)`", text))
    assert not [path for path in named if not (ROOT / path).exists()]
    folders = [file.parent for top in ("tracer", "backends", "ir") for file in (ROOT / top).glob("*/__init__.py")]
    assert not [folder for folder in folders if f"{folder.relative_to(ROOT).as_posix()}/" not in text]


def test_the_pages_that_the_source_names_exist():
    texts = (file.read_text("utf-8") for top in ("tracer", "backends", "ir") for file in (ROOT / top).rglob("*.py"))
    named = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and not [page for page in named if not (ROOT / page).exists()]
