"""Translates generated Python into a program for the machine.

The machine takes assignments and `if not (...): return MISS`, over names, attributes, items, calls and arithmetic. A
test of an array's dtype, shape or flags becomes one instruction, which makes no object. A body that has anything else
stays Python, and the program calls it once the guards hold.
"""

from __future__ import annotations

import ast
import builtins
import operator
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.dispatch.cpython import packed
from tracer.backends.dispatch.machine import MOST_ARGUMENTS, Op

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv},
    **{ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.Gt: operator.gt, ast.GtE: operator.ge},
}
# `NPY_ARRAY_C_CONTIGUOUS` and `NPY_ARRAY_WRITEABLE`.
_FLAGS = {"c_contiguous": 0x1, "writeable": 0x400}
_IMMUTABLE_TYPE = 1 << 8
_VARYING: Any = object()


class Untranslatable(Exception):
    pass


class _Operand(NamedTuple):
    """A register, or else a constant and its `value`."""

    word: int
    value: Any = _VARYING


class _Translator:
    def __init__(self, parameters: Sequence[str], scope: dict[str, Any]) -> None:
        self.variables = {name: _Operand(2 * n + 1) for n, name in enumerate(parameters)}
        self.words, self.constants, self.registers = list[int](), list[object](), len(parameters)
        self._scope = scope
        # The exact types that earlier tests have found, by operand.
        self._types: dict[int, object] = {}

    def constant(self, value: object) -> _Operand:
        self.constants.append(value)
        return _Operand(id(value), value)

    def emit(self, op: Op, *operands: _Operand | int) -> None:
        self.words += [op, *(x.word if isinstance(x, _Operand) else x for x in operands)]

    def _made(self, op: Op, *operands: _Operand | int) -> _Operand:
        self.emit(op, *operands)
        self.registers += 1
        return _Operand(2 * self.registers - 1)

    def call(self, function: _Operand, *arguments: _Operand) -> _Operand:
        if len(arguments) > MOST_ARGUMENTS:
            return self.call(self.constant(_apply), function, self._tuple(arguments))
        if type(function.value) is weakref.ref and not arguments and _lasts(function.value()):
            return self.constant(function.value())
        return self._made(Op.CALL, function, len(arguments), *arguments)

    def _tuple(self, items: Sequence[_Operand]) -> _Operand:
        if all(type(item.value) is int for item in items):
            return self.constant(tuple(item.value for item in items))
        return self._made(Op.TUPLE, len(items), *items)

    def _item(self, container: _Operand, key: _Operand) -> _Operand:
        if type(key.value) is int and 0 <= key.value <= sys.maxsize:
            return self._made(Op.TUPLE_ITEM, container, key, key.value)
        return self._made(Op.ITEM, container, key)

    def _attribute(self, owner: _Operand, name: str) -> _Operand:
        if name == "__globals__" and self._types.get(owner.word) is FunctionType:
            return self._made(Op.GLOBALS, owner)
        return self._made(Op.ATTRIBUTE, owner, self.constant(sys.intern(name)))

    def _name(self, name: str) -> _Operand:
        if name in self.variables:
            return self.variables[name]
        if name not in self._scope and not hasattr(builtins, name):
            raise Untranslatable
        return self.constant(self._scope[name] if name in self._scope else getattr(builtins, name))

    def value(self, node: ast.expr) -> _Operand:
        match node:
            case ast.Name(name):
                return self._name(name)
            case ast.Constant(value):
                return self.constant(value)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(container, key):
                return self._item(self.value(container), self.value(key))
            case ast.Call(function, arguments, []):
                return self.call(self.value(function), *map(self.value, arguments))
            case ast.Tuple(items):
                return self._tuple([*map(self.value, items)])
            case ast.List(items):
                return self.call(self.constant(list), self._tuple([*map(self.value, items)]))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)):
                return self.constant(-number)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self.call(self.constant(_OPERATORS[type(op)]), self.value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self.call(self.constant(_OPERATORS[type(op)]), self.value(left), self.value(right))
        raise Untranslatable

    def _assign(self, target: ast.expr, value: _Operand) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.List(targets):
                for position, each in enumerate(targets):
                    self._assign(each, self._item(value, self.constant(position)))
            case ast.Subscript(container, key):
                self.call(self.constant(operator.setitem), self.value(container), self.value(key), value)
            case ast.Attribute(owner, name):
                self.call(self.constant(setattr), self.value(owner), self.constant(name), value)
            case _:
                raise Untranslatable

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target], value):
                self._assign(target, self.value(value))
            case ast.If(ast.UnaryOp(ast.Not(), ast.Compare(left, [op], [right])), [ast.Return(ast.Name("MISS"))], []):
                self._test(left, op, right)
            case ast.Expr(value):
                self.value(value)
            case ast.Return(ast.expr() as value):
                self.emit(Op.RETURN, self.value(value))
            case _:
                raise Untranslatable

    def _has_type(self, name: str, kind: type) -> bool:
        return self._types.get(self._name(name).word) is kind

    def _test_in_place(self, left: ast.expr, op: ast.cmpop, expected: _Operand) -> bool:
        """Makes the test in one instruction, if there is one for it."""
        value, get = expected.value, self._name
        match left, op:
            case ast.Call(ast.Name(function), [subject], []), ast.Is() if get(function).value is type:
                self.emit(Op.TYPE_IS, tested := self.value(subject), expected)
                self._types[tested.word] = value
            case ast.Attribute(ast.Name(name), "__code__"), ast.Is() if self._has_type(name, FunctionType):
                self.emit(Op.CODE_IS, get(name), expected)
            case ast.Attribute(ast.Name(name), key), ast.Is() if _is_in_module(get(name).value, key):
                self.emit(Op.KEY_IS, self.constant(vars(get(name).value)), self.constant(sys.intern(key)), expected)
            case ast.Attribute(ast.Name(name), "dtype"), ast.Eq() if self._has_type(name, np.ndarray):
                self.emit(Op.HAS_DTYPE, get(name), expected)
            case ast.Attribute(ast.Name(name), "shape"), ast.Eq() if self._has_type(name, np.ndarray) and _ints(value):
                self.emit(Op.HAS_SHAPE, get(name), len(value), *value)
            case ast.Attribute(ast.Attribute(ast.Name(name), "flags"), flag), ast.Is() if (
                self._has_type(name, np.ndarray) and flag in _FLAGS and type(value) is bool
            ):
                self.emit(Op.HAS_FLAG, get(name), _FLAGS[flag], _FLAGS[flag] * value)
            case _:
                return False
        return True

    def _test(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> None:
        if self._test_in_place(left, op, expected := self.value(right)):
            return
        subject = self.value(left)
        if isinstance(op, ast.Is | ast.IsNot):
            self.emit(Op.IS if isinstance(op, ast.Is) else Op.IS_NOT, subject, expected)
        elif isinstance(op, ast.NotIn):
            self.emit(Op.LACKS, expected, subject)
        elif isinstance(op, ast.Eq) and type(expected.value) in (int, str, bytes, tuple, list):
            self.emit(Op.EQUALS, subject, expected)
        else:
            self.emit(Op.IS_TRUE, self.call(self.constant(_OPERATORS[type(op)]), subject, expected))


def _apply(function: Callable[..., Any], arguments: Sequence[object]) -> Any:
    return function(*arguments)


def _lasts(item: object) -> bool:
    """Whether it is a class that is written in C, which a program can hold without keeping anything alive."""
    return isinstance(item, type) and bool(item.__flags__ & _IMMUTABLE_TYPE)


def _ints(item: object) -> bool:
    return type(item) is tuple and all(type(x) is int for x in item)


def _is_in_module(owner: object, name: str) -> bool:
    return type(owner) is ModuleType and name in vars(owner) and not hasattr(ModuleType, name)


def python_function(parameters: Sequence[str], lines: Sequence[str], scope: dict[str, Any]) -> FunctionType:
    text = "\n    ".join([f"def call({', '.join(parameters)}):", *lines])
    exec(compile(text, "<tracer>", "exec"), scope, defined := dict[str, FunctionType]())
    return defined["call"]


def translated(
    parameters: Sequence[str], guards: Sequence[str], body: Sequence[str], scope: dict[str, Any]
) -> tuple[bytes, list[object]]:
    """The program for a function of these lines, and the objects whose addresses it holds. The body must return."""
    translator, text = _Translator(parameters, scope), "\n".join(body)
    for statement in ast.parse("\n".join(guards)).body:
        translator.statement(statement)
    translator.emit(Op.BODY)
    start, registers, variables = len(translator.words), translator.registers, dict(translator.variables)
    try:
        for statement in ast.parse(text).body:
            translator.statement(statement)
    except Untranslatable:
        translator.words[start:], translator.registers = [], registers
        names = sorted(variables.keys() & re.findall(r"\w+", text))
        rest = translator.constant(python_function(names, body, scope))
        translator.emit(Op.RETURN, translator.call(rest, *map(variables.__getitem__, names)))
    return packed([translator.registers, *translator.words]), translator.constants
