"""Places the boxes of a diagram in rows, so that every arrow points down and passes between boxes."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from ...core.format.diagram import Diagram
from ..escaping import one_line

MAX_BOXES = 80
#: In pixels. The page sets its fonts to match.
_LABEL_WIDTH, _NOTE_WIDTH, _PADDING = 7.3, 6.1, 18
_HEIGHT, _ROW, _GAP, _MARGIN = 36, 62, 14, 4
_MOST_CHARACTERS = 34
_SWEEPS = 3


@dataclass(eq=False)
class Spot:
    """A box, or without a kind the place where an arrow crosses a row."""

    row: int
    kind: str = ""
    label: str = ""
    note: str = ""
    #: The label and the note, uncut.
    tip: str = ""
    width: int = 0
    #: Of its middle, and of its top.
    x: float = 0
    y: float = 0
    above: list[Spot] = field(default_factory=list)
    below: list[Spot] = field(default_factory=list)


class Picture(NamedTuple):
    width: int
    height: int
    boxes: list[Spot]
    #: As SVG paths.
    arrows: list[str]
    left_out: int


def _short(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"


def _boxes(diagram: Diagram) -> list[Spot]:
    boxes = diagram.boxes[:MAX_BOXES]
    spots: list[Spot] = []
    for box in boxes:
        label, note = _short(box.label), _short(box.note)
        width = 2 * round((max(len(label) * _LABEL_WIDTH, len(note) * _NOTE_WIDTH) + _PADDING) / 2)
        row = 1 + max((spots[source].row for source in box.sources), default=-1)
        spots.append(Spot(row, box.kind, label, note, one_line(f"{box.label} {box.note}")[:300], width))
    for place, box in enumerate(boxes):
        if not box.sources:  # An input goes just above its first reader.
            readers = [spot.row for spot, other in zip(spots, boxes, strict=True) if place in other.sources]
            spots[place].row = min(readers, default=1) - 1
    return spots


def _settle(row: list[Spot], run_options: list[float]) -> None:
    """Each as near to its wish as its neighbours allow. Those that would overlap move as one."""
    order = sorted(zip(row, run_options, strict=True), key=lambda pair: pair[1])
    row[:] = [spot for spot, _ in order]
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + _GAP)
    groups: list[list[float]] = []
    for (_, wish), offset in zip(order, offsets, strict=True):
        groups.append([wish - offset])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    starts = [start for group in groups for start in [fmean(group)] * len(group)]
    for spot, start, offset in zip(row, starts, offsets, strict=True):
        spot.x = start + offset


def _arrow(chain: list[Spot]) -> str:
    end = chain[-1]
    ports = sorted(end.above, key=lambda spot: spot.x)
    port = (ports.index(chain[-2]) - (len(ports) - 1) / 2) * min(16, (end.width - 12) / len(ports))
    path = f"M{chain[0].x:.0f} {chain[0].y + _HEIGHT:.0f}"
    for upper, lower in pairwise(chain):
        x, middle = lower.x + port * (lower is end), (upper.y + _HEIGHT + lower.y) / 2
        path += (
            f"C{upper.x:.0f} {middle:.0f} {x:.0f} {middle - 4:.0f} {x:.0f} {lower.y - 5 * (lower is end):.0f}"
        )
        path += f"v{_HEIGHT}" * (lower is not end)
    return path


def lay_out(diagram: Diagram) -> Picture:
    boxes = _boxes(diagram)
    rows: list[list[Spot]] = [[] for _ in range(1 + max((spot.row for spot in boxes), default=-1))]
    chains = []
    for spot, box in zip(boxes, diagram.boxes, strict=False):
        for source in (boxes[place] for place in box.sources):
            chains.append(chain := [source, *map(Spot, range(source.row + 1, spot.row)), spot])
            for upper, lower in pairwise(chain):
                upper.below.append(lower)
                lower.above.append(upper)
    spots = [*boxes, *(spot for chain in chains for spot in chain[1:-1])]
    # Steps are a column of their own, at the right.
    steps = [spot for spot in boxes if spot.kind == "step"]
    for spot in spots:
        spot.y = _MARGIN + spot.row * _ROW
        rows[spot.row] += [spot] * (spot.kind != "step")
    rows = [row for row in rows if row]
    for _ in range(_SWEEPS):
        for row in rows:
            _settle(row, [fmean(s.x for s in spot.above or spot.below or [spot]) for spot in row])
        for row in reversed(rows):
            _settle(row, [fmean(s.x for s in spot.below or [spot]) for spot in row])
    right = max((spot.x + spot.width / 2 for row in rows for spot in row), default=0)
    for spot in steps:
        spot.x = right + 2 * _GAP + max(step.width for step in steps) / 2
    left = min((spot.x - spot.width / 2 for spot in spots), default=0) - _MARGIN
    for spot in spots:
        spot.x = round(spot.x - left)
    return Picture(
        round(max((spot.x + spot.width / 2 for spot in spots), default=0)) + _MARGIN,
        round(max((spot.y for spot in spots), default=0)) + _HEIGHT + _MARGIN,
        boxes,
        [_arrow(chain) for chain in chains],
        len(diagram.boxes) - len(boxes),
    )
