"""onnxruntime's execution providers, as users name them."""

from __future__ import annotations

from typing import Any


def listed(providers: Any) -> tuple[Any, ...] | None:
    """What was given as `providers=`. This does not load onnxruntime."""
    return None if providers is None else (providers,) if isinstance(providers, str) else tuple(providers)
