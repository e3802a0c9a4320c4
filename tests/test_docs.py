"""The Python in the README and the manual runs, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scripts import PRELUDE, run_script

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)

# What each page takes the reader to have at hand.
AT_HAND = {
    "export.md": """
import onnxruntime
f, x = tracer.function(lambda x, rate: x * rate), np.ones((2, 784), np.float32)
""",
    "inspect.md": """
descend, x, rate = tracer.function(lambda x, rate: x - rate * x.sum()), np.ones(4), 0.1
for name in ("model", "a", "b"):
    descend.export(f"{name}.onnx", x, rate)
""",
    "ir.md": "graph = tracer.function(lambda x: x + x).get_concrete_function(np.ones(3)).traced",
    "networks.md": """
x, y = np.random.rand(8, 4).astype(np.float32), np.arange(8)
params, batches = {"w": np.ones(4), "b": 0.5}, [(x, y)] * 2
train = lambda: net(x)
""",
    "passes.md": """
growth = lambda x: np.log(1 + x * 2)
ids = mask = np.ones((2, 5), np.int64)
tracer.function(lambda ids, attention_mask: ids * attention_mask * 0.5).export("encoder.onnx", ids, mask)
""",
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
        assert run_script(tmp_path, text)[-1] == "done"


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
