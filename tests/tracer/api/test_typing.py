"""What editors and mypy make of a decorated function."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
# Under --strict, mypy reports each `ignore` that is not needed.
PROGRAM = """
from typing import assert_type
import tracer

@tracer.function
def plain(x: float, n: int = 1) -> float:
    return x * n

@tracer.function(strict=True)
def with_settings(x: float) -> int:
    return int(x)

class Model:
    @tracer.function
    def step(self, x: float) -> float:
        return x

    @staticmethod
    @tracer.function
    def static(x: float) -> float:
        return x

    @classmethod
    @tracer.function
    def of_class(cls, x: float) -> float:
        return x

assert_type(plain(1.0, n=2), float)
assert_type(with_settings(1.0), int)
assert_type(Model().step(1.0), float)
assert_type(Model.step(Model(), 1.0), float)
assert_type(Model().static(1.0), float)
assert_type(Model.of_class(1.0), float)
assert_type(plain.trace_count, int)
assert_type(tracer.__version__, str)
Model().step.export("model.onnx", 1.0)
tracer.grad(plain).export("gradient.onnx", 1.0)
plain("text")  # type: ignore[arg-type]
Model().step()  # type: ignore[call-arg]
tracer.function(strikt=True)  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_a_decorated_function_keeps_its_types(tmp_path):
    pytest.importorskip("mypy")
    for folder, installed in {"tracer": "tracer", "ir": "tracer/ir", "backends": "tracer/backends"}.items():
        shutil.copytree(ROOT / folder, tmp_path / installed)
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
