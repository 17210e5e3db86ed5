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
_ARROWHEAD = 5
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
    """All that the template needs to draw a diagram."""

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
    """Return a spot for each box, in the row below the lowest of its sources."""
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


def _place_row(row: list[Spot], wanted: list[float]) -> None:
    """Order a row, and put each spot as near to its `wanted` x as its neighbours allow.

    Spots that would overlap move as one group, to the mean of what they want.
    """
    order = sorted(zip(row, wanted, strict=True), key=lambda pair: pair[1])
    row[:] = [spot for spot, _ in order]
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + _GAP)
    groups: list[list[float]] = []
    for (_, x), offset in zip(order, offsets, strict=True):
        groups.append([x - offset])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    starts = [start for group in groups for start in [fmean(group)] * len(group)]
    for spot, start, offset in zip(row, starts, offsets, strict=True):
        spot.x = start + offset


def _arrow(chain: list[Spot]) -> str:
    """Return the SVG path through the spots of one arrow."""
    end = chain[-1]
    # The arrows into one box end side by side, in the order of where they come from.
    ports = sorted(end.above, key=lambda spot: spot.x)
    port = (ports.index(chain[-2]) - (len(ports) - 1) / 2) * min(16, (end.width - 12) / len(ports))
    path = f"M{chain[0].x:.0f} {chain[0].y + _HEIGHT:.0f}"
    for upper, lower in pairwise(chain):
        x, y = (lower.x + port, lower.y - _ARROWHEAD) if lower is end else (lower.x, lower.y)
        middle = (upper.y + _HEIGHT + lower.y) / 2
        path += f"C{upper.x:.0f} {middle:.0f} {x:.0f} {middle - 4:.0f} {x:.0f} {y:.0f}"
        if lower is not end:
            path += f"v{_HEIGHT}"
    return path


def _connect(boxes: list[Spot], diagram: Diagram) -> list[list[Spot]]:
    """Link the boxes, and return for each arrow its source, a spot in every row that it crosses, and its end."""
    chains = []
    for spot, box in zip(boxes, diagram.boxes, strict=False):
        for source in (boxes[place] for place in box.sources):
            chain = [source, *map(Spot, range(source.row + 1, spot.row)), spot]
            chains.append(chain)
            for upper, lower in pairwise(chain):
                upper.below.append(lower)
                lower.above.append(upper)
    return chains


def _place_graph(spots: list[Spot]) -> None:
    """Set the `x` of each spot by sweeping down and up the rows, so that it ends near those that it is linked to."""
    by_row: dict[int, list[Spot]] = {}
    for spot in spots:
        by_row.setdefault(spot.row, []).append(spot)
    rows = [by_row[number] for number in sorted(by_row)]
    for _ in range(_SWEEPS):
        for row in rows:
            _place_row(row, [_mean_x(spot.above or spot.below or [spot]) for spot in row])
        for row in reversed(rows):
            _place_row(row, [_mean_x(spot.below or [spot]) for spot in row])


def _mean_x(spots: list[Spot]) -> float:
    return fmean(spot.x for spot in spots)


def _right_edge(spots: list[Spot]) -> float:
    return max((spot.x + spot.width / 2 for spot in spots), default=0)


def lay_out(diagram: Diagram) -> Picture:
    """Give the first `MAX_BOXES` boxes of a diagram their places, and route the arrows between them."""
    boxes = _boxes(diagram)
    chains = _connect(boxes, diagram)
    spots = [*boxes, *(spot for chain in chains for spot in chain[1:-1])]
    # Steps are a column of their own, at the right of the graph.
    steps = [spot for spot in spots if spot.kind == "step"]
    graph = [spot for spot in spots if spot.kind != "step"]
    _place_graph(graph)
    for spot in steps:
        spot.x = _right_edge(graph) + 2 * _GAP + max(step.width for step in steps) / 2
    left = min((spot.x - spot.width / 2 for spot in spots), default=0) - _MARGIN
    for spot in spots:
        spot.x = round(spot.x - left)
        spot.y = _MARGIN + spot.row * _ROW
    return Picture(
        round(_right_edge(spots)) + _MARGIN,
        round(max((spot.y for spot in spots), default=0)) + _HEIGHT + _MARGIN,
        boxes,
        [_arrow(chain) for chain in chains],
        len(diagram.boxes) - len(boxes),
    )
