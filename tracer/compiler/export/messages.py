"""The ending that the errors and warnings of exporting share."""

from __future__ import annotations


def advised(*sentences: str) -> str:
    """What is wrong and what to do about it, followed by the page that says more."""
    return ". ".join([*(text.rstrip(". ") for text in sentences if text), "See docs/export.md."])
