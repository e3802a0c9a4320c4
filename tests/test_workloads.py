"""The benchmark programs give NumPy's answers: compiled, as standard operators, and as exported files."""

import inspect

import everyday
import fields
import numpy as np
import onnx
import onnxruntime
import pytest
import timing
from comparing import assert_same
from workloads import ARRAY, LOOP

import tracer

PROGRAMS = ARRAY | LOOP

# An ONNX `Loop` takes microseconds a step, and copies an array to write to it: seconds, at these programs' full sizes.
SHRINK = {
    "tridiagonal": lambda *vectors: tuple(vector[:2000] for vector in vectors),
    "cholesky": lambda a: (a[:60, :60].copy(),),
    "escape_times": lambda xs, ys, limit: (xs[::6].copy(), ys[::6].copy(), limit),
}

# These use nothing but integers and `+ - * /`, which are promised bit for bit.
EXACT = {"polynomial", "laplacian", "life", "diffuse", "tridiagonal", "runge_kutta", "escape_times"}
EXACT |= {"alpha_blend", "terrain_heights"}

# Elsewhere sums are reordered and functions are a few ULP off. A sum's error follows its terms, not its result, so
# the unit is the dtype's epsilon times the array's largest value. Errors grow as the root of a sum's length, and the
# longest has 100,000 terms.
ROUNDING_ERRORS = 316


def arguments_for(name, shrunk):
    arguments = PROGRAMS[name][1]()
    return SHRINK[name](*arguments) if shrunk and name in SHRINK else arguments


def tolerance(name, wanted, arguments):
    if name in EXACT:
        return 0.0
    if name == "conjugate_gradient":
        # It stops short of full precision. Each answer is within this of the solution, on either side.
        matrix, _, squared_residual = arguments
        return 2 * np.sqrt(squared_residual) / np.linalg.eigvalsh(matrix)[0]
    return ROUNDING_ERRORS * np.finfo(wanted.dtype).eps * np.abs(wanted).max()


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_agree(name, results, wanted, arguments):
    for got, want in zip(results, wanted, strict=True):
        assert_same(got, want, atol=tolerance(name, want, arguments))


@pytest.mark.slow
@pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "standard"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_program_agrees_with_numpy(name, kernels):
    function = PROGRAMS[name][0]
    ours, theirs = (arguments_for(name, shrunk=not kernels) for _ in range(2))

    got = tracer.function(function, strict=True, options={"kernels": kernels})(*ours)
    want = function(*theirs)

    assert type(got) is type(want)
    assert_agree(name, as_tuple(got), as_tuple(want), theirs)
    assert_same(ours, theirs)
    assert [got is argument for argument in ours] == [want is argument for argument in theirs]


@pytest.mark.slow
@pytest.mark.parametrize("name", fields.ARRAY | fields.LOOP)
def test_programs_of_other_fields(name):
    function, make = (fields.ARRAY | fields.LOOP)[name]
    got, want = tracer.function(function, strict=True)(*make()), function(*make())
    is_exact = name in EXACT or np.asarray(want).dtype.kind != "f"
    assert_same(got, want, atol=0 if is_exact else tolerance(name, np.asarray(want), ()))


@pytest.mark.slow
@pytest.mark.parametrize("name", everyday.ARRAY | everyday.LOOP)
def test_everyday_programs(name):
    compiled = tracer.function(timing.PROGRAMS[name].function, strict=True)
    timing.check(timing.left_by(name, compiled), timing.left_by(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_exported_program_runs_in_plain_onnxruntime(name, tmp_path):
    function, path = PROGRAMS[name][0], tmp_path / "program.onnx"
    parameters = list(inspect.signature(function).parameters)
    before, after = (arguments_for(name, shrunk=True) for _ in range(2))
    want = as_tuple(function(*after))
    written = {f"{key}_out": new for key, old, new in zip(parameters, before, after) if not np.array_equal(old, new)}

    tracer.function(function, strict=True).export(path, *before)
    onnx.checker.check_model(path, full_check=True)
    assert {opset.domain for opset in onnx.load(path).opset_import} == {""}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert [value.name for value in session.get_inputs()] == parameters
    assert [value.name for value in session.get_outputs()][len(want) :] == list(written)

    got = session.run(None, {key: np.asarray(value) for key, value in zip(parameters, before)})
    assert_agree(name, got, [*want, *written.values()], after)
