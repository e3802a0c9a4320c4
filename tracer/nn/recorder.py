"""Statistics of each layer's output, gathered by hooks."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tracer.autograd.modes import is_training
from tracer.backends.replacing import replacing
from tracer.frontend.core.dispatch import leaves
from tracer.ir.graph import Array
from tracer.nn.block import Block


class Recorder:
    """Gathers statistics of each layer's output through hooks, to show where training goes wrong.

    Each statistic is a dict from the name of a layer to a list with one item for each call. At the end of a `with`, the
    recorder takes its hooks away.

    Args:
        blocks: A network, whose innermost blocks are watched, or a list or a dict of blocks.
        bins: The number of bins in a histogram.
        limits: The range of the histograms. Values beyond it count in the first or the last bin.
        training_only: Whether to skip calls outside training mode.

    Attributes:
        means: The means of the outputs.
        deviations: Their standard deviations.
        dead: The share of units, which are the places on axis 1, that gave only zeros.
        histograms: The counts of values between the edges.
        edges: An array of the edges of the bins.

    Example:
        >>> net = nn.Sequential(nn.ReLU())
        >>> with nn.Recorder(net) as recorder:
        ...     y = net(np.array([[-1.0, 2.0], [-3.0, 4.0]]))
        >>> recorder.means, recorder.dead
        ({'0': [1.5]}, {'0': [0.5]})
    """

    def __init__(
        self,
        blocks: Block | Iterable[Block] | Mapping[str, Block],
        bins: int = 40,
        limits: tuple[float, float] = (-10, 10),
        training_only: bool = False,
    ) -> None:
        if isinstance(blocks, Block):
            named = {name or blocks.name: b for name, b in blocks.named_blocks() if not b._child_blocks()}
        else:
            named = dict(blocks) if isinstance(blocks, Mapping) else {str(n): b for n, b in enumerate(blocks)}
        if not all(isinstance(block, Block) for block in named.values()):
            raise TypeError("a Recorder takes a network, or a list or a dict of blocks")
        if bins < 1 or not limits[0] < limits[1]:
            raise ValueError(f"histograms need a bin or more between rising limits, not {bins} between {limits}")
        self.edges, self._training_only = np.linspace(*limits, bins + 1), training_only
        self.means: dict[str, list[float]] = {name: [] for name in named}
        self.deviations: dict[str, list[float]] = {name: [] for name in named}
        self.dead: dict[str, list[float]] = {name: [] for name in named}
        self.histograms: dict[str, list[Array]] = {name: [] for name in named}
        self._handles = [b.register_forward_hook(functools.partial(self._note, name)) for name, b in named.items()]

    def _note(self, name: str, block: Block, inputs: object, output: object) -> None:
        y = next((np.asarray(y) for y in leaves(output) if isinstance(y, np.ndarray | np.generic)), None)
        if y is None or not y.size or (self._training_only and not is_training()):
            return
        with np.errstate(all="ignore"):
            self.means[name].append(float(y.mean(dtype=np.float64)))
            self.deviations[name].append(float(y.std(dtype=np.float64)))
        alive = y.any(axis=(0, *range(2, y.ndim))) if y.ndim > 1 else y != 0
        self.dead[name].append(float(1 - alive.mean()))
        low, high = float(self.edges[0]), float(self.edges[-1])
        self.histograms[name].append(np.histogram(np.clip(y, low, high), len(self.edges) - 1, (low, high))[0])

    def remove(self) -> None:
        """Takes its hooks away, and keeps what it has."""
        for handle in self._handles:
            handle.remove()

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draws the means, the deviations, the dead shares and each layer's histograms over the calls.

        Args:
            path: Where to save the picture, if anywhere.

        Returns:
            A matplotlib figure.

        Raises:
            ValueError: Nothing has been recorded.
            ImportError: matplotlib is missing. It comes with `numpy-tracer[plots]`.
        """
        if not (names := [name for name, means in self.means.items() if means]):
            raise ValueError("nothing has been recorded yet")
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise ImportError("plotting needs matplotlib: pip install 'numpy-tracer[plots]'") from None
        rows, make = 1 + -(-len(names) // 3), Figure
        if path is None:
            # Only a figure that pyplot knows of can be shown.
            from matplotlib.pyplot import figure as make  # type: ignore[assignment]
        figure = make(figsize=(13, 3 * rows), layout="constrained")
        curves = {"Mean": self.means, "Standard deviation": self.deviations, "Share of dead units": self.dead}
        labels = [name.replace("$", r"\$") for name in names]
        for place, (title, series) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(rows, 3, place, title=title, xlabel="call")
            lines = [axes.plot(series[name], linewidth=1)[0] for name in names]
        axes.legend(lines, labels, title="layer", fontsize="small")
        for place, (name, label) in enumerate(zip(names, labels), 4):
            axes = figure.add_subplot(rows, 3, place, title=f"Values of layer {label} (log count)", xlabel="call")
            counts = np.log1p(np.stack(self.histograms[name], axis=1))
            axes.imshow(
                counts, origin="lower", aspect="auto", extent=(0, counts.shape[1], self.edges[0], self.edges[-1])
            )
        if path is not None:
            # As matplotlib does, a name without an ending gets that of the default format.
            if not (ending := os.path.splitext(path)[1][1:]):
                ending = figure.canvas.get_default_filetype()
                path = f"{os.fspath(path).rstrip('.')}.{ending}"
            with replacing(path) as file:
                figure.savefig(file, format=ending)
        return figure
