"""Convolutions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ....core.case import Array
from .common.checks import (
    optional,
)
from .common.presets import (
    WEIGHTED_SUM,
)
from .common.windows import ONE_KIND_OF_PADDING, Window, group_count, has_one_kind_of_padding, region, window
from .node_builder import Invalid, NodeBuilder, Value
from .registry import (
    Attributes,
    Mutable,
    Operands,
    Operator,
    Rounding,
    Rule,
    declare,
)


def _add_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _has_bias_for(maps: int, operands: Operands) -> bool:
    """Say whether there is no bias or one for each map. NumPy would broadcast a single number."""
    bias = optional(operands, 2)
    return bias is None or bool(bias.shape == (maps,))


_WRONG_BIAS = "has not one bias for each channel"
_ROUNDING = replace(WEIGHTED_SUM, terms=lambda operands, y: operands[1].size / y.shape[1])

# Conv.


def conv(
    b: NodeBuilder, op: str, x: Value | None = None, runtime: float = 0.2, auto_pad: bool = True
) -> Value:
    """Add a `Conv`, whose weights are known only at run time with the probability `runtime`."""
    x = x or b.pick(op, 3, empty=False)
    attributes = window(b, op, x, auto_pad)
    group = group_count(b, x.shape[1])
    maps = group * (b.channels(b.one_of(1, 2, 3, 4, 8)) if group == 1 else b.one_of(1, 1, 2))
    w = b.operand(x.dtype, (maps, x.shape[1] // group, *attributes["kernel_shape"]), runtime)
    if b.chance(0.4):
        del attributes["kernel_shape"]
    bias = b.operand(x.dtype, (maps,), runtime) if b.chance(0.6) else None
    return b.op(op, x, w, bias, group=group if group > 1 else None, **attributes)


def _compute_conv(
    opset: int, x: Array, w: Array, bias: Array | None = None, *, group: int, **rest: Any
) -> Array:
    """Convolve as one matrix product for each group."""
    window = Window(x.shape[2:], w.shape[2:], rest)
    counts = window.slide(opset)
    columns = np.moveaxis(window.gather(x, counts, 0, 0), 0, 2)
    columns = columns.reshape(x.shape[0], group, w[0].size, int(np.prod(counts)))
    y = w.reshape(group, w.shape[0] // group, -1) @ columns
    return _add_bias(y.reshape(x.shape[0], w.shape[0], *counts), bias)


def _bias_fits(attributes: Attributes, operands: Operands) -> bool:
    return _has_bias_for(operands[1].shape[0], operands)


declare(
    "Conv",
    Operator(
        generate=conv,
        weight=2.5,
        compute=_compute_conv,
        rules=(Rule(_bias_fits, _WRONG_BIAS), ONE_KIND_OF_PADDING),
        rounding=_ROUNDING,
        mutable=Mutable(axes="?c?* mc_* m"),
    ),
)

# ConvTranspose.


def _transposed_extents(x: Value, attributes: dict[str, Any]) -> list[int]:
    """Return the result's extents, from which the standard works out the padding if that is left out."""
    spans = np.subtract(attributes["kernel_shape"], 1) * attributes.get("dilations", 1) + 1
    reach = np.subtract(x.shape[2:], 1) * (attributes["strides"] or 1) + spans
    extents = reach + attributes.get("output_padding", 0) - np.reshape(attributes["pads"], (2, -1)).sum(0)
    # For a result that is smaller than the operand, the checker infers a wrong rank.
    if (extents < x.shape[2:]).any():
        raise Invalid
    return [int(n) for n in extents]


def conv_transpose(b: NodeBuilder, op: str) -> None:
    """Add a `ConvTranspose`, which may give its output's shape in place of its padding."""
    x = b.pick(op, 3, empty=False)
    attributes = window(b, op, x)
    if attributes["strides"] and "auto_pad" not in attributes and b.chance(0.4):
        attributes["output_padding"] = [b.rng.randrange(stride) for stride in attributes["strides"]]
    if "pads" in attributes and b.chance(0.3):
        attributes["output_shape"] = _transposed_extents(x, attributes)
        del attributes["pads"]
    group, maps = group_count(b, x.shape[1]), b.channels(b.rng.randint(1, 3))
    w = b.operand(x.dtype, (x.shape[1], maps, *attributes["kernel_shape"]), runtime=0.2)
    bias = b.operand(x.dtype, (maps * group,), runtime=0.2) if b.chance(0.5) else None
    if not b.op(op, x, w, bias, group=group if group > 1 else None, **attributes).array.size:
        raise Invalid


def _compute_conv_transpose(
    opset: int, x: Array, w: Array, bias: Array | None = None, *, group: int, **rest: Any
) -> Array:
    """Add up what each element of the kernel contributes, and crop the padding off."""
    batch, _, *extents = x.shape
    window = Window(extents, w.shape[2:], rest)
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
    return _add_bias(y[region(slice(a, n - b) for (a, b), n in zip(window.pads, full, strict=True))], bias)


def _transposed_bias_fits(attributes: Attributes, operands: Operands) -> bool:
    return _has_bias_for(operands[1].shape[1] * attributes.get("group", 1), operands)


def _transposed_padding_fits(attributes: Attributes, operands: Operands) -> bool:
    room = np.maximum(attributes.get("strides", 1), attributes.get("dilations", 1))
    return has_one_kind_of_padding(attributes, operands) and bool(
        np.all(np.less(attributes.get("output_padding", 0), room))
    )


declare(
    "ConvTranspose",
    Operator(
        generate=conv_transpose,
        weight=0.7,
        compute=_compute_conv_transpose,
        rules=(
            Rule(_transposed_bias_fits, _WRONG_BIAS),
            Rule(_transposed_padding_fits, "has padding that contradicts its other attributes"),
        ),
        rounding=_ROUNDING,
        mutable=Mutable(axes="?c?* c_*"),
    ),
)

# Their relatives, which are not generated.

declare(
    "ConvInteger QLinearConv",
    Operator(rules=(ONE_KIND_OF_PADDING,), mutable=Mutable(axes="?_?*", all_constrained=True)),
)
declare(
    "DeformConv", Operator(rounding=Rounding(float32_inside=True), mutable=Mutable(axes="n_* _* n_* _ n_*"))
)
declare("Col2Im", Operator(sized_by_values=True, mutable=Mutable(axes="?_*")))
