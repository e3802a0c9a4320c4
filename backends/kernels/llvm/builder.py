"""A small builder of LLVM IR text, in which scalars and vectors are written alike.

`llvmlite.ir` keeps an object tree that is slower to build and print than the code is to compile.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from tracer.backends.kernels.target import Target

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_WHOLE_BYTES = frozenset({"i8", "i16", "i32", "i64"})


class Type(NamedTuple):
    scalar: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def is_float(self) -> bool:
        return self.scalar in _FLOAT_BITS

    @property
    def bits(self) -> int:
        return 64 if self.scalar == "ptr" else _FLOAT_BITS.get(self.scalar) or int(self.scalar[1:])

    @property
    def mangled(self) -> str:
        """The type as it is spelled in the names of intrinsics, such as `v4f64`."""
        name = f"f{self.bits}" if self.is_float else self.scalar
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def of(self, scalar: str) -> Type:
        return Type(scalar, self.lanes)


BOOL, I32, I64, PTR, VOID = Type("i1"), Type("i32"), Type("i64"), Type("ptr"), Type("void")
DOUBLE = Type("double")

Operand: TypeAlias = "Reg | int | float"


def _literal(number: int | float, type: Type) -> str:
    if type.is_float:
        if type.bits == 32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()
    if type.scalar == "ptr":
        return "null"
    if isinstance(number, int) and -128 <= number < 128 and type.scalar in _WHOLE_BYTES:
        return str(int(number))
    half = 1 << (type.bits - 1)
    return str((int(number) + half) % (2 * half) - half)


def _operator(on_ints: str, on_floats: str = "", swapped: bool = False) -> Callable[[Reg, Operand], Reg]:
    def method(self: Reg, other: Operand) -> Reg:
        opcode = on_floats if self.type.is_float else on_ints
        return self.fn.binary(opcode, other, self) if swapped else self.fn.binary(opcode, self, other)

    return method


class Reg:
    """An SSA value. Integer operators are signed, and comparisons with a NaN are false (`ne` is true).

    A Python number takes the type of the other operand, and a scalar is spread over the other's lanes.
    """

    __slots__ = ("fn", "region", "text", "type")

    def __init__(self, fn: Function, type: Type, text: str, region: str = "") -> None:
        self.fn, self.type, self.text, self.region = fn, type, text, region

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a register has no value while code is generated: use `select` or `when`")

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("sdiv", "fdiv"), _operator("sdiv", "fdiv", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__, lshr = _operator("shl"), _operator("ashr"), _operator("lshr")
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    eq, ne = _operator("icmp eq", "fcmp oeq"), _operator("icmp ne", "fcmp une")

    def __neg__(self) -> Reg:
        return self.fn.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def __abs__(self) -> Reg:
        return self.fn.intrinsic("fabs", self) if self.type.is_float else (self < 0).select(-self, self)

    def like(self, number: int | float) -> Reg:
        return self.fn.constant(number, self.type)

    def select(self, yes: Operand, no: Operand) -> Reg:
        a, b = self.fn.unify(yes, no, lanes=self.type.lanes)
        return self.fn.emit(a.type, f"select {self}, {a}, {b}")

    def convert(self, opcode: str, scalar: str) -> Reg:
        """A lane-wise conversion such as `sext`, `fptrunc` or `bitcast`."""
        type = self.type.of(scalar)
        return self if type == self.type else self.fn.emit(type, f"{opcode} {self} to {type}")

    def bits(self) -> Reg:
        return self.convert("bitcast", f"i{self.type.bits}")

    def any(self) -> Reg:
        """Whether any lane of a mask is set."""
        lanes = self.type.lanes
        return self if lanes == 1 else self.fn.emit(Type(f"i{lanes}"), f"bitcast {self} to i{lanes}").ne(0)

    def spread(self, lanes: int) -> Reg:
        if self.type.lanes == lanes:
            return self
        type = Type(self.type.scalar, lanes)
        if not self.text.startswith("%"):
            return Reg(self.fn, type, f"splat ({self})")
        return Reg(self.fn, type, "poison").with_lane(0, self).shuffle([0] * lanes)

    def lane(self, position: Reg | int) -> Reg:
        if self.type.lanes == 1:
            return self
        return self.fn.emit(Type(self.type.scalar), f"extractelement {self}, {self.fn.constant(position)}")

    def with_lane(self, position: Reg | int, value: Reg) -> Reg:
        if self.type.lanes == 1:
            return value
        return self.fn.emit(self.type, f"insertelement {self}, {value}, {self.fn.constant(position)}")

    def shuffle(self, positions: Sequence[int], second: Reg | None = None) -> Reg:
        """The given lanes of this vector, followed by `second`."""
        if len(positions) == 1 and second is None:
            return self.lane(positions[0])
        other = f"{self.type} poison" if second is None else str(second)
        mask = self.fn.vector(positions, "i32")
        return self.fn.emit(Type(self.type.scalar, len(positions)), f"shufflevector {self}, {other}, {mask}")

    def at(self, offset: Reg | int, scalar: str = "i8") -> Reg:
        """This pointer, moved by `offset` elements."""
        moved = self.fn.emit(PTR, f"getelementptr {scalar}, {self}, {self.fn.constant(offset)}")
        moved.region = self.region
        return moved

    def within(self, region: Hashable) -> Reg:
        """This pointer, tagged with an alias region.

        LLVM may assume that accesses in different regions never overlap.
        """
        return Reg(self.fn, PTR, self.text, self.fn.module.region(region))

    def _alignment(self, type: Type) -> int:
        """A CPU takes any address. A GPU would move a number byte by byte, unless told that it is aligned."""
        return max(1, type.bits // 8) if self.fn.module.target.is_gpu and type.bits <= 64 else 1

    def load(self, type: Type) -> Reg:
        return self.fn.emit(type, f"load {type}, {self}, align {self._alignment(type)}{self.region}")

    def store(self, value: Reg) -> None:
        self.fn.do(f"store {value}, {self}, align {self._alignment(value.type)}{self.region}")

    def store_masked(self, vector: Reg, mask: Reg) -> None:
        with self.fn.when(mask.any()):
            self.fn.call(
                f"llvm.masked.store.{vector.type.mangled}.p0", VOID, vector, self, self.fn.constant(1, I32), mask
            )

    def prefetch(self, level: int = 1) -> None:
        """Starts to bring a line into that level of the cache. Any address will do, since this never faults."""
        self.fn.call("llvm.prefetch.p0", VOID, self, *(self.fn.constant(n, I32) for n in (0, 4 - level, 1)))

    def store_past_caches(self, value: Reg, alignment: int) -> None:
        """A non-temporal store. Other threads are sure to see it only after `Function.fence`."""
        self.fn.do(f"store {value}, {self}, align {alignment}, !nontemporal !{{i32 1}}")

    # On a word that threads share.

    def load_atomic(self) -> Reg:
        return self.fn.emit(I64, f"load atomic i64, {self} seq_cst, align 8")

    def store_atomic(self, value: Reg) -> None:
        self.fn.do(f"store atomic {value}, {self} release, align 8")

    def add_atomic(self, value: Reg) -> None:
        self.fn.emit(I64, f"atomicrmw add {self}, {value} seq_cst")

    def exchange_if(self, expected: Reg, value: Reg) -> Reg:
        """Stores `value` if the word is `expected`, and tells whether it was."""
        outcome = self.fn.emit(Type("{i64, i1}"), f"cmpxchg {self}, {expected}, {value} seq_cst seq_cst")
        return self.fn.emit(BOOL, f"extractvalue {outcome}, 1")


def transposed(square: Sequence[Reg]) -> list[Reg]:
    """Transposes a square: as many vectors as each has lanes."""
    side, lines = len(square), list(square)
    zips = [[n // 2 + half + n % 2 * side for n in range(side)] for half in (0, side // 2)]
    for _ in range(side.bit_length() - 1):
        lines = [a.shuffle(order, b) for a, b in zip(lines, lines[side // 2 :]) for order in zips]
    return lines


class Variable:
    """A mutable local, which LLVM turns back into registers."""

    def __init__(self, initial: Reg) -> None:
        self._type, self._slot = initial.type, initial.fn.stack(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        return self._slot.load(self._type)

    def set(self, value: Reg) -> None:
        self._slot.store(value)


def unless_rare(is_rare: Reg, ordinary: Reg, general: Callable[[], Reg]) -> Reg:
    """`ordinary`, unless any lane is rare. Only then is the general way computed."""
    result = Variable(ordinary)
    with ordinary.fn.when(is_rare.any(), rarely=True):
        result.set(general())
    return result.get()


class Function:
    def __init__(self, module: Module, name: str, result: Type, parameters: Sequence[Type], exported: bool) -> None:
        self.module, self.name, self.result, self.exported = module, name, result, exported
        self.args = [Reg(self, type, f"%a{position}") for position, type in enumerate(parameters)]
        self.attributes = "nounwind"
        # Whether it has loops of scalar code, which repay LLVM's whole pipeline.
        self.is_worth_optimizing = False
        # Whether a library is entered through it. On Windows, only such a function can be seen from outside.
        self.is_entry = False
        # Whether a GPU's threads start in it. No two of its pointers reach memory that either is used to write.
        self.is_kernel = False
        self.callees: list[Function] = []
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def __str__(self) -> str:
        linkage = "dllexport " if self.is_entry else "" if self.exported else "internal "
        parameters = ", ".join(map(str, self.args))
        if self.is_kernel:
            linkage, parameters = "ptx_kernel ", parameters.replace("ptr", "ptr noalias")
        head = f"define {linkage}{self.result} @{self.name}({parameters}) {self.attributes} {{"
        return "\n".join([head, self.body, "}"])

    @property
    def body(self) -> str:
        return "\n".join([*self._slots, *self._lines])

    @property
    def length(self) -> int:
        return len(self._lines)

    @property
    def address(self) -> Reg:
        return Reg(self, PTR, f"@{self.name}")

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: Type, instruction: str) -> Reg:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Reg(self, type, name)

    def constant(self, number: Operand, type: Type = I64) -> Reg:
        """A number as a register of `type`; a register as it is."""
        if isinstance(number, Reg):
            return number
        text = _literal(number, type)
        return Reg(self, type, text if type.lanes == 1 else f"splat ({type.scalar} {text})")

    def vector(self, numbers: Sequence[int | float], scalar: str) -> Reg:
        type = Type(scalar, len(numbers))
        if type.lanes == 1:
            return self.constant(numbers[0], type)
        return Reg(self, type, f"<{', '.join([f'{scalar} {_literal(number, type)}' for number in numbers])}>")

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Reg]:
        types = [operand.type for operand in operands if isinstance(operand, Reg)]
        lanes = max(lanes, *(type.lanes for type in types))
        return [self.constant(operand, types[0]).spread(lanes) for operand in operands]

    def binary(self, opcode: str, left: Operand, right: Operand) -> Reg:
        if isinstance(left, Reg) and (not isinstance(right, Reg) or left.type == right.type):
            a, b = left, self.constant(right, left.type)
        else:
            a, b = self.unify(left, right)
        return self.emit(a.type.of("i1") if "cmp" in opcode else a.type, f"{opcode} {a}, {b.text}")

    def call(self, callee: Function | Reg | str, result: Type, *args: Reg) -> Reg:
        """Calls a function of this module, a pointer, or by name an intrinsic or a function of the C library."""
        if isinstance(callee, str):
            self.module.declare(callee, result, [arg.type for arg in args])
            target = f"@{callee}"
        elif isinstance(callee, Function):
            self.callees.append(callee)
            target = f"@{callee.name}"
        else:
            target = callee.text
        instruction = f"call {result} {target}({', '.join(map(str, args))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.do(instruction)
        return Reg(self, VOID, "")

    def intrinsic(self, name: str, *operands: Operand) -> Reg:
        """An intrinsic whose operands and result have one type, such as `sqrt`, `fmuladd` or `smin`."""
        args = self.unify(*operands)
        return self.call(f"llvm.{name}.{args[0].type.mangled}", args[0].type, *args)

    def stack(self, type: Type, count: int = 1) -> Reg:
        slot = Reg(self, PTR, self._fresh("%s"))
        self._slots.append(f"{slot.text} = alloca {type}, i64 {count}" + (", align 64" if count > 8 else ""))
        return slot

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """Puts the enclosed code, which may not branch, at the start of the function."""
        later, self._lines = self._lines, self._slots
        yield
        self._lines = later

    def fence(self) -> None:
        self.do("fence seq_cst")

    def returns(self, value: Reg | None = None) -> None:
        self.do("ret void" if value is None else f"ret {value}")

    def new_label(self) -> str:
        return self._fresh("label")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    @contextmanager
    def aside(self, label: str) -> Iterator[None]:
        """Puts the enclosed code out of line. Only a jump to `label` reaches it, and it must end by returning."""
        self.jump(after := self._fresh("after"))
        self.do(f"{label}:")
        yield
        self.do(f"{after}:")

    @contextmanager
    def when(self, condition: Reg, rarely: bool = False) -> Iterator[None]:
        then, after = self._fresh("then"), self._fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
        self.do(f"br {condition}, label %{then}, label %{after}{weights}\n{then}:")
        yield
        if not self._lines[-1].startswith(("ret ", "br label")) or self._lines[-1].endswith(":"):
            self.do(f"br label %{after}")
        self.do(f"{after}:")

    @contextmanager
    def loop(self, start: Reg | int, stop: Reg | int, step: Reg | int = 1) -> Iterator[Reg]:
        counter = Variable(self.constant(start))
        body, after = self._fresh("loop"), self._fresh("after")
        self.do(f"br {self.constant(start) < stop}, label %{body}, label %{after}\n{body}:")
        position = counter.get()
        yield position
        following = self.binary("add nsw", position, step)
        counter.set(following)
        self.do(f"br {following < stop}, label %{body}, label %{after}\n{after}:")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Reg]) -> Iterator[None]:
        head, body, after = self._fresh("head"), self._fresh("loop"), self._fresh("after")
        self.do(f"br label %{head}\n{head}:")
        self.do(f"br {condition()}, label %{body}, label %{after}\n{body}:")
        yield
        self.do(f"br label %{head}\n{after}:")


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Function] = {}
        self._globals: dict[str, str] = {}
        self._regions: dict[Hashable, int] = {}
        self._count = 0

    def __str__(self) -> str:
        return "\n".join([*self._globals.values(), *map(str, self.functions.values())])

    def region(self, key: Hashable) -> str:
        """The metadata that puts a load or a store in an alias region. To LLVM, each region is a distinct type."""
        number = self._regions.setdefault(key, 2 * len(self._regions) + 1)
        self._globals["!0"] = '!0 = !{!"regions"}'
        self._globals[f"!{number}"] = (
            f'!{number} = !{{!"r{number}", !0, i64 0}}\n!{number + 1} = !{{!{number}, !{number}, i64 0}}'
        )
        return f", !tbaa !{number + 1}"

    def fresh_name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def define(self, name: str, result: Type, parameters: Sequence[Type], exported: bool = False) -> Function:
        function = self.functions[name] = Function(self, name, result, parameters, exported)
        return function

    def declare(self, name: str, result: Type, parameters: Sequence[Type]) -> None:
        declaration = f"declare {result} @{name}({', '.join(map(str, parameters))})"
        # LLVM would let a call differ from the declaration.
        earlier = self._globals.setdefault(name, declaration)
        assert earlier == declaration, f"{earlier} is called in another way"

    def table(self, fn: Function, name: str, scalar: str, numbers: Sequence[int | float | Function]) -> Reg:
        """A pointer to constant data, for use in `fn`. A function among the numbers stands for its address."""
        if name not in self._globals:
            type = Type(scalar)
            texts = (
                f"ptrtoint (ptr @{x.name} to i64)" if isinstance(x, Function) else _literal(x, type) for x in numbers
            )
            items = ", ".join(f"{scalar} {text}" for text in texts)
            self._globals[name] = f"@{name} = private constant [{len(numbers)} x {scalar}] [{items}]"
        return Reg(fn, PTR, f"@{name}")

    def shared(self, fn: Function, name: str, words: int) -> Reg:
        """Memory that the threads of one block of a GPU share."""
        self._globals[name] = f"@{name} = internal addrspace(3) global [{words} x i64] undef, align 8"
        return fn.emit(PTR, f"addrspacecast ptr addrspace(3) @{name} to ptr")

    def variable(self, fn: Function, name: str, words: int) -> Reg:
        self._globals[name] = f"@{name} = internal global [{words} x i64] zeroinitializer"
        return Reg(fn, PTR, f"@{name}")

    def external(self, fn: Function, name: str) -> Reg:
        """The address of a variable of the process."""
        self._globals[name] = f"@{name} = external global i8"
        return Reg(fn, PTR, f"@{name}")
