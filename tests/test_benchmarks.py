"""The GPU suite of `make bench`, with the CPU in the place of CUDA wherever that does not load."""

import importlib.metadata
import sys

import gpu as suite
import numpy as np
import pytest
import report
import run
import timing
from workloads import ARRAY


def test_without_cuda_it_says_so_and_prints_no_speed(monkeypatch, capsys):
    monkeypatch.setattr(suite, "why_no_cuda", lambda: "It is not installed.")
    monkeypatch.setattr(sys, "argv", ["run.py", "--suites", "gpu"])
    monkeypatch.setattr(run.os, "environ", {})
    assert run.main() == 0
    assert capsys.readouterr().out.endswith(
        "\n\n## GPU\n\nCUDA cannot be used here, so nothing was timed on a GPU. It is not installed.\n"
    )


@pytest.mark.slow
def test_both_kinds_of_tracer_are_timed_and_checked_and_absent_peers_are_named(monkeypatch):
    monkeypatch.setattr(run, "ROUNDS", 1)
    monkeypatch.setattr(suite, "is_installed", lambda name: name != "cupy")
    device = "cpu" if suite.why_no_cuda() else "cuda"
    sections, has_failed = run.gpu_sections(["tracer"], ["softmax"], 15, device)
    header, _, row, _ = sections[3].splitlines()
    assert not has_failed and sections[2] == "Not installed, so skipped: CuPy."
    assert header == "| program | NumPy, on the host | tracer, standard operators | tracer, GPU kernels |"
    assert row.startswith("| softmax |") and row.count("x)") == 2


@pytest.mark.parametrize("engine", ["tracer", "torch", "jax"])
def test_an_engine_keeps_float64_and_leaves_its_results_where_they_are(engine):
    pytest.importorskip(engine)
    (prepare,) = suite.engines_on("cpu")[engine].variants.values()
    function, arguments = ARRAY["option_prices"][0], (*np.linspace(1, 3, 24).reshape(3, 8), 0.02, 0.3)
    call, placed, fetch = timing._ready(prepare, function, arguments)
    results = call(*placed)
    assert not any(isinstance(x, np.ndarray) for x in (*placed, *results))
    np.testing.assert_allclose(list(map(fetch, results)), function(*arguments), rtol=1e-11, strict=True)


def test_a_distribution_is_found_under_the_name_of_its_build(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "packages_distributions", lambda: {"no_such_module": ["numpy"]})
    known = {"one": run.Engine("", ["no_such_module"], {})}
    assert report.machine(["one"], known).endswith(f", numpy {np.__version__}.")
