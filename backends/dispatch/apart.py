"""A native first look at whether arrays share memory, which settles nearly every call."""

from __future__ import annotations

from tracer.backends.dispatch import cpython
from tracer.backends.dispatch.cpython import ArrayField, field, item_of, length
from tracer.backends.kernels.llvm.builder import I64, PTR, Module, Reg, Variable

# Each pair is compared, and the bounds lie on the stack.
_MOST_ARRAYS = 256
# `NPY_ARRAY_OWNDATA`, and where a dtype has its size: after its type, eight bytes of kinds, and its flags.
_OWNS_DATA, _ITEM_SIZE = 0x4, cpython.HEADER + 24


def _bounds(array: Reg) -> tuple[Reg, Reg]:
    """Addresses between which all its elements lie."""
    fn, data = array.fn, field(array, ArrayField.DATA).convert("ptrtoint", "i64")
    low, high = Variable(data), Variable(data + field(array, ArrayField.DTYPE).at(_ITEM_SIZE).load(I64))
    with fn.loop(0, field(array, ArrayField.RANK)) as axis:
        size, stride = (field(array, x).at(axis, "i64").load(I64) for x in (ArrayField.SHAPE, ArrayField.STRIDES))
        low.set(low.get() + fn.intrinsic("smin", (size - 1) * stride, 0))
        high.set(high.get() + fn.intrinsic("smax", (size - 1) * stride, 0))
    return low.get(), high.get()


def define_apart(module: Module) -> None:
    """`apart(written, others)` is True if the memory is NumPy's own, and no written array's bounds meet another's.

    Otherwise it asks a function that looks closer. The state has that function, `np.ndarray` and True.
    """
    fn = module.define("apart", PTR, [PTR, PTR, I64], exported=True)
    state, arguments, count = fn.args
    written, others = (arguments.at(n, "ptr").load(PTR) for n in range(2))
    total, lows, highs = length(written) + length(others), fn.stack(I64, _MOST_ARRAYS), fn.stack(I64, _MOST_ARRAYS)

    def look_closer_if(condition: Reg) -> None:
        with fn.when(condition, rarely=True):
            fn.returns(cpython.call_with(item_of(state, 0), arguments, count))

    look_closer_if(total > _MOST_ARRAYS)
    with fn.loop(0, total) as n:
        is_written = n < length(written)
        array = item_of(is_written.select(written, others), is_written.select(n, n - length(written)))
        look_closer_if(cpython.type_of(array).ne(item_of(state, 1)))
        owner = (base := field(array, ArrayField.BASE)).eq(0).select(array, base)
        look_closer_if(cpython.type_of(owner).ne(item_of(state, 1)))
        look_closer_if((field(owner, ArrayField.FLAGS) & _OWNS_DATA).eq(0))
        low, high = _bounds(array)
        with fn.loop(0, fn.intrinsic("smin", n, length(written))) as m:
            look_closer_if((low < highs.at(m, "i64").load(I64)) & (lows.at(m, "i64").load(I64) < high))
        lows.at(n, "i64").store(low)
        highs.at(n, "i64").store(high)
    fn.returns(cpython.kept(item_of(state, 2)))
