"""The sliding windows of convolution and pooling: how they are drawn, and where they stand.

The reference is vectorised over the image. onnx.reference loops over pixels in Python, and has faults in
`storage_order`, `ceil_mode`, dilated padding and grouped transposed convolution.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .....core.case import Array
from .....core.errors import BeyondReference
from ..node_builder import NodeBuilder, Value
from ..registry import (
    Attributes,
    Operands,
    Rule,
)

MAX_GATHERED = 2**28


def window(b: NodeBuilder, op: str, x: Value, auto_pad: bool = True) -> dict[str, Any]:
    """Draw the attributes of a kernel that fits `x`."""
    rank = x.rank - 2
    longest = 7 if b.tensors.elements and rank < 3 and b.chance(0.25) else 3
    kernel = [b.rng.randint(1, min(longest, n + 1)) for n in x.shape[2:]]
    strides = b.rng.choices((1, 2, 2, 3), k=rank) if b.chance(0.4) else None
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    automatic = auto_pad and b.chance(0.25 if op.endswith("Pool") else 0.15)
    # ONNX Runtime declines a convolution that has both.
    if b.has_attribute(op, "dilations") and (op.endswith("Pool") or not automatic) and b.chance(0.25):
        attributes["dilations"] = [b.rng.randint(1, 2) if n > 2 else 1 for n in x.shape[2:]]
    if automatic:
        # With a stride above the kernel, the formula for SAME asks for negative padding.
        mode = b.one_of("SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = strides and [min(s, k) for s, k in zip(strides, kernel, strict=True)]
        return {**attributes, "auto_pad": mode}
    if b.chance(0.55) or any(k > n for k, n in zip(kernel, x.shape[2:], strict=True)):
        attributes["pads"] = [b.rng.randrange(k) for k in kernel * 2]
    return attributes


def group_count(b: NodeBuilder, channels: int) -> int:
    """Draw a number of groups that divides the channels."""
    if not b.chance(0.35):
        return 1
    return b.one_of(*(g for g in (*range(1, min(channels, 512)), channels) if channels % g == 0))


def has_one_kind_of_padding(attributes: Attributes, operands: Operands) -> bool:
    return attributes.get("auto_pad", "NOTSET") == "NOTSET" or not any(attributes.get("pads", ()))


ONE_KIND_OF_PADDING = Rule(has_one_kind_of_padding, "has both auto_pad and pads")


def region(spatial: Iterable[slice]) -> tuple[slice, ...]:
    """Return the index of these spatial slices in every image and channel."""
    return (slice(None), slice(None), *spatial)


class Window:
    """Says where a kernel stands on each spatial axis."""

    def __init__(self, extents: Sequence[int], kernel: Sequence[int], attributes: dict[str, Any]) -> None:
        rank = len(extents)
        self.extents = extents
        self.kernel = kernel
        self.strides = attributes.get("strides") or [1] * rank
        self.dilations = attributes.get("dilations") or [1] * rank
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        self.auto_pad = attributes["auto_pad"]
        pads = attributes.get("pads") or [0] * 2 * rank
        self.pads = list(zip(pads[:rank], pads[rank:], strict=True))

    def split(self, total: int) -> tuple[int, int]:
        """Share a total of padding out between the two sides."""
        half = total // 2
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)

    def slide(self, opset: int, ceil_mode: bool = False) -> list[int]:
        """Settle automatic padding, and return the number of positions on each axis."""
        counts = []
        for axis, (n, span, stride) in enumerate(zip(self.extents, self.spans, self.strides, strict=True)):
            if self.auto_pad.startswith("SAME"):
                self.pads[axis] = self.split(max(0, (-(-n // stride) - 1) * stride + span - n))
            room = n + sum(self.pads[axis]) - span
            if room < 0:
                raise ValueError("the kernel is larger than the padded input")
            count = (-(-room // stride) if ceil_mode else room // stride) + 1
            if ceil_mode and (count - 1) * stride >= n + self.pads[axis][0]:
                if opset < 22:
                    raise ValueError("before opset 22, a window that starts in the padding is not specified")
                count -= 1
            counts.append(count)
        return counts

    def taps(self, counts: Sequence[int]) -> list[tuple[slice, ...]]:
        """Return for each kernel element the positions that it meets in a padded image."""
        axes = [
            [slice(i * dilation, i * dilation + (count - 1) * stride + 1, stride) for i in range(k)]
            for k, dilation, stride, count in zip(
                self.kernel, self.dilations, self.strides, counts, strict=True
            )
        ]
        return [region(tap) for tap in itertools.product(*axes)]

    def gather(self, x: Array, counts: Sequence[int], padding: Any, beyond: Any) -> Array:
        """Stack the taps on a new first axis. `beyond` fills what `ceil_mode` reaches past the padding."""
        if math.prod((*x.shape[:2], *counts, *self.kernel)) > MAX_GATHERED:
            raise BeyondReference(
                f"the windows of a convolution or pool hold more than the limit of {MAX_GATHERED:,} elements"
            )
        padded = [n + sum(pad) for n, pad in zip(self.extents, self.pads, strict=True)]
        room = [n + stride for n, stride in zip(padded, self.strides, strict=True)]
        image = np.full((*x.shape[:2], *room), beyond, x.dtype)
        image[region(map(slice, padded))] = padding
        image[region(slice(a, a + n) for (a, _), n in zip(self.pads, self.extents, strict=True))] = x
        return np.stack([image[tap] for tap in self.taps(counts)])
