"""A program as boxes and arrows, in terms that every format shares."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

#: `inner` is an operator in a body of control flow, and `step` something that is done to the whole program.
Kind = Literal["input", "constant", "operator", "inner", "buffer", "output", "step"]


class Box(NamedTuple):
    """One node of a diagram."""

    kind: Kind
    label: str
    note: str
    #: The places of the boxes that feed it. All are earlier, so there is no cycle.
    sources: tuple[int, ...]


class Diagram:
    """A picture of a program, built up box by box."""

    def __init__(self) -> None:
        self.boxes: list[Box] = []

    def add(self, kind: Kind, label: str, note: str = "", sources: Iterable[int | None] = ()) -> int:
        """Add a box that the boxes at `sources` feed, and return its place."""
        self.boxes.append(Box(kind, label, note, tuple(dict.fromkeys(s for s in sources if s is not None))))
        return len(self.boxes) - 1

    def add_steps(self, steps: Iterable[tuple[str, str]]) -> None:
        """Add a chain of labels and notes beside the program."""
        last = None
        for label, note in steps:
            last = self.add("step", label, note, [last])


def typed(dtype: str, shape: Iterable[object]) -> str:
    """Return a type as the diagrams write it, such as `float32[2,3]`."""
    return f"{dtype}[{','.join(map(str, shape))}]"
