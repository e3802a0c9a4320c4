"""Lists of arrays that differ in length: what `np.split` gives at computed places, and what loops make of that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tracer.frontend.control.schemas import COUNT, ArraySchema, Passage, Schema
from tracer.frontend.control.segments import OneSegment, StackedSegment, Tail, segment_of
from tracer.frontend.control.windows import Piece, Window
from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current, emit
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.creation import positions
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import INT64, TensorType, Value


def allow_ragged_lists() -> None:
    """Called when a trace meets a run-time number of arrays that differ in length."""
    current().regions[0].memo[Window] = True


def parts_of(x: TracedArray, axis: int, starts: Tensor, counts: Tensor) -> StackedSegment:
    """The views of `x` that have these starts and lengths along `axis`."""
    allow_ragged_lists()
    return segment_of(Window(x[...], axis), starts.value, sizes.conform(counts.value, starts.dims))


def may_be_ragged(item: Schema) -> bool:
    """Whether to keep arrays of this schema in a `RaggedTail`.

    Only a trace that has met such a list does. In others the loop is unrolled, which keeps views and gradients.
    """
    is_ragged = isinstance(item, ArraySchema) and item.shape[0] is None and None not in item.shape[1:]
    return is_ragged and Window in current().regions[0].memo


@dataclass(eq=False)
class RaggedTail(Tail):
    """The end of a list of arrays whose first axis varies.

    It crosses as the counts of its items and of all their rows, a stack of those rows, and the columns of a `Piece`.
    """

    item: ArraySchema

    def _row_shape(self) -> dims.Shape:
        return tuple(size for size in self.item.shape if size is not None)

    def types(self) -> list[TensorType]:
        columns = [TensorType(INT64, is_stack=True)] * (2 + self.item.has_identity)
        return [COUNT, COUNT, TensorType(self.item.dtype, is_stack=True), *columns]

    def _lower(self, items: list[Any], passage: Passage) -> None:
        b = current()
        count: Dim = 0
        total: Dim = 0
        stacks = [b.emit("new_stack", dtype=type.dtype) for type in self.types()[2:]]
        for item in items:
            rows, columns = self._contents(item, total, passage)
            starts = [total * dims.product(self._row_shape()), *[count] * len(columns)]
            for position, (value, start) in enumerate(zip([rows, *columns], starts)):
                # Outside regions, a stack does not outlive the kernel that made it.
                if count == 0 and b.in_region and (read := value.made_by("read_stack")):
                    stacks[position] = read.inputs[0]
                else:
                    stacks[position] = emit("push", stacks[position], value, start=start)
            count += item.count if isinstance(item, StackedSegment) else 1
            total += rows.shape[0]
        passage.values += [b.size(count), b.size(total), *stacks]

    def _contents(self, item: Any, total: Dim, passage: Passage) -> tuple[Value, list[Value]]:
        """The rows of an array or a segment, and its columns once `total` rows lie before them."""
        b = current()
        if not isinstance(item, StackedSegment):
            passage.arrays.append((self, item))
            identity = [b.identities.of(item.view_of)] if b.identities else []
            return item.value, [b.size(total), b.size(item.dims[0]), *identity]
        item.witness.storage.read()
        passage.arrays.append((self, TracedArray(item.witness, ())))
        if isinstance(item.item, Piece):
            rows, (starts, *others) = item.item.whole.value, item.columns
        elif isinstance(item.item, ArraySchema):
            arrays, *identities = item.columns
            count, length, *row = arrays.shape
            rows, starts = b.reshape(arrays, (count * length, *row)), (positions(count) * from_dim(length)).value
            others = [b.broadcast_to(b.size(length), (count,)), *identities]
        else:
            refuse("a list mixes the parts of a split with other arrays, in a run-time loop or branch")
        return rows, [starts if total == 0 else (new_array(starts) + from_dim(total)).value, *others]

    def lift(self, values: Iterator[Value], passage: Passage) -> list[Any]:
        count, total = (sizes.bind(next(values), 0, None) for _ in range(2))
        rows = emit("read_stack", next(values), shape=(total, *self._row_shape()))
        piece = Piece(new_array(rows, () if self.item.is_c_ordered else None), 0, self.item.has_identity)
        segment = segment_of(piece, *(emit("read_stack", next(values), shape=(count,)) for _ in piece.types()))
        return self._witnessed(segment, passage)


class OneRaggedSegment(OneSegment, RaggedTail):
    """A `OneSegment` of arrays whose first axis varies."""
