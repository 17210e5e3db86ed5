"""Patterns for softmax, and for the forms of attention that become one fused kernel."""

from __future__ import annotations

import math

import torch

from ..builder import Builder


def scaled_softmax(b: Builder) -> None:
    x = b.value(least=2, floats=True)
    scale = b.one_of(2.0, 0.125, -0.5, 3)
    b.one_of(x.mul, x.div)(scale).softmax(-1)


def _heads(b: Builder, heads_first: bool = True) -> list[torch.Tensor]:
    """Return a query, a key and a value. Keys may be more than queries."""
    batch, heads, queries, width = b.one_of(1, 2, 3), b.one_of(2, 3), b.one_of(3, 4, 9), b.one_of(4, 8, 16)
    keys, dtype = b.one_of(queries, queries, 5), b.one_of("float32", b.dtype(floats=True))
    shapes = [
        (batch, heads, n, width) if heads_first else (batch, n, heads, width) for n in (queries, keys, keys)
    ]
    return [b.input(shape, dtype) for shape in shapes]


def attention(b: Builder) -> None:
    query, key, value = _heads(b)
    scores, width = torch.matmul(query, key.transpose(-2, -1)), query.shape[-1]
    scaled = scores.div(math.sqrt(width)) if b.chance(0.5) else scores.mul(b.one_of(width**-0.5, 0.25))
    scaled.softmax(dim=-1).matmul(value)


def attention_with_a_bias(b: Builder) -> None:
    query, key, value = _heads(b)
    scores = torch.matmul(query, key.transpose(-2, -1)).div(math.sqrt(query.shape[-1]))
    bias = b.input(b.one_of(scores.shape, scores.shape[2:], (1, 1, *scores.shape[2:])), str(query.dtype)[6:])
    torch.softmax(scores.add(bias), dim=-1).matmul(value)


def attention_of_permuted_heads(b: Builder) -> None:
    query, key, value = (x.transpose(1, 2) for x in _heads(b, heads_first=False))
    torch.matmul(query, key.transpose(-2, -1)).div(math.sqrt(query.shape[-1])).softmax(dim=-1).matmul(value)
