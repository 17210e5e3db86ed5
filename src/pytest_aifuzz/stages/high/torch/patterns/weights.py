"""Patterns for freezing, which folds and packs a model's weights and fuses what follows into oneDNN's kernels."""

from __future__ import annotations

import torch
from torch.nn import functional

from ..builder import Builder, dtype_of


def _convolved(b: Builder, setting: str = "freezing") -> torch.Tensor:
    b.settings.append(setting)
    groups, kernel = b.one_of(1, 1, 2), b.one_of(1, 3, 2)
    dtype, channels = b.one_of("float32", "float32", b.dtype(floats=True)), 2 * b.one_of(1, 2)
    x = b.of_shape((b.one_of(1, 2), channels, b.one_of(4, 5), b.one_of(4, 6)), dtype)
    weight = b.weight((4, channels // groups, kernel, kernel), dtype)
    bias = b.weight((4,), dtype) if b.chance(0.6) else None
    return functional.conv2d(x, weight, bias, b.one_of(1, 1, 2), b.one_of(0, 1), 1, groups)


def _activated(b: Builder, x: torch.Tensor) -> torch.Tensor:
    activations = (
        functional.relu,
        functional.gelu,
        functional.silu,
        functional.hardswish,
        torch.sigmoid,
        torch.tanh,
    )
    with_numbers = (lambda y: functional.leaky_relu(y, 0.25), lambda y: functional.hardtanh(y, -0.5, 2.0))
    return b.one_of(*activations, *with_numbers)(x)


def _normalised(b: Builder, x: torch.Tensor) -> torch.Tensor:
    mean, scale, shift = (b.weight(x.shape[1:2], dtype_of(x)) for _ in range(3))
    return functional.batch_norm(x, mean, b.weight(x.shape[1:2], dtype_of(x), positive=True), scale, shift)


def convolution_and_batch_norm(b: Builder) -> None:
    _normalised(b, _convolved(b))


def convolution_and_a_constant(b: Builder) -> None:
    y = _convolved(b)
    constant = b.weight(b.one_of((4, 1, 1), (1, 4, 1, 1), (1,)), dtype_of(y), positive=True)
    b.one_of(y.add, y.sub, y.mul, y.div)(constant)


def convolution_and_activation(b: Builder) -> None:
    _activated(b, _convolved(b))


def convolution_and_residual(b: Builder) -> None:
    y = _convolved(b)
    other = b.input(y.shape, dtype_of(y)).mul(2)
    total = torch.add(*[y, other][:: b.one_of(1, -1)])
    if b.chance(0.5):
        total.relu()


def batch_norm_folded_while_running(b: Builder) -> None:
    _normalised(b, _convolved(b, "efficient conv-bn"))


def linear_layers_of_one_input(b: Builder) -> None:
    b.settings.append("freezing")
    width, columns = b.one_of(4, 8), b.one_of(3, 4)
    x = b.of_shape((b.one_of(*b.extents[:3]) + 1, width), "float32")
    for _ in range(3):
        torch.addmm(b.weight((columns,), "float32"), x, b.weight((width, columns), "float32"))
