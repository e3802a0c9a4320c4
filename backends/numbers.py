"""Lets a run take and give plain numbers where its graph has arrays of no axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tracer.ir.graph import DType

Run: TypeAlias = Callable[..., Any]


class Numbers(NamedTuple):
    """By position, the inputs that come as numbers, with their dtypes, and the results that go as such, with types."""

    taken: Mapping[int, DType] = {}
    given: Mapping[int, type] = {}
    # Whether there is just one result, which goes as it is and not in a sequence.
    is_bare: bool = False

    def around(self, run: Run) -> Run:
        """`run`, which knows only arrays, made to take and give these numbers."""
        taken, given = list(self.taken.items()), [(n, issubclass(x, np.generic)) for n, x in self.given.items()]

        def with_numbers(*arguments: Any) -> Any:
            inputs = list(arguments)
            for position, dtype in taken:
                inputs[position] = np.array(inputs[position], dtype)
            results = list(run(*inputs))
            for position, is_numpys in given:
                results[position] = results[position][()] if is_numpys else results[position].item()
            return results[0] if self.is_bare else results

        return with_numbers if taken or given or self.is_bare else run
