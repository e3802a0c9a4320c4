"""The page, in Chromium. Without one these are skipped, unless TRACER_REQUIRE_BROWSER is set."""

import os
import runpy
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper
from playwright.sync_api import sync_playwright

import tracer
from tracer.viewer import compare_files
from tracer.viewer.comparison import compare_compiled

# One worker runs them all, in one browser.
pytestmark = pytest.mark.xdist_group("browser")

X = np.ones((3, 4), np.float32)
MARKUP = """</script><img src="http://localhost:1/x" onerror="document.title='run'"><!--<script>{{data}} '&amp;"""
# The pages are files, so the browser needs no network. Left alone, it looks up its maker's hosts at every start.
QUIET = [
    *"--disable-gpu --disable-quic --no-first-run --disable-sync".split(),
    *"--disable-background-networking --disable-component-update".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND",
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
    seconds = {node.id: {"divide": 3e-3, "add": 1e-3}.get(node.op, 0) for node in compiled.optimized.walk()}
    page = opened(compare_compiled(compiled, ["x"], seconds))
    assert sorted(page.locator("#after .count.time").all_text_contents()) == ["1 ms", "3 ms"]
    assert "3 ms · 75%" in page.locator("#panel .row").first.text_content()
