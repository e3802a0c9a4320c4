"""Runs the catalogue against NumPy. Its format is described in tests/support/catalogue.py.

By default each line meets a share of the dtypes, cases and back ends, which follows from the commit.
TRACER_TEST_SWEEP=0, 1, ... picks a share, and TRACER_TEST_SWEEP=all tries everything. TRACER_TEST_ENTRIES is a pattern
that picks entries by name.
"""

import functools
import os
import re
import runpy
import shutil
import subprocess
import zlib
from pathlib import Path

import agreement
import catalogue
import numpy as np
import onnxruntime
import pytest
from catalogue import CASES, DTYPES

import tracer
from tracer.frontend.core.dispatch import ATTRIBUTES, BY_NAME, FUNCTIONS, METHODS, leaves
from tracer.frontend.core.layout import order_of, without_data
from tracer.frontend.core.values import TracedArray
from tracer.ir.primitives.complex_parts import from_pairs, to_pairs

SWEEP = os.environ.get("TRACER_TEST_SWEEP") or str(catalogue.share_of(Path(__file__).parents[4]))
ENTRIES = [entry for entry in catalogue.entries() if re.search(os.environ.get("TRACER_TEST_ENTRIES", ""), entry.name)]
SAMPLES = list(dict.fromkeys(sample for entry in ENTRIES for sample in entry.samples))
CELLS = [(dtype, case) for dtype in DTYPES for case in CASES]


@functools.cache
def cells_of(sample, plain):
    return [cell for cell in CELLS if sample.applies(*cell) and (cell[1] == "plain") == plain]


def share(dtype, case, rounds):
    """The lines whose turn it is. In so many values of the variable, each has a plain case and another."""

    def is_due(sample):
        cells = cells_of(sample, case == "plain")
        turn = zlib.crc32(f"{sample.line} {rounds}".encode()) + int(SWEEP) + (case == "plain")
        return turn % rounds == 0 and cells[turn // rounds % len(cells)] == (dtype, case)

    return list(dict.fromkeys(s.line for s in SAMPLES if s.applies(dtype, case) and (SWEEP == "all" or is_due(s))))


def raises(line, dtype, case):
    return isinstance(catalogue.numpy_result(line, dtype, case), Exception)


def faults(lines, dtype, case, **settings):
    failing = [line for line in lines if raises(line, dtype, case)]
    for group in [*catalogue.batches([line for line in lines if line not in failing]), *((line,) for line in failing)]:
        given = catalogue.used(group, dtype, case)
        for line, fault in agreement.Comparison(list(given), **settings).faults(group, list(given.values())):
            yield f"{line}  -->  {dtype} {case}: {fault[:400]}"


def export_faults(lines, dtype):
    """Of those that export, in plain onnxruntime. There a complex array is one of pairs."""
    given = {name: np.asarray(x) for name, x in catalogue.arguments(dtype, "plain").items()}
    given = {name: to_pairs(x) if x.dtype.kind == "c" else x for name, x in given.items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for group, model in catalogue.models([line for line in lines if not raises(line, dtype, "plain")], dtype):
        if model is None:
            continue
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        results = iter(session.run(None, {x.name: given[x.name] for x in session.get_inputs()}))
        for line in group:
            for want in [np.asarray(x) for x in leaves(catalogue.numpy_result(line, dtype, "plain")) if x is not None]:
                got = from_pairs(next(results)) if want.dtype.kind == "c" else next(results)
                # Standard operators have their runtime's accuracy.
                with np.errstate(all="ignore"):
                    if (got.dtype, got.shape) != (want.dtype, want.shape) or not agreement.same_numbers(
                        got, want, "~~"
                    ):
                        yield f"{line}  -->  {dtype}: {got.dtype}{got.tolist()} for {want.dtype}{want.tolist()}"


def layout_faults(lines, dtype, arranged, monkeypatch):
    """A wrong belief about strides shows in `ravel('K')`, and in whether a write to a `reshape` lands."""

    def layout(shape, strides):
        flags = without_data(shape, strides).flags
        return order_of(shape, strides), flags.c_contiguous, flags.f_contiguous

    # Any function of NumPy's without a lowering can lend its name to a look at the traced values.
    seen = []
    monkeypatch.setitem(FUNCTIONS, np.typename, lambda *results: seen.extend(leaves(results)))
    for line in lines:
        given = catalogue.used([line], dtype, "plain")
        arguments = [arranged(x) if np.ndim(x) > 1 else x for x in given.values()]
        *statements, expression = line.lstrip("!").removeprefix("~c").lstrip("~ ").split("; ")
        looking = agreement.define(["; ".join([*statements, f"np.typename(({expression}))"])], given)
        seen.clear()
        agreement.outcome(tracer.function(looking, strict=True).get_concrete_function, arguments)
        for got, want in zip(seen, leaves(agreement.outcome(agreement.define([line], given), arguments))):
            if isinstance(got, TracedArray) and got.strides_hint and got.dims == np.shape(want) and want.size > 1:
                steps = tuple(stride // want.itemsize for stride in want.strides)
                if layout(want.shape, got.strides_hint) != layout(want.shape, steps):
                    yield f"{line}  -->  {dtype}: the strides {got.strides_hint} for {steps}"


def report(found):
    replay = f"To run this share again, set TRACER_TEST_SWEEP={SWEEP}"
    # Shown with any failure, a crash in the search for faults included.
    print(replay)
    if found := list(found):
        pytest.fail("\n".join([*found, replay]), pytrace=False)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_the_share_changes_with_the_commit(tmp_path, monkeypatch):
    # Under a hook of git's, these would name the project's own repository.
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    shares = [catalogue.share_of(tmp_path)]
    subprocess.run([*git, "init", "-q"], check=True)
    for _ in range(2):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "--no-verify", "-m", "step"], check=True)
        shares.append(catalogue.share_of(tmp_path))
    assert len(set(shares)) == 3
    assert catalogue.share_of(tmp_path) == shares[-1]


def test_without_git_the_share_changes_with_the_source(tmp_path):
    (tmp_path / "tracer").mkdir()
    shares = []
    for text in "a = 1", "a = 2", "a = 1":
        (tmp_path / "tracer" / "entry.py").write_text(text)
        shares.append(catalogue.share_of(tmp_path))
    assert shares[0] == shares[2] != shares[1]


def test_a_failure_names_its_share():
    with pytest.raises(pytest.fail.Exception, match=f"TRACER_TEST_SWEEP={SWEEP}$"):
        report(["a fault"])


def test_everything_has_a_sample():
    # C's integer types are the sized ones under names that differ between platforms.
    known = {entry.key for entry in catalogue.entries()} | {np.longlong, np.ulonglong, np.intc, np.uintc}
    own = "tracer.transforms", "tracer.nn", "tracer.autograd", "tracer.api.device_put"
    known |= {key for key in FUNCTIONS if str(getattr(key, "__module__", "")).startswith(own)}
    # These make pandas objects, which samples cannot compare. The tests in `frontend/pandas/` cover them.
    known |= {key for key in BY_NAME if key[0] == "pandas"}
    assert [key for key in (*FUNCTIONS, *METHODS, *ATTRIBUTES, *BY_NAME) if key not in known] == []


@pytest.mark.slow
def test_samples_reach_their_implementation_and_the_docs_say_what_they_show():
    assert [entry.name for entry in catalogue.entries() if not catalogue.trial(entry).is_reached] == []
    generator = runpy.run_path(str(Path(__file__).parents[4] / "docs" / "generate_functions.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](SWEEP == "all"), (
        "run docs/generate_functions.py"
    )


def test_only_marked_lines_always_raise():
    broken = [s.line for s in SAMPLES if all(raises(s.line, *cell) for cell in CELLS if s.applies(*cell))]
    # A line that serves many names may be wrong for some of them, but not all of an entry's lines.
    dead = [e.name for e in ENTRIES if all(s.line in broken and not s.line.startswith("!") for s in e.samples)]
    assert dead == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_traced_graphs(dtype):
    with catalogue.interpreted():
        report(fault for case in CASES for fault in faults(share(dtype, case, 2), dtype, case))


@pytest.mark.parametrize("dtype", DTYPES)
def test_kernels(dtype):
    report(fault for case in CASES for fault in faults(share(dtype, case, 31), dtype, case))


@pytest.mark.parametrize("dtype", DTYPES)
def test_exports(dtype):
    report(export_faults(share(dtype, "plain", 13), dtype))


@pytest.mark.slow
@pytest.mark.parametrize("arranged", [np.asfortranarray, lambda x: x.mT.copy().mT], ids=["fortran", "swapped"])
def test_layouts(arranged, interpreted, monkeypatch):
    # These two take their results to be in C order.
    lines = [s.line for s in SAMPLES if s.applies("float64", "plain") and not re.search("vectorize|dlpack", s.line)]
    lines = [line for line in dict.fromkeys(lines) if re.search(r"\b[xyms]\b", line)]
    report(layout_faults(lines if SWEEP == "all" else lines[int(SWEEP) % 3 :: 3], "float64", arranged, monkeypatch))
