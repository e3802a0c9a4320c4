"""Names that occur once in a model."""

from __future__ import annotations

from collections import Counter


class Names:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._taken.add(name)
        return name

    def claim(self, name: str) -> bool:
        """Whether the name was still free."""
        is_free = name not in self._taken
        self._taken.add(name)
        return is_free

    def reserve(self, others: Names) -> None:
        self._taken |= others._taken
