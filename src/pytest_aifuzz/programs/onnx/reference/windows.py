"""Convolution and pooling for the reference, vectorised over the image.

onnx.reference loops over pixels in Python, and has faults in `storage_order`, `ceil_mode`, dilated
padding and grouped transposed convolution.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ....core.case import Array

MAX_GATHERED = 2**28


def _region(spatial: Iterable[slice]) -> tuple[slice, ...]:
    return (slice(None), slice(None), *spatial)


class _Window:
    """Where a kernel stands on each spatial axis."""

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
        """For each kernel element, the positions that it meets in a padded image."""
        axes = [
            [slice(i * dilation, i * dilation + (count - 1) * stride + 1, stride) for i in range(k)]
            for k, dilation, stride, count in zip(
                self.kernel, self.dilations, self.strides, counts, strict=True
            )
        ]
        return [_region(tap) for tap in itertools.product(*axes)]

    def gather(self, x: Array, counts: Sequence[int], padding: Any, beyond: Any) -> Array:
        """Stack the taps on a new first axis. `beyond` fills what `ceil_mode` reaches past the padding."""
        if math.prod((*x.shape[:2], *counts, *self.kernel)) > MAX_GATHERED:
            raise ValueError(f"its windows hold more than the limit of {MAX_GATHERED:,} elements")
        padded = [n + sum(pad) for n, pad in zip(self.extents, self.pads, strict=True)]
        room = [n + stride for n, stride in zip(padded, self.strides, strict=True)]
        image = np.full((*x.shape[:2], *room), beyond, x.dtype)
        image[_region(map(slice, padded))] = padding
        image[_region(slice(a, a + n) for (a, _), n in zip(self.pads, self.extents, strict=True))] = x
        return np.stack([image[tap] for tap in self.taps(counts)])


def _add_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def conv(opset: int, x: Array, w: Array, bias: Array | None = None, *, group: int, **rest: Any) -> Array:
    window = _Window(x.shape[2:], w.shape[2:], rest)
    counts = window.slide(opset)
    columns = np.moveaxis(window.gather(x, counts, 0, 0), 0, 2)
    columns = columns.reshape(x.shape[0], group, w[0].size, int(np.prod(counts)))
    y = w.reshape(group, w.shape[0] // group, -1) @ columns
    return _add_bias(y.reshape(x.shape[0], w.shape[0], *counts), bias)


def conv_transpose(
    opset: int, x: Array, w: Array, bias: Array | None = None, *, group: int, **rest: Any
) -> Array:
    batch, _, *extents = x.shape
    window = _Window(extents, w.shape[2:], rest)
    extra = rest.get("output_padding") or [0] * len(extents)
    full = [
        (n - 1) * s + k + e for n, s, k, e in zip(extents, window.strides, window.spans, extra, strict=True)
    ]
    wanted = rest.get("output_shape")
    if not wanted and window.auto_pad.startswith("SAME"):
        wanted = [n * stride for n, stride in zip(extents, window.strides, strict=True)]
    if wanted:
        window.pads = [window.split(n - m) for n, m in zip(full, wanted[-len(full) :], strict=True)]
    if any(min(pad) < 0 for pad in window.pads):
        raise ValueError("the output is larger than the kernel reaches")
    y = np.zeros((batch, w.shape[1] * group, *full), x.dtype)
    images = x.reshape(batch, group, w.shape[0] // group, int(np.prod(extents)))
    weights = w.reshape(group, w.shape[0] // group, w.shape[1], -1)
    for index, tap in enumerate(window.taps(extents)):
        y[tap] += (weights[..., index].swapaxes(1, 2) @ images).reshape(*y.shape[:2], *extents)
    return _add_bias(y[_region(slice(a, n - b) for (a, b), n in zip(window.pads, full, strict=True))], bias)


def _pooling(opset: int, x: Array, attributes: dict[str, Any]) -> tuple[_Window, list[int], Array]:
    """The window, its positions, and each tap's index into the flat input, or -1 outside it."""
    window = _Window(x.shape[2:], attributes["kernel_shape"], attributes)
    counts = window.slide(opset, bool(attributes.get("ceil_mode")))
    indices = window.gather(np.arange(x.size).reshape(x.shape), counts, -1, -1)
    if not (indices >= 0).any(0).all():
        raise ValueError("a window covers only padding")
    return window, counts, indices


def max_pool(opset: int, x: Array, **attributes: Any) -> tuple[Array, Array]:
    _, _, indices = _pooling(opset, x, attributes)
    values = np.where(indices >= 0, x.ravel()[indices], -np.inf)
    # Padding must not win against an element that is itself minus infinity.
    winners = (indices >= 0) & ((values == values.max(0)) | np.isnan(values))
    best = np.take_along_axis(indices, winners.argmax(0, keepdims=True), 0)[0]
    y = x.ravel()[best]
    if attributes.get("storage_order") and x.size:
        image, pixel = np.divmod(best, x[0, 0].size)
        column_major = np.ravel_multi_index(np.unravel_index(pixel, x.shape[2:]), x.shape[2:], order="F")
        best = image * x[0, 0].size + column_major
    return y, best


def average_pool(opset: int, x: Array, **attributes: Any) -> Any:
    window, counts, _ = _pooling(opset, x, attributes)
    weights = window.gather(np.ones_like(x), counts, attributes.get("count_include_pad", 0), 0)
    return window.gather(x, counts, 0, 0).sum(0) / weights.sum(0)


def lp_pool(opset: int, x: Array, *, p: int, **attributes: Any) -> Any:
    window, counts, _ = _pooling(opset, x, attributes)
    return window.gather(np.abs(x) ** p, counts, 0, 0).sum(0) ** (1 / p)
