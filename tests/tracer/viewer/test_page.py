"""The page, in Chromium. Without one these are skipped, unless TRACER_REQUIRE_BROWSER is set."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from playwright.sync_api import sync_playwright

import tracer
from tracer.viewer import compare_files
from tracer.viewer.comparison import compare_compiled
from tracer.viewer.timing import Span, Timing

# One worker runs them all, in one browser.
pytestmark = pytest.mark.xdist_group("browser")

X = np.ones((3, 4), np.float32)
MARKUP = """</script><img src="http://localhost:1/x" onerror="document.title='run'"><!--<script>{{data}} '&amp;"""
# The pages are files, so the browser needs no network. Left alone, it looks up its maker's hosts at every start.
QUIET = [
    *"--disable-gpu --disable-quic --no-first-run --disable-sync".split(),
    *"--disable-background-networking --disable-component-update".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        names = (
            os.environ.get("TRACER_BROWSER"),
            "chromium",
            "chromium-browser",
            "google-chrome",
            playwright.chromium.executable_path,
        )
        path = next(filter(None, map(shutil.which, filter(None, names))), None)
        if not path:
            give_up = pytest.fail if os.environ.get("TRACER_REQUIRE_BROWSER") else pytest.skip
            give_up("the browser tests need Chromium: install it, or run `make browser`")
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        page = browser.new_page(viewport={"width": 1360, "height": 860})
        page.set_default_timeout(20_000)
        yield page
        browser.close()


@pytest.fixture
def opened(tab, tmp_path):
    """Opens a comparison or some HTML. The test fails on any console message, error or other request."""
    path, faults = tmp_path / "page.html", []
    listeners = {
        "console": lambda message: faults.append(message.text),
        "pageerror": lambda error: faults.append(error.stack),
        "request": lambda request: request.url == path.as_uri() or faults.append(request.url),
    }

    def show(content):
        path.write_text(content, encoding="utf-8") if isinstance(content, str) else content.save(path)
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@tracer.function(strict=True)
def wasteful(x):
    y = np.tanh(x) * 1.0
    return y + np.tanh(x) / 2


def norm(v):
    return np.sqrt((v * v).sum())


@tracer.function(strict=True)
def looping(x):
    for _ in range(100):
        x = x / norm(x) if norm(x) > 2 else x + 0.5
    return x


def names(page, selector):
    return sorted(page.locator(selector).evaluate_all("all => all.map(each => each.getAttribute('aria-label'))"))


def text(page, selector):
    return page.locator(selector).text_content()


def test_a_removed_node_shows_its_line_reason_and_counterpart(opened):
    page = opened(wasteful.compare(X))
    assert page.locator("#before .box.removed .badge").count() == 5
    assert page.locator("#after .type").all_text_contents().count("f32[3, 4]") == 4
    page.locator("#before").get_by_label("divide removed").click()
    assert text(page, ".source .here code").strip() == "return y + np.tanh(x) / 2"
    assert text(page, ".source .file") == f"test_page.py:{wasteful.python_function.__code__.co_firstlineno + 3}"
    assert "Dividing by a power of two" in text(page, ".reason")
    assert names(page, "#after .twin") == ["multiply added"]
    page.locator(".reason .link").click()
    assert "arithmetic" in text(page, "[aria-selected=true]")
    assert names(page, ".chosen") == ["divide removed"]


def test_the_stepper_goes_through_the_passes(opened):
    page, seen = opened(wasteful.compare(X)), []
    for advance in (
        page.locator("#next").click,
        lambda: page.keyboard.press("ArrowRight"),
        page.locator("#next").click,
    ):
        advance()
        seen.append((text(page, "#panel h2"), names(page, ".box.marked")))
    assert seen == [
        ("7 → 7 nodes", ["0.5 added", "divide removed", "multiply added", "multiply removed"]),
        ("7 → 6 nodes", ["tanh removed"]),
        ("6 → 4 nodes", ["1.0 removed", "2.0 removed"]),
    ]
    page.keyboard.press("ArrowRight")
    assert "3 operations in 1 kernel" in text(page, "#panel")
    assert page.locator("#next").is_disabled()
    page.get_by_label("Fold kernel").click()
    assert names(page, "#after .box") == ["kernel", "result", "x"]


def test_groups_fold_on_both_sides_and_search_unfolds_them(opened):
    page = opened(looping.compare(X))
    assert {"Fold for", "Fold if", "Fold then", "Fold norm"} <= set(names(page, "#before .tab"))
    page.locator("#before").get_by_label("Fold for").click()
    assert names(page, "#before .box") == names(page, "#after .box") == ["for", "result", "x"]
    page.keyboard.press("/")
    page.keyboard.type("sqrt")
    assert names(page, ".match") == ["for", "for"]
    page.keyboard.press("Enter")
    assert (text(page, "#found"), names(page, ".chosen")) == ("1 of 3", ["sqrt"])
    assert "np.sqrt((v * v).sum())" in text(page, ".source .here")


def test_keys_mouse_and_theme(opened):
    page = opened(wasteful.compare(X))
    result = page.locator("#before").get_by_label("result")
    start = result.bounding_box()
    page.mouse.move(30, 700)
    page.mouse.down()
    page.mouse.move(70, 730)
    page.mouse.up()
    assert result.bounding_box()["x"] == pytest.approx(start["x"] + 40)
    page.keyboard.press("+")
    assert result.bounding_box()["width"] > start["width"] * 1.2
    page.keyboard.press("0")
    assert result.bounding_box() == pytest.approx(start)
    for key, chosen in [("ArrowDown", "x"), ("ArrowUp", "result"), ("n", "multiply removed"), ("s", "tanh")]:
        page.keyboard.press(key)
        assert names(page, ".chosen") == [chosen]
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    page.keyboard.press("t")
    assert page.evaluate(background) == "rgb(23, 26, 33)"


def test_markup_stays_text_in_a_notebook(opened, tmp_path):
    source = tmp_path / "<b>&'program.py".replace("<b>", "<b>" * (os.name != "nt"))
    source.write_text(f"def f(x):\n    return x * 1.0 + x  # {MARKUP}\n")
    function = runpy.run_path(str(source))["f"]
    function.__name__ = MARKUP
    page = opened(tracer.function(function, strict=True).compare(X)._repr_html_())
    inner = page.frames[1]
    inner.get_by_label("multiply removed").click()
    assert text(inner, "#title") == MARKUP
    assert text(inner, ".source .here").endswith(MARKUP)
    assert text(inner, ".source .file") == f"{source.name}:2"
    assert inner.title() == f"{MARKUP} · tracer"
    assert (page.locator("img, script").count(), inner.locator("img, b").count()) == (0, 0)


@pytest.mark.slow
def test_a_long_chain_folds_and_its_names_stay_text(opened, tmp_path):
    ops = np.random.default_rng(0).choice(["Sin", "Cos", "Abs", "Neg", "Tanh"], 3000)
    nodes = [helper.make_node(op, [f"v{n}"], [f"v{n + 1}"]) for n, op in enumerate(ops)]
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [MARKUP])] for name in ("v0", "v3000")]
    nodes[1500].name = MARKUP.replace("/", "")
    for name, nodes[1500].op_type in [("a.onnx", "Exp"), ("b.onnx", "Log")]:
        onnx.save(helper.make_model(helper.make_graph(nodes, "chain", *ends)), tmp_path / name)
    page = opened(compare_files(tmp_path / "a.onnx", tmp_path / "b.onnx"))
    assert page.locator("#before .box").count() < 50
    page.keyboard.press("n")
    assert (names(page, ".chosen"), names(page, ".twin")) == (["Exp changed"], ["Log changed"])
    assert nodes[1500].name in text(page, ".facts")
    for key in "]]]":
        page.keyboard.press(key)
    assert "too much to draw" in text(page, "#notice")


def test_a_graph_with_no_node_is_a_page_too(opened):
    page = opened(tracer.function(lambda: 3, strict=True).compare())
    assert text(page, "#panel h2") == "0 → 0 nodes"


def test_an_onnx_pass_is_a_step_on_the_onnx_form(opened):
    class SubtractInstead(tracer.OnnxPass):
        def run_transform(self, graph, is_main_graph):
            for node in graph.node:
                node.op_type = {"Add": "Sub"}.get(node.op_type, node.op_type)
            return graph

    comparison = tracer.function(wasteful, strict=True, passes=[SubtractInstead()]).compare(X)
    assert comparison.steps[-1].name == "SubtractInstead"
    assert "4. SubtractInstead: 1 changed" in str(comparison)
    page = opened(comparison)
    page.get_by_role("tab", name="SubtractInstead").click()
    assert (names(page, "#before .marked"), names(page, "#after .marked")) == (["Add changed"], ["Sub changed"])


def test_a_narrow_page_shows_one_side_at_a_time(opened, tab):
    size = tab.viewport_size
    tab.set_viewport_size({"width": 390, "height": 800})
    page = opened(wasteful.compare(X))
    shown = [page.locator("#after").is_visible()]
    page.locator("#swap").click()
    shown += [page.locator("#after").is_visible(), page.evaluate("document.documentElement.scrollWidth")]
    tab.set_viewport_size(size)
    assert shown == [False, True, 390]


def test_times_are_heat(opened):
    looping(X)
    compiled = looping._last.compiled
    spans = [Span([node], {"divide": 3e-3, "add": 1e-3}.get(node.op, 0)) for node in compiled.optimized.walk()]
    page = opened(compare_compiled(compiled, ["x"], Timing(spans, {"guards": 1e-3})))
    assert sorted(page.locator("#after .count.time").all_text_contents()) == ["1 ms", "3 ms"]
    assert "4 ms · 80%" in page.locator("#panel .row").first.text_content()


def block(x, w):
    h = np.tanh(x @ w)
    q, k = h.reshape(8, 2, -1).transpose(1, 0, 2)
    return x + (q @ k.T / 8).sum(axis=1, keepdims=True) * 1.0 + np.sort(h, kind="stable")


WEIGHTS = [np.full((64, 64), n / 99, np.float32) for n in range(12)]


@tracer.function(strict=True)
def layers(x):
    for w in WEIGHTS:
        x = block(x, w)
    return x


ROWS = np.ones((8, 64), np.float32)


def costly_middle(x, y, z, w):
    a = x + 1.0
    b = np.exp(np.sin(a))
    c = b * 2.0
    return c + y + z + w


def test_a_fused_row_leads_with_its_costly_line_and_agrees_with_its_panel(opened, tmp_path):
    profile = tracer.function(costly_middle, strict=True).profile(*np.ones((4, 300_000)))
    page, line = opened(profile), costly_middle.__code__.co_firstlineno
    assert text(page, "#subtitle").startswith("(x: f64[300000], y: ") and page.locator(".box.captured").count() == 0
    seconds = page.locator(".row.timed").evaluate_all("all => all.map(each => Number(each.dataset.seconds))")
    assert sum(seconds) == pytest.approx(profile.seconds) and "A call takes" in text(page, "#panel")
    row = page.locator(".row.timed").first
    places, share = row.locator("small").text_content(), row.locator("> .faint").text_content()
    assert places.startswith(f"test_page.py:{line + 2}, ") and all(f":{line + n}" in places for n in (1, 3))
    row.click()
    assert text(page, ".source .here code").strip() == "b = np.exp(np.sin(a))" and share in text(page, ".facts")


def test_every_line_has_a_row(opened):
    def many(x):
        a = np.sort(x)
        b = np.sort(a + 1)
        c = np.sort(b + 1)
        d = np.sort(c + 1)
        e = np.sort(d + 1)
        f = np.sort(e + 1)
        g = np.sort(f + 1)
        h = np.sort(g + 1)
        return np.sort(h + 1)

    page = opened(tracer.function(many, strict=True).profile(np.arange(50_000.0)))
    assert page.locator("button.row.timed").count() >= 9


def test_what_python_computed_and_what_was_folded(opened):
    def scaled(x):
        y = x * (np.sqrt(2.0) * 3)
        return (y + 5) * (np.ones(4, np.float32) * 2 + 1)

    page = opened(tracer.function(scaled, strict=True).compare(X))
    assert "Python computed 1 number" in text(page, "#panel")
    page.locator("section", has_text="Computed by Python").locator(".row").click()
    assert "before the graph saw it" in text(page, "#panel") and "np.sqrt(2.0)" in text(page, ".source .here")
    page.locator("#before").get_by_label("multiply removed").first.click()
    assert "3.0" in page.locator("section", has_text="Replaced by").text_content()


def is_in_view(page, selector):
    box, pane = page.locator(selector).first.bounding_box(), page.locator("#panes").bounding_box()
    return all(0 <= box[a] + box[n] / 2 - pane[a] <= pane[n] for a, n in [("x", "width"), ("y", "height")])


def search(page, words):
    page.keyboard.press("/")
    page.keyboard.type(words)
    page.keyboard.press("Enter")


def test_keeping_ones_place(opened, tab):
    page = opened(layers.compare(ROWS))
    search(page, "tanh")
    for _ in range(6):
        page.keyboard.press("Enter")
    assert "block, 7 of 12" in text(page, "#panel")
    page.keyboard.press("n")
    assert "block, 7 of 12" in text(page, "#panel") and page.locator(".chosen.marked").count()
    page.keyboard.press("Backspace")
    assert text(page, "#panel h2") == "block, 7 of 12"
    try:
        tab.set_viewport_size({"width": 900, "height": 500})
        page.wait_for_timeout(200)
        assert is_in_view(page, ".chosen")
        for each in page.get_by_role("tab").all():
            box = each.bounding_box()
            assert box["x"] + box["width"] <= 900
            each.click()
            assert each.get_attribute("aria-selected") == "true"
    finally:
        tab.set_viewport_size({"width": 1360, "height": 860})


def test_fusion_names_layers_as_they_are_and_marks_sources_and_python(opened):
    comparison = layers.compare(ROWS)
    page = opened(comparison)
    page.get_by_role("tab", name="Fusion").click()
    search(page, "tanh")
    page.keyboard.press("Escape")
    page.locator("section", has_text="Kernels").locator(".row").first.click()
    assert page.locator("#before .twin").count()
    fused, last = comparison._description.fused, comparison._description.last
    sorts = [key for key, item in last.items() if item.op == "sort"]
    for number, key in enumerate(sorts, 1):
        assert {group.title for group in fused[key].groups if group.kind == "turn"} <= {
            f"{n} of 12" for n in (number, number + 1)
        }
    assert {fused[key].label for key in sorts} == {"sort"}
    page = opened(tracer.function(lambda x: print(x * 2), strict=True).compare(X))
    page.locator("#after .box.python").click()
    assert "calls into Python" in text(page, "#panel")


def test_two_files_list_what_differs(opened, tmp_path):
    tracer.function(lambda x: np.exp(x * 3 + 5)).export(tmp_path / "a.onnx", X)
    tracer.function(lambda x: np.sin((x + 2) * 3 + 6)).export(tmp_path / "b.onnx", X)
    page = opened(compare_files(tmp_path / "a.onnx", tmp_path / "b.onnx"))
    rows = page.locator("section", has_text="Differences").locator(".row")
    assert sorted(rows.locator("small").all_text_contents()) == [
        *["Only b.onnx has it."] * 2,
        "The operator is Exp in a.onnx, and Sin in b.onnx.",
        "The value is 5.0 in a.onnx, and 6.0 in b.onnx.",
    ]
    rows.filter(has_text="The operator").click()
    assert (names(page, ".chosen"), names(page, ".twin")) == (["Exp changed"], ["Sin changed"])


CELL = """
import numpy as np, tracer

class Subtract(tracer.OnnxPass):
    def run_transform(self, graph, is_main_graph):
        for node in graph.node:
            node.op_type = {"Add": "Sub"}.get(node.op_type, node.op_type)
        return graph

@tracer.function(strict=True, passes=[Subtract()])
def decay(x):
    for _ in range(100):
        x = np.tanh(x) * 1.0 + 0.5
    return x

decay.compare(np.ones(4))
"""


@pytest.fixture
def jupyter_lab(tmp_path):
    """The address of a server on loopback, whose folder is `tmp_path`."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    homes = {f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_CONFIG", "_DATA", "_RUNTIME", "LAB_WORKSPACES")}
    settings = ["--no-browser", "--ip=127.0.0.1", f"--port={port}", "--IdentityProvider.token=test"]
    settings += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    # Left alone, it asks for news and for lists of extensions.
    settings += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    settings += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", *settings]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | homes, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("is running at" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
            server.communicate()


@pytest.mark.slow
def test_inline_in_jupyter_lab(tab, jupyter_lab, tmp_path):
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "source": CELL, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}
    (tmp_path / "book.ipynb").write_text(json.dumps(notebook))
    with tab.context.browser.new_page(viewport={"width": 1600, "height": 1400}) as page:
        page.set_default_timeout(90_000)
        page.goto(f"{jupyter_lab}/lab/tree/book.ipynb?token=test")
        page.locator("#jp-main-statusbar").get_by_text("| Idle").wait_for()
        page.locator(".jp-Cell .cm-content").click()
        page.keyboard.press("Control+Enter")
        inner = page.frame_locator(".jp-OutputArea iframe")
        inner.locator("#before").get_by_label("multiply removed").click()
        assert inner.locator(".source .here code").text_content().strip() == "x = np.tanh(x) * 1.0 + 0.5"
        inner.get_by_role("tab", name="Subtract").click()
        inner.locator("#after").get_by_label("Sub changed").click()
        assert "Loop" in inner.locator("#panel").text_content()
