"""Decides which passes run, in which order and how often. It serves both our graphs and other people's ONNX models.

Of `onnx_ir`'s own passes, only those for inlining are used. The others report only that they changed something, so the
viewer could give no reasons.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

from tracer.ir.passes.custom import NamedPass

_Run = TypeVar("_Run")


class Driver(ABC, Generic[_Run]):
    """A subclass holds the graph or model that is being optimized, and a record of what each pass did to it."""

    # Two passes might undo each other's work, so `settle` gives up after this many rounds.
    most_rounds: ClassVar[int]

    def __init__(self, options: Mapping[str, bool]) -> None:
        self.options = options

    def run(self, custom: Iterable[NamedPass] = (), defaults: bool = True) -> None:
        defaults = defaults and not self.options.get("disable_meta_optimizer")
        if defaults:
            self.simplify()
        for item in custom:
            self.run_custom(item)
        if defaults:
            self.finish()

    def settle(self, passes: Sequence[tuple[str, str, _Run]]) -> None:
        """Runs the passes in turn, until none changes anything. Each has a name, and an option that switches it off."""
        chosen = [(name, run) for name, option, run in passes if self.is_on(name, option)]
        idle = 0
        for name, run in chosen * self.most_rounds:
            idle = 0 if self.step(name, run) else idle + 1
            if idle == len(chosen):
                return

    def is_on(self, name: str, option: str) -> bool:
        is_spared = name == "identities" and self.options.get("disable_model_pruning")
        return self.options.get(option, True) and not is_spared

    @abstractmethod
    def step(self, name: str, run: _Run) -> bool:
        """Runs one of our own passes, records its rewrites, and says whether there were any."""

    @abstractmethod
    def simplify(self) -> None:
        """Runs the default passes that come before the users'."""

    @abstractmethod
    def run_custom(self, item: NamedPass) -> None:
        """Runs a user's pass. It is recorded even if it changes nothing."""

    def finish(self) -> None:
        """Runs the default passes that come after the users', if there are any."""
