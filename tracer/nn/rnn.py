"""Recurrent layers and their cells, with Gluon's arguments and names of parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.autograd.arrays import as_one
from tracer.nn import operators as F
from tracer.nn import recurrences
from tracer.nn.block import HybridBlock, Naming
from tracer.nn.devices import DeviceLike
from tracer.nn.init import InitializerLike
from tracer.nn.layers.basic import require_count

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell"]


def __dir__() -> list[str]:
    return __all__


_PARAMETERS = "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"


class _Initializers(Naming, total=False):
    i2h_weight_initializer: InitializerLike
    h2h_weight_initializer: InitializerLike
    i2h_bias_initializer: InitializerLike
    h2h_bias_initializer: InitializerLike


def _time_axis(layout: str) -> int:
    if layout not in ("TNC", "NTC"):
        raise ValueError(f"the layout is 'TNC' or 'NTC', not {layout!r}")
    return layout.index("T")


class _Recurrent(HybridBlock):
    """`input_sizes` has an item for each set of parameters, by the start of their names."""

    _kind: str

    def __init__(self, hidden_size: int, input_sizes: dict[str, int], dtype: DTypeLike, options: Any) -> None:
        initializers = [options.pop(f"{name}_initializer", "zeros" if "bias" in name else None) for name in _PARAMETERS]
        super().__init__(**options)
        self._size, self._starts = require_count(hidden_size, "hidden_size"), tuple(input_sizes)
        rows = recurrences.GATES[self._kind] * self._size
        for start, inputs in input_sizes.items():
            for name, shape, init in zip(_PARAMETERS, [(rows, inputs), (rows, self._size), rows, rows], initializers):
                setattr(self, start + name, self.params.get(start + name, shape=shape, dtype=dtype, init=init))

    def _alias(self) -> str:
        return self._kind

    @property
    def _dtype(self) -> Any:
        return getattr(self, self._starts[0] + "h2h_weight").dtype

    def _arrays(self, start: str, x: F.AnyArray) -> list[Any]:
        first, *others = [getattr(self, start + name) for name in _PARAMETERS]
        return [first._data_for((recurrences.GATES[self._kind] * self._size, x.shape[-1]))] + [p.data() for p in others]

    def _state_shape(self, batch_size: int) -> tuple[int, ...]:
        return batch_size, self._size

    def begin_state(self, batch_size: int, ctx: DeviceLike = None) -> list[Any]:
        """Makes states of zeros to start from.

        Args:
            batch_size: The number of sequences.
            ctx: Ignored. It is accepted for the sake of code written for Gluon.

        Returns:
            A list of the hidden state, and for an LSTM the cell's state too.
        """
        return [np.zeros(self._state_shape(batch_size), self._dtype) for _ in range(1 + (self._kind == "lstm"))]

    def _checked(self, states: Any, batch_size: int) -> list[Any]:
        wanted = self.begin_state(batch_size)
        if states is None:
            return wanted
        given = [F.as_input(x, self._dtype) for x in (states if isinstance(states, (tuple, list)) else [states])]
        if len(given) != len(wanted) or any([x.shape != wanted[0].shape for x in given]):
            shapes = [x.shape for x in given]
            raise ValueError(f"the states are {len(wanted)} of the shape {wanted[0].shape}, not {shapes}")
        return given

    def _describe(self) -> str:
        return f"{getattr(self, self._starts[0] + 'i2h_weight').shape[1] or None} -> {self._size}"


class _Cell(_Recurrent):
    def __init__(
        self, hidden_size: int, *, input_size: int = 0, dtype: DTypeLike = "float32", **options: Unpack[_Initializers]
    ) -> None:
        super().__init__(hidden_size, {"": input_size}, dtype, options)

    def forward(self, x: ArrayLike, states: Any = None) -> Any:
        x = F.as_input(x, self._dtype)
        if x.ndim != 2:
            raise ValueError(f"a cell takes one step, of the shape (batch, features), not {x.shape}")
        input_weight, weight, input_bias, bias = self._arrays("", x)
        given = self._checked(states, x.shape[0])
        following = recurrences.step(self._kind, x @ input_weight.T + input_bias, weight, bias, given)
        return following[0].copy(), list(following)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Any:
        """Calls the cell for each step of a sequence.

        Args:
            length: The number of steps.
            inputs: One array, or a list with an array for each step.
            begin_state: The first states, which are zeros by default.
            layout: "NTC" if the batch comes before time in an array, or else "TNC".
            merge_outputs: Whether the outputs are one array or a list. By default they are as the inputs are.

        Returns:
            The outputs, and the list of the last states.

        Raises:
            ValueError: The inputs have another number of steps.
        """
        axis, is_listed = _time_axis(layout), isinstance(inputs, (tuple, list))
        steps = inputs if is_listed else np.swapaxes(inputs, 0, axis)
        if len(steps) != length:
            raise ValueError(f"the length is {length}, but the inputs have {len(steps)} steps")
        output, states = self(steps[0], begin_state)
        outputs = [output]
        for t in range(1, len(steps)):
            output, states = self(steps[t], states)
            outputs.append(output)
        merges = not is_listed if merge_outputs is None else merge_outputs
        return np.stack(outputs, axis) if merges else outputs, states


class _Layer(_Recurrent):
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0.0,
        bidirectional: bool = False,
        input_size: int = 0,
        *,
        dtype: DTypeLike = "float32",
        **options: Unpack[_Initializers],
    ) -> None:
        if not 0 <= dropout < 1:
            raise ValueError(f"the rate of dropout is at least 0 and less than 1, not {dropout!r}")
        ways, layers = "lr" if bidirectional else "l", range(require_count(num_layers, "num_layers"))
        inputs = {f"{way}{n}_": hidden_size * len(ways) if n else input_size for n in layers for way in ways}
        super().__init__(hidden_size, inputs, dtype, options)
        self._layout, self._time, self._dropout, self._ways = layout, _time_axis(layout), float(dropout), len(ways)

    def _state_shape(self, batch_size: int) -> tuple[int, ...]:
        return len(self._starts), batch_size, self._size

    def forward(self, x: ArrayLike, states: Any = None) -> Any:
        x = F.as_input(x, self._dtype)
        if x.ndim != 3:
            raise ValueError(f"a recurrent layer takes the three axes {self._layout!r}, not the shape {x.shape}")
        y = np.swapaxes(x, 0, self._time)
        first, last, outputs = self._checked(states, y.shape[1]), [], []
        for n, start in enumerate(self._starts):
            arrays = self._arrays(start, y) + [state[n] for state in first]
            output, *own = as_one(recurrences.run, self._kind, start[0] == "r", y, *arrays)
            last.append(own)
            outputs.append(output)
            if len(outputs) == self._ways:
                y, outputs = np.concatenate(outputs, -1) if self._ways == 2 else output, []
                y = F.Dropout(y, self._dropout) if n + 1 < len(self._starts) else y
        y = np.swapaxes(y, 0, self._time)
        return y if states is None else (y, [np.stack(each) for each in zip(*last)])

    def _describe(self) -> str:
        layers = len(self._starts) // self._ways
        return f"{super()._describe()}, {self._layout}, num_layers={layers}" + ", bidirectional" * (self._ways == 2)


class LSTMCell(_Cell):
    """One step of an `LSTM`, called as `output, [h, c] = cell(x, [h, c])`.

    `x` has the shape (batch, features), and each state (batch, hidden_size). Without states it starts from zeros.

    Args:
        hidden_size: The number of features in a state, and so in an output.
        input_size: The number of input features. 0 infers it at the first call.
        dtype: The dtype of the parameters.
        **options: `prefix` and `params` as for `Block`, and `i2h_weight_initializer`, `h2h_weight_initializer`,
            `i2h_bias_initializer` and `h2h_bias_initializer`, where "i2h" acts on the input and "h2h" on the state.

    Example:
        >>> cell = nn.LSTMCell(8)
        >>> cell.initialize()
        >>> output, states = cell(np.ones((2, 3)), cell.begin_state(2))
        >>> output.shape, len(states)
        ((2, 8), 2)
    """

    _kind = "lstm"


class GRUCell(_Cell):
    """One step of a `GRU`, called as `output, [h] = cell(x, [h])`.

    `x` has the shape (batch, features), and the state (batch, hidden_size). Without a state it starts from zeros.

    Args:
        hidden_size: The number of features in a state, and so in an output.
        input_size: The number of input features. 0 infers it at the first call.
        dtype: The dtype of the parameters.
        **options: `prefix` and `params` as for `Block`, and `i2h_weight_initializer`, `h2h_weight_initializer`,
            `i2h_bias_initializer` and `h2h_bias_initializer`, where "i2h" acts on the input and "h2h" on the state.

    Example:
        >>> cell = nn.GRUCell(8)
        >>> cell.initialize()
        >>> outputs, states = cell.unroll(5, np.ones((2, 5, 3)))
        >>> outputs.shape
        (2, 5, 8)
    """

    _kind = "gru"


class LSTM(_Layer):
    """A long short-term memory, which runs over whole sequences.

    `layer(x)` starts from zeros and gives the outputs of all steps. `layer(x, [h, c])` gives those and the last states.
    In either layout, a state has the shape (layers * directions, batch, hidden_size). The gates are in the order of
    Gluon and PyTorch, which is input, forget, cell and output.

    In float32 it exports as ONNX's `LSTM`. `export` frees the first axis, which in the layout "TNC" is time, so pass
    `dynamic={"x": {0: "time", 1: "batch"}}` to free both.

    Args:
        hidden_size: The number of features in a state, and so in an output.
        num_layers: How many layers are stacked.
        layout: "TNC" for inputs of the shape (time, batch, features), or "NTC" for (batch, time, features).
        dropout: The share of the values between layers to zero in training mode.
        bidirectional: Whether each layer also runs backwards, which doubles the features of the output.
        input_size: The number of input features. 0 infers it at the first call.
        dtype: The dtype of the parameters.
        **options: `prefix` and `params` as for `Block`, and `i2h_weight_initializer`, `h2h_weight_initializer`,
            `i2h_bias_initializer` and `h2h_bias_initializer`, where "i2h" acts on the input and "h2h" on the state.

    Example:
        >>> layer = nn.LSTM(8, num_layers=2, layout="NTC")
        >>> layer.initialize()
        >>> outputs, (h, c) = layer(np.ones((4, 20, 3)), layer.begin_state(4))
        >>> outputs.shape, h.shape
        ((4, 20, 8), (2, 4, 8))
    """

    _kind = "lstm"


class GRU(_Layer):
    """A gated recurrent unit, which runs over whole sequences.

    It is called and exported like `LSTM`, but has one state, as in `outputs, [h] = layer(x, [h])`, and becomes ONNX's
    `GRU`. The gates are in the order of Gluon and PyTorch, which is reset, update and new.

    Args:
        hidden_size: The number of features in a state, and so in an output.
        num_layers: How many layers are stacked.
        layout: "TNC" for inputs of the shape (time, batch, features), or "NTC" for (batch, time, features).
        dropout: The share of the values between layers to zero in training mode.
        bidirectional: Whether each layer also runs backwards, which doubles the features of the output.
        input_size: The number of input features. 0 infers it at the first call.
        dtype: The dtype of the parameters.
        **options: `prefix` and `params` as for `Block`, and `i2h_weight_initializer`, `h2h_weight_initializer`,
            `i2h_bias_initializer` and `h2h_bias_initializer`, where "i2h" acts on the input and "h2h" on the state.

    Example:
        >>> layer = nn.GRU(8, bidirectional=True)
        >>> layer.initialize()
        >>> layer(np.ones((20, 4, 3))).shape
        (20, 4, 16)
    """

    _kind = "gru"
