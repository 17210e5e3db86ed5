"""Patterns for the passes on `split`, `cat` and their kin, and for batching equal operators. All are off by default."""

from __future__ import annotations

import torch

from ..builder import Builder, dtype_of


def _splittable(b: Builder, setting: str, extent: int = 8) -> torch.Tensor:
    """Ask for a setting, and return a value whose second axis has this extent."""
    b.settings.append(setting)
    return b.of_shape((b.one_of(2, 3, 4), extent, *b.shape(0, 1)), b.dtype())


def _neighbour(b: Builder, x: torch.Tensor) -> torch.Tensor:
    return b.input(x.shape, dtype_of(x))


def split_of_a_split(b: Builder) -> None:
    first, second = torch.split(_splittable(b, "split and cat"), [3, 5], dim=1)
    for part in (first, *torch.split(second, [2, 3], dim=1)):
        part.mul(b.beside(part))


def squeezed_parts(b: Builder) -> None:
    parts = torch.split(_splittable(b, "split and cat", 3), [1, 1, 1], dim=1)
    for part in [torch.squeeze(part, 1) for part in parts]:
        part.mul(b.beside(part))


def parts_joined_again(b: Builder) -> None:
    parts = torch.split(_splittable(b, "split and cat"), [2, 2, 2, 2], dim=1)
    b.one_of(torch.cat, torch.stack)([_neighbour(b, parts[0]), *parts], dim=b.one_of(0, 1, 1))


def some_parts_joined(b: Builder) -> None:
    parts = torch.split(_splittable(b, "split and cat"), [1, 2, 3, 2], dim=1)
    torch.cat(parts[b.one_of(0, 1) : 3], dim=1)
    parts[3].mul(b.beside(parts[3]))


def rows_stacked_again(b: Builder) -> None:
    rows = torch.unbind(_splittable(b, "split and cat", 4), dim=1)
    torch.stack(rows, dim=b.one_of(0, 1))


def parts_among_others(b: Builder) -> None:
    parts = torch.split(_splittable(b, "split and cat to slices"), [2, 2, 2, 2], dim=1)
    torch.cat([*parts[:3], _neighbour(b, parts[0])], dim=1)
    parts[3].mul(b.beside(parts[3]))


def parts_stacked_with_others(b: Builder) -> None:
    parts = torch.split(_splittable(b, "split and cat to slices"), [2, 2, 2, 2], dim=1)
    torch.stack([*parts, _neighbour(b, parts[0])], dim=b.one_of(0, 1))


def rows_joined_with_others(b: Builder) -> None:
    b.settings.append("split and cat to slices")
    rows = torch.unbind(b.of_shape((4, b.one_of(2, 3), b.one_of(*b.extents[:3])), b.dtype()), dim=0)
    torch.cat([*rows[: b.one_of(3, 4)], _neighbour(b, rows[0])], dim=1)


def selected_rows_joined(b: Builder) -> None:
    b.settings.append("split and cat after autograd")
    x = b.of_shape((b.one_of(2, 4), 3, b.one_of(*b.extents[:3]) + 1), b.dtype())
    torch.cat([x.select(1, place) for place in range(3)], 1).mul(2)


def batch_of_activations(b: Builder) -> None:
    parts = torch.split(_splittable(b, "batch fusions", 10), 2, dim=1)
    activation = b.one_of(torch.tanh, torch.sigmoid, torch.nn.functional.relu)
    torch.cat([activation(part) for part in parts], dim=1)


def batch_of_linear_layers(b: Builder) -> None:
    b.settings.append("batch fusions")
    dtype, has_bias = b.dtype(floats=True), b.chance(0.7)
    layers = [[(3, 4), (2, 4), (2,)][: 2 + has_bias] for _ in range(5)]
    torch.cat(
        [torch.nn.functional.linear(*(b.input(shape, dtype) for shape in layer)) for layer in layers], dim=1
    )
