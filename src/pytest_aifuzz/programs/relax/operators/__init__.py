"""The built-in operators, by family. Importing this registers them."""

from . import (
    attention,
    convolutions,
    creation,
    elementwise,
    indexing,
    layers,
    pooling,
    quantisation,
    reductions,
    resizing,
    shapes,
    training,
)

__all__ = [
    "attention",
    "convolutions",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "pooling",
    "quantisation",
    "reductions",
    "resizing",
    "shapes",
    "training",
]
