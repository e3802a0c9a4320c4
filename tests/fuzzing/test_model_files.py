"""Given a damaged ONNX file, the command line writes a model or says in one line why not, and leaves the file alone."""

import contextlib
import io
import random
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from differential import settings
from hypothesis import given
from hypothesis import strategies as st
from onnx_text import model, normal

from tracer.cli import main

NETWORK = """g (float[n,2,6,6] x) => (float[n,3] y) {
    c = Conv <pads = [1,1,1,1]> (x, w, b)  r = Relu(c)  t = Transpose <perm = [0,1,3,2]> (r)  s = Shape(t)
    first = Gather <axis = 0> (s, zero)  target = Concat <axis = 0> (first, rest)  f = Reshape(t, target)
    m = Transpose(v)  p = MatMul(f, m)  h = Cast <to = 1> (p)  y = Softmax <axis = 1> (h) }"""
CONTROL = """g (float[4] x, bool go) => (float[4] y) {
    z = Loop (count, go, x) <body = b (int64 i, bool c, float[4] a) => (bool d, float[4] e) {
        d = Identity(c)  k = Neg(u)  e = Add(a, k) }>
    y = If (go) <then_branch = t () => (float[4] p) { p = local.Twice(z) },
                 else_branch = f () => (float[4] q) { q = Slice(z, zero, four) }> }
    <domain: "local", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
MODELS = [
    model(NETWORK, w=normal(2, 2, 3, 3), b=normal(2), v=normal(3, 72), zero=[0], rest=[-1]),
    model(CONTROL, count=np.int64(3), u=normal(4), zero=[0], four=[4]),
]


def messages(proto):
    found = [proto]
    for message in found:
        for field, value in message.ListFields():
            if field.message_type:
                found += [value] if hasattr(value, "ListFields") else value
    return found


def another(rng, value, names):
    if isinstance(value, bytes):
        return rng.choice([value[:-1], value * 2, b""])
    return rng.choice([*names, "", "Add"]) if isinstance(value, str) else rng.choice([0, 1, 2, 7, 8, -1, 99, value + 1])


def change_a_field(rng, proto):
    names = [name for node in proto.graph.node for name in node.output]
    message = rng.choice([message for message in messages(proto) if message.ListFields()])
    field, value = rng.choice(message.ListFields())
    is_list = hasattr(value, "extend")
    # protobuf itself refuses a number that an enumeration lacks.
    with contextlib.suppress(ValueError):
        if is_list and (field.message_type or rng.random() < 0.4):
            value.pop(rng.randrange(len(value))) if rng.random() < 0.6 else value.append(rng.choice(list(value)))
        elif is_list:
            value[rng.randrange(len(value))] = another(rng, value[0], names)
        elif field.message_type or rng.random() < 0.2:
            message.ClearField(field.name)
        else:
            setattr(message, field.name, another(rng, value, names))


def damaged(rng):
    proto = onnx.ModelProto.FromString(rng.choice(MODELS).SerializeToString())
    if rng.random() < 0.7:
        for _ in range(rng.randint(1, 2)):
            change_a_field(rng, proto)
        return proto.SerializeToString()
    content = bytearray(proto.SerializeToString())
    place = rng.randrange(min(len(content), 700))
    content[place : place + 1] = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), b"\xff"])
    return bytes(content[: rng.choice([None, None, None, rng.randrange(len(content))])])


def check(content, command):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "model.onnx"), Path(folder, "out.onnx" if command == "optimize" else "out.html")
        source.write_bytes(content)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as complaints:
            status = main([command, str(source), "-o", str(target)])
        assert source.read_bytes() == content
        assert {*Path(folder).iterdir()} == ({source} if status else {source, target})
        lines = complaints.getvalue().splitlines()
        assert [line.startswith("tracer: error: ") for line in lines] == [True] * status, lines
        return lines


@pytest.mark.parametrize("command", ["optimize", "compare"])
@pytest.mark.parametrize(
    ("which", "old", "new", "message"),
    [
        (0, b"Relu", b"R\xfflu", "is not UTF-8"),
        (0, b"axis\x18\x01\xa0\x01\x02", b"axis\x18\x01\xa0\x01\x00", "the attribute 'axis' has no type"),
        (0, b"\x10\x01B\x01b", b"\x10\x00B\x01b", "the tensor 'b' has no type"),
        (1, b"body", b"bode", "not valid: .*'body'|not valid: .*bode"),
    ],
)
def test_each_fault_is_named(which, old, new, message, command):
    content = MODELS[which].SerializeToString()
    assert content.count(old) == 1
    assert re.search(message, *check(content.replace(old, new), command))


@settings(quick=100)
@given(st.integers(0, 2**60).map(random.Random).map(damaged), st.sampled_from(["optimize", "optimize", "compare"]))
def test_damaged_models(content, command):
    check(content, command)
