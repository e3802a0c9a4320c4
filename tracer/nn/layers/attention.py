"""Multi-head attention."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from tracer.nn import operators as F
from tracer.nn.block import HybridBlock, Naming
from tracer.nn.init import InitializerLike
from tracer.nn.layers.basic import Dense, Dropout, require_count

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


class MultiHeadAttention(HybridBlock):
    """Scaled dot-product attention over arrays of the shape (batch, positions, features).

    It is called as `layer(query, key=None, value=None, mask=None)`. The key defaults to the query and the value to the
    key, so `layer(x)` is self-attention.

    `mask` is true where a query may look at a key. Its shape is (queries, keys), (batch, queries, keys) or (batch,
    heads, queries, keys), and any of those sizes may be 1. A query with no key attends to nothing.

    With `opset=23`, the layer exports as ONNX's `Attention`.

    Args:
        units: The number of output features.
        num_heads: The number of heads, which must divide `units`.
        dropout: The share of the attention weights to zero in training mode.
        use_bias: Whether the four projections have biases.
        causal: Whether query `i` sees only the keys up to `i`.
        weight_initializer: The initializer of the weights. By default it is the one given to `initialize`.
        **naming: `prefix` and `params`, as for `Block`.

    Attributes:
        query: The `Dense` layer that projects the queries.
        key: The one for the keys.
        value: The one for the values.
        output: The one for the result.
        dropout: The `Dropout` layer.

    Example:
        >>> layer = nn.MultiHeadAttention(16, num_heads=4, causal=True)
        >>> layer.initialize()
        >>> layer(np.ones((2, 5, 8))).shape
        (2, 5, 16)
    """

    def __init__(
        self,
        units: int,
        num_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        causal: bool = False,
        weight_initializer: InitializerLike = None,
        **naming: Unpack[Naming],
    ) -> None:
        super().__init__(**naming)
        self._units, self._heads = require_count(units, "units"), require_count(num_heads, "num_heads")
        if units % num_heads:
            raise ValueError(f"{num_heads} heads do not divide {units} units")
        self._causal, self._scale = bool(causal), (self._units // self._heads) ** -0.5
        with self.name_scope():
            self.query, self.key, self.value, self.output = (
                Dense(units, None, use_bias, False, weight_initializer=weight_initializer, prefix=f"{name}_")
                for name in ("query", "key", "value", "output")
            )
            self.dropout = Dropout(dropout)

    def _alias(self) -> str:
        return "attention"

    def _by_head(self, projection: Dense, x: ArrayLike) -> Any:
        if np.ndim(x) != 3:
            raise ValueError(f"attention takes arrays of the shape (batch, positions, features), not {np.shape(x)}")
        y = projection(x)
        return y.reshape(y.shape[0], y.shape[1], self._heads, self._units // self._heads).transpose(0, 2, 1, 3)

    def _allowed(self, mask: ArrayLike | None, queries: int, keys: int) -> Any:
        earlier = np.arange(queries)[:, None] >= np.arange(keys) if self._causal else None
        if mask is None:
            return earlier
        mask = F.as_input(mask)
        if not 2 <= mask.ndim <= 4:
            raise ValueError(f"a mask has the axes of the queries and the keys, and up to two more, not {mask.shape}")
        # A mask of 0 and minus infinity, which is meant to be added, would have the opposite meaning here.
        if mask.dtype != bool and ((mask != 0) & (mask != 1)).any():
            raise ValueError("a mask holds True or 1 where a query may look at a key, and False or 0 elsewhere")
        allowed = (mask[:, None] if mask.ndim == 3 else mask) != 0
        return allowed if earlier is None else allowed & earlier

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike | None = None,
        value: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> Any:
        key = query if key is None else key
        q, k = self._by_head(self.query, query), self._by_head(self.key, key)
        v = self._by_head(self.value, key if value is None else value)
        # In float16 a score can overflow, and no mask would outweigh it.
        wide = np.promote_types(q.dtype, np.float32)
        scores = F.as_input(q, wide) @ F.as_input(k, wide).transpose(0, 1, 3, 2) * self._scale
        allowed = self._allowed(mask, q.shape[2], k.shape[2])
        if allowed is not None:
            # This is finite, so that a query with no key gives no NaN.
            scores = scores + np.where(allowed, 0, np.finfo(scores.dtype).min / 4).astype(scores.dtype)
        mixed = self.dropout(F.as_input(F.softmax(scores), v.dtype)) @ v
        if mask is not None:
            mixed = np.where(allowed.any(-1, keepdims=True), mixed, 0)
        return self.output(mixed.transpose(0, 2, 1, 3).reshape(q.shape[0], q.shape[2], self._units))
