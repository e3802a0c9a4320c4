"""An installation that cannot have kernels says so once, and makes nothing slower."""

import numpy as np
import pytest
from scripts import run_script

import tracer

PROGRAM = """
    import warnings

    def total(x):
        found = 0.0
        for value in x:
            found += value
        return found

    x = np.arange(100.0)
    first, second = tracer.function(total), tracer.function(lambda x: x * 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [first(x), first(x[:3]), second(x)[1]] == [4950, 3, 2]
    (warning,) = caught
    assert (warning.category, warning.filename) == (tracer.FallbackWarning, __file__)
    assert sys.argv[1] in str(warning.message)
    assert first.trace_count == 0 and "onnxruntime" not in sys.modules
    assert "runs as plain NumPy" in first.explain() and sys.argv[1] in first.explain()

    # Looking at the graph does not put it to use.
    assert first.compare(x) and first(x) == 4950 and "runs as plain NumPy" in first.explain()
    strict = tracer.function(total, strict=True)
    assert strict(x) == 4950 and "as standard ONNX operators" in strict.explain()
    assert tracer.grad(lambda x: (x * x).sum())(x)[3] == 6
    assert tracer.function(total, strict=True)([1.0, 2.0] * 50) == 150
    first.export("total.onnx", x)
    print("done")
"""
CAUSES = {
    "llvmlite is not installed": "sys.modules['llvmlite'] = None",
    "cannot allocate executable memory": "import llvmlite.binding as llvm; from unittest.mock import Mock; "
    "llvm.check_jit_execution = Mock(side_effect=OSError(1, 'cannot allocate executable memory'))",
    "comes without its C library": "from tracer.backends.systems import HOST; HOST.onnxruntime = 'missing'",
    "there are none for riscv64": "import llvmlite.binding as llvm; llvm.get_process_triple = lambda: 'riscv64-linux'",
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", CAUSES)
def test_functions_run_plain_after_one_warning(tmp_path, cause):
    assert run_script(tmp_path, f"\n    {CAUSES[cause]}{PROGRAM}", cause) == ["done"]


def test_an_old_onnxruntime_runs_kernels_and_no_standard_operators(monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.23.2")
    x = np.arange(-3, 3) * 2**32

    def signs(x):
        return np.sign(x)

    np.testing.assert_array_equal(tracer.function(signs, strict=True)(x), signs(x))
    with pytest.raises(tracer.ProviderError, match=r"need onnxruntime 1\.32 or later, and this is 1\.23\.2"):
        tracer.function(signs, options={"kernels": False})(x)
