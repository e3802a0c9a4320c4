"""Matrix products as generated code.

Operands are read where they lie. A tile of the result stays in registers while a run of the inner axis goes by.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import Services, word
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.tasks import Closure, Tasks
from tracer.backends.kernels.llvm.builder import I64, PTR, Function, Reg, Type, Variable, transposed
from tracer.backends.kernels.llvm.conversions import register_type
from tracer.backends.kernels.llvm.memory import integer
from tracer.backends.kernels.schedule.program import Matrices, Product, buffers_of, symbols_of
from tracer.backends.kernels.schedule.terms import Buffer
from tracer.backends.kernels.target import Multiplier
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol

# Up to this many rows, an element of the right operand is used too seldom to be worth copying.
_MOST_UNPACKED_ROWS = 24
# The right operand goes by in blocks: shallow and wide as it streams from memory, or copied to fit the cache.
_STREAMED_DEPTH, _STREAMED_BYTES = 16, 4096
_PACKED_DEPTH, _PACKED_BYTES, _PACKED_ROWS = 512, 512, 8
_TRANSPOSED_SIDE = 4
# A transposed left operand whose columns are this many bytes apart is copied, if this many panels share the copy.
_FAR_APART, _FEWEST_SHARING = 512, 4
_FEWEST_MIRRORED, _MIRRORED_BAND = 100, 8
_UNROLLED = 4
_FEWEST_PANELS, _FEWEST_TILES = 4, 32


class _Tiling(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    is_packed: bool
    packs_left: bool

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def _transposed(x: Matrices) -> Matrices:
    return x._replace(strides=(*x.strides[:-2], x.strides[-1], x.strides[-2]))


def _is_symmetric(product: Product) -> bool:
    """Whether the product is a large `x @ x.T`, of which only the upper triangle is computed."""
    *batch, rows, _, columns = product.shape
    is_large = rows == columns and not dims.proves(_FEWEST_MIRRORED, rows)
    return is_large and not batch and product.left == _transposed(product.right)


def _oriented(product: Product, sizes: Sizes, lanes: int) -> Product:
    """The product or its transpose, whichever is cheaper.

    The lanes run along the columns, and a right operand whose rows are not contiguous has to be copied.
    """
    *batch, rows, inner, columns = product.shape
    is_thin_and_strided = sizes(rows) <= _MOST_UNPACKED_ROWS and product.right.strides[-1] != 1
    is_narrow = sizes(columns) <= lanes // 2 and product.left.strides[-2] == 1
    if not ((is_thin_and_strided and sizes(columns) > sizes(rows)) or (is_narrow and sizes(rows) > sizes(columns))):
        return product
    left, right, result = map(_transposed, (product.right, product.left, product.result))
    return Product(product.node, left, right, result, (*batch, columns, inner, rows))


def _tiling(product: Product, sizes: Sizes, multiplier: Multiplier) -> _Tiling:
    rows, _, columns = map(sizes, product.shape[-3:])

    def cycles(tile: tuple[int, int, int]) -> float:
        """Estimates a tile shape's time, which the multiplications, the loads or the wait for a sum may decide."""
        height, vectors, lanes = tile
        step = max(height * vectors, height + vectors + 1, multiplier.sums + 0.5)
        return -(-rows // height) * -(-columns // (vectors * lanes)) * step

    # A tile takes a register for each of its sums and each vector of the right operand, and one for the left.
    shapes = [
        (height, n) for n in (2, 3, 4, 1) for height in range(8, 0, -1) if (height + 1) * n < multiplier.registers
    ]
    tiles = [(*shape, width // product.result.buffer.dtype.itemsize) for width in multiplier.widths for shape in shapes]
    is_packed = rows > _MOST_UNPACKED_ROWS or product.right.strides[-1] != 1
    height, vectors, lanes = min(tiles, key=cycles)
    *_, down, across = product.left.strides
    is_far_apart = down == 1 and sizes(across) * product.left.buffer.dtype.itemsize >= _FAR_APART
    packs_left = is_packed and is_far_apart and columns >= _FEWEST_SHARING * vectors * lanes
    return _Tiling(height, vectors, lanes, is_packed, packs_left)


def work(product: Product, sizes: Sizes) -> float:
    *batch, rows, inner, columns = map(sizes, product.shape)
    return sizes(dims.product(batch)) * inner * columns * (rows + 16) * product.result.buffer.dtype.itemsize / 16


class _Emitter:
    """The code of a task, which computes some of the pieces that the result is cut into."""

    def __init__(
        self,
        fn: Function,
        product: Product,
        tiling: _Tiling,
        pointers: Mapping[Buffer, Reg],
        sizes: dict[Symbol, Reg],
        scratch: Reg,
    ) -> None:
        self._fn, self._product, self._tiling, self._pointers, self._sizes = fn, product, tiling, pointers, sizes
        dtype = product.result.buffer.dtype
        self._scalar, self._vector = register_type(dtype), Type(register_type(dtype), tiling.lanes)
        competes = product.right.strides[-2] * dtype.itemsize % fn.module.target.cache_way_bytes == 0
        self._depth = _PACKED_DEPTH if tiling.is_packed else _STREAMED_DEPTH // (1 + competes)
        self._line = fn.module.target.cache_line_bytes // dtype.itemsize
        self._is_symmetric = _is_symmetric(product)
        self._most_panels = (_PACKED_BYTES if tiling.is_packed else _STREAMED_BYTES) // dtype.itemsize // tiling.columns
        self._rows, self._inner, self._columns = map(self._integer, product.shape[-3:])
        self._packed = scratch if tiling.is_packed else fn.stack(Type(self._scalar), self._depth * tiling.columns)
        self._packed_left = scratch.at(_PACKED_DEPTH * _PACKED_BYTES)
        self._spare_tile = fn.stack(Type(self._scalar), tiling.rows * tiling.columns)

    def _integer(self, dim: Dim) -> Reg:
        return integer(self._fn, dim, self._sizes)

    def _at(self, origin: Reg, x: Matrices, row: Reg | int, column: Reg | int) -> Reg:
        return origin.at(self._integer(x.strides[-2]) * row + self._integer(x.strides[-1]) * column, self._scalar)

    def emit(self, task: Reg, tasks: Reg, threads: Reg) -> None:
        fn, product, tiling = self._fn, self._product, self._tiling
        batch = product.shape[:-3]
        matrices = self._integer(dims.product(batch))
        panels, tiles = _ceiling(self._columns, tiling.columns), _ceiling(self._rows, tiling.rows)
        # Cut across the columns as the cache needs, and then as the tasks do. A band of rows repeats the packing, and
        # a block of columns reads the left operand again, so only to occupy every thread may either be small.
        wanted, least = _ceiling(tasks, matrices), _ceiling(fn.intrinsic("smin", threads, tasks), matrices)
        blocks, bands = _ceiling(panels, self._most_panels), fn.constant(1)
        if tiling.is_packed:
            blocks = fn.intrinsic("smax", blocks, fn.intrinsic("smin", wanted, panels / _FEWEST_PANELS))
            tall = fn.intrinsic("smin", _ceiling(wanted, blocks), tiles / _FEWEST_TILES)
            bands = fn.intrinsic("smin", _ceiling(fn.intrinsic("smax", tall, 1), least) * least, tiles)
            bands = ((blocks >= least) & (tall < 2)).select(1, bands)
        else:
            least = wanted
        blocks = fn.intrinsic("smin", bands.eq(1).select(_ceiling(blocks, least) * least, blocks), panels)
        pieces = matrices * bands * blocks
        with fn.loop(pieces * task / tasks, pieces * (task + 1) / tasks) as piece:
            rest, block = piece / blocks, fn.binary("urem", piece, blocks)
            number, band = indexing.computed_position("matrix", dims.product(batch)), fn.binary("urem", rest, bands)
            self._sizes[number], index = rest / bands, indexing.unravel(number.dim, batch)
            self._left, self._right, self._result = (
                self._pointers[x.buffer].at(self._integer(x.offset + dims.dot(index, x.strides)), self._scalar)
                for x in (product.left, product.right, product.result)
            )
            self._piece(
                (tiles * band / bands, tiles * (band + 1) / bands),
                (panels * block / blocks, panels * (block + 1) / blocks),
            )

    def _piece(self, tiles: tuple[Reg, Reg], panels: tuple[Reg, Reg]) -> None:
        fn, tiling = self._fn, self._tiling
        width = fn.constant(tiling.columns)

        def packed(panel: Reg) -> Reg:
            return self._packed.at((panel - panels[0]) * (self._depth * tiling.columns), self._scalar)

        # An empty inner axis takes one step, which stores zeros.
        with fn.loop(0, fn.intrinsic("smax", self._inner, 1), self._depth) as start:
            depth = fn.intrinsic("smin", self._inner - start, self._depth)
            if tiling.is_packed:
                # A few rows at a time across all panels, since memory is slow to follow a column.
                height = _PACKED_ROWS if self._product.right.strides[-1] == 1 else self._depth
                with fn.loop(0, depth, height) as row, fn.loop(*panels) as panel:
                    target = packed(panel).at(row * width, self._scalar)
                    self._pack(target, start + row, fn.intrinsic("smin", depth - row, height), panel * width)
                with fn.loop(*tiles) as tile:
                    top = tile * tiling.rows
                    if tiling.packs_left:
                        self._pack_left(top, start, depth)
                    with fn.loop(*panels) as panel, fn.when((top < (panel + 1) * width) | (not self._is_symmetric)):
                        self._tile(top, panel * width, start, depth, packed(panel), width, panel - panels[0])
            else:
                with fn.loop(*panels) as panel:
                    source, stride = self._in_place(start, depth, panel * width)
                    with fn.loop(*tiles) as tile:
                        self._tile(tile * tiling.rows, panel * width, start, depth, source, stride)

    def _in_place(self, start: Reg, depth: Reg, column: Reg) -> tuple[Reg, Reg]:
        """The address and row stride of a panel of the right operand.

        A panel that ends past the last column is copied.
        """
        right, is_whole = self._product.right, self._is_whole(column)
        with self._fn.when(~is_whole):
            self._pack(self._packed, start, depth, column)
        source = is_whole.select(self._at(self._right, right, start, column), self._packed)
        return source, is_whole.select(self._integer(right.strides[-2]), self._tiling.columns)

    def _is_whole(self, column: Reg) -> Reg:
        is_certain = self._product.shape[-1] % self._tiling.columns == 0
        return column.eq(column) if is_certain else column + self._tiling.columns <= self._columns

    def _pack(self, target: Reg, start: Reg, depth: Reg, column: Reg) -> None:
        """Copies a panel into rows that follow one another, with zeros past the last column."""
        fn, right, width = self._fn, self._product.right, self._tiling.columns
        row, is_adjacent = Type(self._scalar, width), self._is_whole(column) & (right.strides[-1] == 1)
        with fn.when(is_adjacent), fn.loop(0, depth) as k:
            target.at(k * width, self._scalar).store(self._at(self._right, right, start + k, column).load(row))
        turned = self._pack_transposed(target, start, depth, column) if right.strides[-2] == 1 else 0
        with fn.when(~is_adjacent), fn.loop(0, width) as j:
            with fn.when(column + j < self._columns), fn.loop(turned, depth) as k:
                element = self._at(self._right, right, start + k, column + j).load(Type(self._scalar))
                target.at(k * width + j, self._scalar).store(element)
            with fn.when(column + j >= self._columns), fn.loop(0, depth) as k:
                target.at(k * width + j, self._scalar).store(fn.constant(0, Type(self._scalar)))

    def _pack_left(self, top: Reg, start: Reg, depth: Reg) -> None:
        """Copies a tile's rows of a transposed operand, column after column. Rows past the end repeat the last one."""
        fn, left, height = self._fn, self._product.left, self._tiling.rows
        is_whole = top + height <= self._rows
        with fn.when(is_whole), fn.loop(0, depth) as k:
            source = self._at(self._left, left, top, start + k)
            self._packed_left.at(k * height, self._scalar).store(source.load(Type(self._scalar, height)))
        with fn.when(~is_whole), fn.loop(0, depth) as k, fn.loop(0, height) as n:
            source = self._at(self._left, left, fn.intrinsic("smin", top + n, self._rows - 1), start + k)
            self._packed_left.at(k * height + n, self._scalar).store(source.load(Type(self._scalar)))

    def _pack_transposed(self, target: Reg, start: Reg, depth: Reg, column: Reg) -> Reg:
        """Packs a panel whose columns are contiguous, by transposing squares. Returns how many rows it has done."""
        fn, right, width = self._fn, self._product.right, self._tiling.columns
        side = min(_TRANSPOSED_SIDE, self._tiling.lanes)
        done = self._is_whole(column).select(depth & -side, 0)
        with fn.loop(0, width, side) as j, fn.loop(0, done, side) as k:
            lines = [self._at(self._right, right, start + k, column + j + n) for n in range(side)]
            for n, line in enumerate(transposed([line.load(Type(self._scalar, side)) for line in lines])):
                target.at((k + n) * width + j, self._scalar).store(line)
        return done

    def _tile(
        self, top: Reg, column: Reg, start: Reg, depth: Reg, panel: Reg, stride: Reg, turn: Reg | None = None
    ) -> None:
        """Emits one tile of the result.

        It also prefetches a part of the left operand for the tile below. `turn`, its number among the block's panels,
        says which part.
        """
        fn, tiling, product = self._fn, self._tiling, self._product
        rows = [top + n for n in range(tiling.rows)]
        if product.shape[-3] % tiling.rows != 0:
            # Rows past the end repeat the last one, and store the same values again.
            rows = [fn.intrinsic("smin", row, self._rows - 1) for row in rows]
        offsets = range(0, tiling.columns, tiling.lanes)
        sums = {(n, j): Variable(fn.constant(0, self._vector)) for n in range(tiling.rows) for j in offsets}
        lefts, step = [self._at(self._left, product.left, row, start) for row in rows], product.left.strides[-1]
        if tiling.packs_left:
            lefts, step = [self._packed_left.at(n, self._scalar) for n in range(tiling.rows)], tiling.rows

        def advance(k: Reg) -> None:
            source = panel.at(k * stride, self._scalar)
            vectors = {j: source.at(j, self._scalar).load(self._vector) for j in offsets}
            if not tiling.is_packed:
                for j in range(0, tiling.columns, self._line):
                    source.at(stride * self._depth + j, self._scalar).prefetch(level=2)
            for n, left in enumerate(lefts):
                element = left.at(k * self._integer(step), self._scalar).load(Type(self._scalar)).spread(tiling.lanes)
                for j, vector in vectors.items():
                    sums[n, j].set(fn.intrinsic("fmuladd", element, vector, sums[n, j].get()))

        coming = []
        if turn is not None and tiling.packs_left:
            coming = [self._at(self._left, product.left, top + 2 * tiling.rows - 1, start + (turn & _UNROLLED - 1))]
        elif turn is not None and step == 1:
            below = (top + tiling.rows + fn.intrinsic("smin", turn * 2 + n, tiling.rows - 1) for n in range(2))
            coming = [self._at(self._left, product.left, row, start) for row in below]
        for row in rows if coming else ():
            self._at(self._result, product.result, row, column).prefetch(level=2)
        whole = depth & -_UNROLLED
        with fn.loop(0, whole, _UNROLLED) as k:
            for n in range(_UNROLLED):
                advance(k + n)
            for row in coming:
                row.at(k * self._integer(product.left.strides[-1]), self._scalar).prefetch(level=2)
        with fn.loop(whole, depth) as k:
            advance(k)
        self._store({place: total.get() for place, total in sums.items()}, rows, column, start.eq(0))

    def _store(self, sums: dict[tuple[int, int], Reg], rows: list[Reg], column: Reg, is_first: Reg) -> None:
        fn, result, width = self._fn, self._product.result, self._tiling.columns
        is_direct = self._is_whole(column) & (result.strides[-1] == 1)
        with fn.when(is_direct):
            places = {(n, j): self._at(self._result, result, rows[n], column + j) for n, j in sums}
            totals = {place: Variable(total) for place, total in sums.items()}
            with fn.when(~is_first):
                for place, total in totals.items():
                    total.set(total.get() + places[place].load(self._vector))
            for place, total in totals.items():
                places[place].store(total.get())
        with fn.when(~is_direct):
            for (n, j), vector in sums.items():
                self._spare_tile.at(n * width + j, self._scalar).store(vector)
            height = fn.intrinsic("smin", self._rows - rows[0], len(rows))
            with fn.loop(0, height) as i, fn.loop(0, fn.intrinsic("smin", self._columns - column, width)) as k:
                target, scalar = self._at(self._result, result, rows[0] + i, column + k), Type(self._scalar)
                part = self._spare_tile.at(i * width + k, self._scalar).load(scalar)
                target.store(is_first.select(part, part + target.load(scalar)))


def _ceiling(dividend: Reg, divisor: Reg | int) -> Reg:
    return dividend.fn.binary("udiv", dividend + divisor - 1, divisor)


def multiply(product: Product, frame: Frame, tasks: Tasks, sizes: Sizes) -> None:
    multiplier = frame.fn.module.target.multiplier
    product = _oriented(product, sizes, multiplier.widths[0] // product.result.buffer.dtype.itemsize)
    closure, places = Closure(buffers_of(product), sorted(symbols_of(product), key=str), 3), product.operands
    tiling = _tiling(product, sizes, multiplier)
    # Packed copies are too large for the stack of a caller's thread.
    left_bytes = tiling.rows * product.result.buffer.dtype.itemsize * tiling.packs_left
    scratch_bytes = _PACKED_DEPTH * (_PACKED_BYTES + left_bytes) * tiling.is_packed

    def define() -> Function:
        table, number = (task := tasks.define()).args
        scratch = word(table, 2).at(number * scratch_bytes)
        emitter = _Emitter(task, product, tiling, closure.pointers(table), closure.sizes(table), scratch)
        emitter.emit(number, word(table, 0, I64), word(table, 1, I64))
        return tasks.finished(task)

    layouts = ((places.index(x.buffer), x.offset, x.strides) for x in (product.left, product.right, product.result))
    task = tasks.once((product.result.buffer.dtype, product.shape, tiling, *layouts), define)
    elements = frame.integer(product.result.buffer.size)
    with frame.fn.when(elements > 0):
        count = tasks.count(work(product, sizes), product.shape, elements, per_thread=4)
        memory = frame.scratch(count * scratch_bytes) if scratch_bytes else frame.fn.constant(0, PTR)
        tasks.run(task, closure.table(frame, count, word(frame.services, Services.THREADS, I64), memory), count)
    if _is_symmetric(product):
        _mirror(frame, product.result, frame.integer(product.shape[-1]))


def _mirror(frame: Frame, x: Matrices, size: Reg) -> None:
    """Copies the upper triangle to the lower one, in bands, so that each line of the cache is read once."""
    fn, scalar, origin = frame.fn, register_type(x.buffer.dtype), frame.pointer(x.buffer)
    with fn.loop(0, size, _MIRRORED_BAND) as top:
        bottom = fn.intrinsic("smin", top + _MIRRORED_BAND, size)
        with fn.loop(0, bottom) as j, fn.loop(fn.intrinsic("smax", top, j + 1), bottom) as i:
            origin.at(i * size + j, scalar).store(origin.at(j * size + i, scalar).load(Type(scalar)))
