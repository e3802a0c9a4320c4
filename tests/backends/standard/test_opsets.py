"""The lowerings are valid and right at every opset."""

import functools
import itertools

import numpy as np
import onnx
import pytest
from graph_cases import build, check
from primitive_cases import cases

from tracer.backends.standard import Finishing, Session, to_onnx
from tracer.backends.standard.opset_limit import newest_opset
from tracer.backends.standard.versions import DEFAULT_OPSET, OLDEST_OPSET

OPSETS = [opset for opset in range(OLDEST_OPSET, newest_opset() + 1) if opset != DEFAULT_OPSET]
# These have their runtime's absolute error. test_standard_primitives.py bounds it, at the default opset.
INEXACT = ("sin-float64", "cos-float64", "tanh-float32")


def kinds_of_node(graph):
    """Each operator with its attributes' names and the dtypes that it gets and gives."""
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    for node in graph.node:
        dtypes = frozenset(types.get(name) for name in (*node.input, *node.output))
        yield node.op_type, tuple(attribute.name for attribute in node.attribute), dtypes
        for attribute in node.attribute:
            yield from kinds_of_node(attribute.g)


@functools.cache
def nodes_of(position):
    return set(kinds_of_node(onnx.shape_inference.infer_shapes(to_onnx(cases()[position].graph)).graph))


def cases_that_change_at(opset):
    """Enough to cover each use of an operator that is defined otherwise than at the next opset towards the default."""
    neighbour, covered = opset + (1 if opset < DEFAULT_OPSET else -1), set()

    @functools.cache
    def changes(op):
        return onnx.defs.get_schema(op, opset).since_version != onnx.defs.get_schema(op, neighbour).since_version

    for position, case in enumerate(cases()):
        if new := {kind for kind in nodes_of(position) if changes(kind[0])} - covered:
            covered |= new
            yield case


def assert_right(case, opset):
    model = to_onnx(case.graph, finishing=Finishing(opset=opset))
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    onnx.checker.check_model(model, full_check=True)
    session = Session(case.graph, finishing=Finishing(opset=opset))
    if case.id not in INEXACT:
        return check(case, session)
    at_default = Session(case.graph)
    for arguments in case.arguments:
        for found, wanted in zip(session(arguments), at_default(arguments), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("opset", OPSETS)
def test_operators_that_an_opset_redefines(opset):
    for case in cases_that_change_at(opset):
        assert_right(case, opset)


@pytest.mark.parametrize("opset", [OPSETS[0], OPSETS[-1]])
@pytest.mark.parametrize("name", ["fourier-float64", "max-bool", "right_shift-int8", "fmod-float32", "control-float32"])
def test_the_oldest_and_the_newest_opset(name, opset):
    assert_right(next(case for case in cases() if case.id == name), opset)


def test_a_cast_to_a_float_rounds_before_a_cast_to_an_integer():
    samples = {"i2": [2049], "i4": [2051, 3], "u8": [4099], "f4": [0.99999, 100.999], "f8": [1 - 1e-12, 0.99999]}
    chains = [(np.array(x, first), "f2") for first, x in samples.items()]
    chains += [(np.array([2**24 + 1], first), "f4") for first in ("i4", "u4", "i8")] + [(np.array([1 - 1e-12]), "f4")]
    chains = [
        (x, *map(np.dtype, pair))
        for (x, middle), last in itertools.product(chains, "bBhHil")
        for pair in [(middle, last)]
    ]

    def convert(b, *inputs):
        return [b.astype(b.astype(x, middle), last) for x, (_, middle, last) in zip(inputs, chains)]

    graph = build(convert, *((x.dtype.name, x.shape) for x, _, _ in chains))
    results = Session(graph)([x for x, _, _ in chains])
    wanted = [x.astype(middle).astype(np.int64).astype(last) for x, middle, last in chains]
    assert [x.tolist() for x in results] == [x.tolist() for x in wanted]
