"""Files load, agree and fail their checks in OpenVINO, onnxruntime-web and ONNX's reference. See `make runtimes`."""

import base64
import importlib.util
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from export_programs import PROGRAMS
from onnx.reference import ReferenceEvaluator
from onnx_files import File, assert_close, listed, normal

NODE_MODULES = Path(__file__).parents[3] / ".tools" / "web" / "node_modules"


def in_reference(file, args):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(file.model).run(None, file.feeds(args))


def in_openvino(file, args):
    import openvino

    # On some processors the default is bfloat16.
    model = openvino.Core().compile_model(file.path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return list(model(list(args)).to_tuple())


def on_web(file, args):
    feeds = {
        name: {"type": x.dtype.name, "dims": x.shape, "data": base64.b64encode(x.tobytes()).decode()}
        for name, x in file.feeds(args).items()
    }
    command = ["node", Path(__file__).with_name("run_on_web.cjs")]
    request = json.dumps({"model": str(file.path), "feeds": feeds}).encode()
    answer = json.loads(subprocess.check_output(command, input=request, env={**os.environ, "NODE_PATH": NODE_MODULES}))
    if "error" in answer:
        raise RuntimeError(answer["error"])
    return [np.frombuffer(base64.b64decode(x["data"]), x["type"]).reshape(x["dims"]) for x in answer["outputs"]]


def needing(runtime, is_there):
    is_skipped = not is_there and not os.environ.get("TRACER_REQUIRE_RUNTIMES")
    return pytest.param(runtime, marks=pytest.mark.skipif(is_skipped, reason="`make runtimes` installs it"))


RUNTIMES = [
    in_reference,
    needing(in_openvino, importlib.util.find_spec("openvino")),
    needing(on_web, NODE_MODULES.exists()),
]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_shipped_programs(name, runtime):
    program = PROGRAMS[name]
    file = File(program.function, *program.make(program.example), dynamic=program.dynamic)
    args = program.make(program.other, 1)
    file.agrees(*args, tolerance=2e-5)
    # OpenVINO computes float64 in float32, which moves the positions that `preprocess` samples.
    assert_close(runtime(file, args), listed(program.function(*args)), 1e-4 if runtime is in_openvino else 2e-5)


def in_a_loop(x, i):
    total = x[0]
    for k in i:
        total = total + x[k]
    return total


def raising(x, i):
    if i[1] > 5:
        raise ValueError("too far")
    return x.sum()


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("function", [lambda x, i: x[i], in_a_loop, raising])
def test_checks_fail(function, runtime):
    file = File(function, x := normal(5, 3), good := np.array([1, 2]), dynamic={"i": [0]})
    assert_close(runtime(file, (x, good)), [function(x, good)], 1e-6)
    with pytest.raises(Exception, match=r"(?i)index|indices|bounds|invalid entry"):
        runtime(file, (x, np.array([1, 7])))
