"""Has what convolution, pooling and resizing share: the layouts of images, and windows that slide over them."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ....core.case import Array
from .. import layouts
from ..nodes import Tensor

SPATIAL = {1: "W", 2: "HW", 3: "DHW"}
#: How often a solver takes each of the choices that TVM accepts but cannot build.
SELDOM = 0.08


def channels_first(layout: str) -> str:
    """Return the plain layout that has the same axes, such as "NCHW"."""
    return "NC" + "".join(letter for letter in "DHW" if letter in layout)


def shuffled(layout: str, rng: random.Random) -> str:
    return "".join(rng.sample(layout, len(layout)))


def any_layout(count: int, rng: random.Random) -> str:
    """Return a layout without chunks for `count` spatial axes, which is most often one of the two usual ones."""
    first = f"NC{SPATIAL[count]}"
    return rng.choice(
        (first, first, first, f"N{SPATIAL[count]}C", f"N{SPATIAL[count]}C", shuffled(first, rng))
    )


def chunked(layout: str, letter: str, extent: int, rng: random.Random) -> str:
    """Return the layout with one axis cut into full chunks."""
    size = rng.choice([n for n in (2, 3, 4) if extent % n == 0] or [1])
    return f"{layout}{size}{letter.lower()}"


class Image(NamedTuple):
    """A goal, read as a batch of images."""

    layout: str
    #: The whole extent of each axis. Only that of the batch may be symbolic.
    extents: dict[str, Any]


def as_image(goal: Tensor, layout: str) -> Image | None:
    """Read the goal in this layout. If it has one more axis, that holds chunks of channels."""
    if goal.ndim == len(layout) + 1:
        layout = f"{layout}{goal.shape[-1]}c"
    if not all(isinstance(n, int) for place, n in enumerate(goal.shape) if place != layout.index("N")):
        return None
    return Image(layout, layouts.extents_of(goal.shape, layout))


def input_layout(result: Image, channels: int, key: str, rng: random.Random) -> dict[str, str]:
    """Return the attributes for the layouts of a call, with that of its input under `key`. The two seldom differ."""
    if rng.random() < 2 * SELDOM:
        layout = any_layout(len(result.extents) - 2, rng)
        if rng.random() < 0.25:
            layout = chunked(layout, "C", channels, rng)
        return {key: layout, "out_layout": result.layout}
    return {key: result.layout}


class Window(NamedTuple):
    """A window and its steps, by spatial axis."""

    size: Any
    strides: Any
    #: The widths before each axis, and then those after each.
    padding: Any
    dilation: Any

    @property
    def attributes(self) -> dict[str, Any]:
        return {"strides": self.strides, "padding": self.padding, "dilation": self.dilation}

    @property
    def reach(self) -> list[int]:
        """How far it extends along each axis."""
        return [(k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True)]

    @property
    def widths(self) -> list[tuple[int, int]]:
        """The padding before and after each axis."""
        return list(zip(self.padding[: len(self.size)], self.padding[len(self.size) :], strict=True))

    def positions(self, image: Any, ceil: bool = False) -> list[int]:
        """Return how many positions it takes along each axis of an image of these extents."""
        counts = []
        for n, reach, stride, (before, after) in zip(
            image, self.reach, self.strides, self.widths, strict=True
        ):
            room = n + before + after - reach
            count = (-(-room // stride) if ceil else room // stride) + 1
            # The last window must start inside the input, or in the padding before it.
            counts.append(count - 1 if ceil and (count - 1) * stride >= n + before else count)
        return counts

    def covered(self, positions: Mapping[str, Any]) -> dict[str, int]:
        """Return the least spatial extents on which it takes so many positions. They may not be positive."""
        steps = zip(SPATIAL[len(self.size)], self.strides, self.reach, self.widths, strict=True)
        return {axis: (positions[axis] - 1) * s + reach - sum(widths) for axis, s, reach, widths in steps}

    def places(self, positions: Any) -> Iterator[tuple[Any, Any]]:
        """Yield each place in the window, with the index of what it covers in the padded image."""
        for place in itertools.product(*map(range, self.size)):
            steps = zip(place, self.dilation, positions, self.strides, strict=True)
            yield place, (..., *(slice(p * d, p * d + (o - 1) * s + 1, s) for p, d, o, s in steps))

    def taps(self, x: Array, fill: float, ceil: bool = False) -> Iterator[tuple[Any, Array]]:
        """Yield each place in the window, with what it covers at every position. `x` has channels first."""
        padded = np.pad(
            np.pad(x, [(0, 0), (0, 0), *self.widths], constant_values=fill),
            [(0, 0), (0, 0), *((0, s) for s in self.strides)],
            constant_values=min(fill, 0),
        )
        for place, index in self.places(self.positions(x.shape[2:], ceil)):
            yield place, padded[index]


def any_window(count: int, rng: random.Random, pooling: bool = False) -> Window:
    """Draw a window over `count` axes. For pooling, it never lies in the padding alone."""
    size, strides, dilation, before, after = (
        [rng.choice(options) for _ in range(count)]
        for options in ((1, 2, 3), (1, 1, 2), (1, 1, 2), (0, 0, 1), (0, 0, 1))
    )
    if pooling:
        before, after = (
            [p if k > 1 and d == 1 else 0 for p, k, d in zip(side, size, dilation, strict=True)]
            for side in (before, after)
        )
    return Window(size, strides, before + after, dilation)
