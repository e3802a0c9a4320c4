"""Paths: how each call finds again an object that the trace read.

For `def f(self, x): return x * self.layers[0].scale`, the number is at

    VALUES.item(0).attr("layers").item(0).attr("scale")

A path is a value. Paths with the same steps are equal, whatever their labels. It can be evaluated, and it can be
written as Python code.
"""

from __future__ import annotations

import keyword
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol


class Path:
    """An expression that leads from the arguments of a call, or from a constant, to an object.

    `label` is how the user would write it, such as "self.scale". `parameter` names the function's parameter at which it
    starts, if any.
    """

    label = ""
    parameter: str | None = None

    def __init__(self, detail: Hashable, *operands: Path) -> None:
        self.operands, self._key = operands, (type(self), detail, operands)
        # A path may be thousands of steps long, so its hash must not be recursive.
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Path) and self._hash == other._hash and self._key == other._key

    def __reduce__(self) -> Any:
        # Its hash, and the key of a constant, belong to this process.
        return _rebuilt, (type(self), self._arguments(), self.label, self.parameter)

    def _arguments(self) -> tuple[object, ...]:
        """Those of its constructor."""
        return self.operands

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        """The Python code for the last step, given that for its operands. `name_of` gives an object a global name."""
        raise NotImplementedError

    def value(self, operands: Sequence[Any]) -> Any:
        """The result of the last step, given the values of its operands."""
        raise NotImplementedError

    def evaluate(self, known: Mapping[Path, object]) -> Any:
        """The object at this path. `known` has the values of the roots, and of any paths already evaluated."""
        return known[self] if self in known else self.value([x.evaluate(known) for x in self.operands])

    def steps(self) -> Iterator[Path]:
        """This path, and every path that it is built on."""
        pending = [self]
        while pending:
            yield (path := pending.pop())
            pending += path.operands

    def named(self, label: str, parameter: str | None = None) -> Path:
        """An equal path with another label."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, label=label, parameter=parameter)
        return twin

    def _then(self, step: Path, suffix: str) -> Path:
        step.label, step.parameter = self.label + suffix, self.parameter
        return step

    def attr(self, name: str) -> Path:
        return self._then(Attribute(self, name), f".{name}")

    def item(self, key: object, suffix: str = "") -> Path:
        return self._then(Item(self, Constant(key)), suffix or f"[{key!r}]")


def _rebuilt(kind: Callable[..., Path], arguments: tuple[object, ...], label: str, parameter: str | None) -> Path:
    return kind(*arguments).named(label, parameter)


class Root(Path):
    """A parameter of the generated function."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._name = name

    def _arguments(self) -> tuple[object, ...]:
        return (self._name,)

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        return self._name


# The function that is called, and the tuple that has a value for each of its parameters.
FUNCTION, VALUES = Root("function"), Root("values")
# The root for objects that no call looks up and that only need a label, such as an export's inputs.
NOWHERE = Root("nowhere")


def _is_literal(value: object) -> bool:
    if type(value) is tuple:
        return all(type(item) is int and _is_literal(item) for item in value)
    return value is None or type(value) is bool or (type(value) is int and abs(value) < 2**64)


class Constant(Path):
    """An object that the trace keeps. Only ints enter the code as text, so a user's string cannot become code."""

    def __init__(self, value: object) -> None:
        self._value, self._is_literal = value, _is_literal(value)
        super().__init__((type(value), value) if self._is_literal or type(value) is str else id(value))

    def _arguments(self) -> tuple[object, ...]:
        return (self._value,)

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        return f"({self._value!r})" if self._is_literal else name_of(self._value)

    def value(self, operands: Sequence[Any]) -> Any:
        return self._value


def as_path(item: object) -> Path:
    return item if isinstance(item, Path) else Constant(item)


class Attribute(Path):
    def __init__(self, owner: Path, name: str) -> None:
        super().__init__(name, owner)
        self._name = name

    def _arguments(self) -> tuple[object, ...]:
        return *self.operands, self._name

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        is_plain = self._name.isidentifier() and self._name.isascii() and not keyword.iskeyword(self._name)
        return f"{operands[0]}.{self._name}" if is_plain else f"getattr({operands[0]}, {name_of(self._name)})"

    def value(self, operands: Sequence[Any]) -> Any:
        return getattr(operands[0], self._name)


class Item(Path):
    """`container[key]`. The operands are the container and the key."""

    def __init__(self, container: Path, key: Path) -> None:
        super().__init__(None, container, key)

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        return f"{operands[0]}[{operands[1]}]"

    def value(self, operands: Sequence[Any]) -> Any:
        return operands[0][operands[1]]


class Call(Path):
    """A call that has no effects, such as `Call(len, path)`. What is not a path is taken as a constant."""

    def __init__(self, function: object, *args: object) -> None:
        super().__init__(None, *map(as_path, (function, *args)))

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        return f"{operands[0]}({', '.join(operands[1:])})"

    def value(self, operands: Sequence[Any]) -> Any:
        return operands[0](*operands[1:])


def weak(value: object) -> Path:
    """A path to `value` that does not keep it alive. Once the object is gone, the path gives None."""
    return Call(weakref.ref(value))


class Tuple(Path):
    def __init__(self, items: Iterable[object]) -> None:
        super().__init__(None, *map(as_path, items))

    def _arguments(self) -> tuple[object, ...]:
        return (self.operands,)

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        return f"({''.join(f'{item}, ' for item in operands)})"

    def value(self, operands: Sequence[Any]) -> Any:
        return tuple(operands)


class Size(Path):
    """An expression over sizes, such as `n - 1`. `paths` leads to each of its symbols."""

    def __init__(self, dim: Dim, paths: Mapping[Symbol, Path] | Iterable[tuple[Symbol, Path]]) -> None:
        self._dim, self._symbols = dim, sorted(dims.symbols(dim), key=str)
        paths = paths if isinstance(paths, Mapping) else dict(paths)
        super().__init__(dim, *map(paths.__getitem__, self._symbols))
        self.label = str(dim)

    def _arguments(self) -> tuple[object, ...]:
        return self._dim, tuple(zip(self._symbols, self.operands))

    def code(self, operands: Sequence[str], name_of: Callable[[object], str]) -> str:
        return f"({dims.as_python(self._dim, dict(zip(self._symbols, operands)))})"

    def value(self, operands: Sequence[Any]) -> Any:
        return dims.evaluate(self._dim, dict(zip(self._symbols, operands)))
