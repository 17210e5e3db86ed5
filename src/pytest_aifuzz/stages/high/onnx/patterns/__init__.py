"""Templates for the graphs that optimisers look for. A new pattern is one function in its family's module."""

from . import (
    activations,
    algebra,
    convolution,
    decoders,
    integer_products,
    kernels,
    layout,
    matrices,
    normalisation,
    quantisation,
    transformers,
)
from .openvino import fusions, movement
from .template import PATTERNS, VENDOR_PATTERNS, PatternInstance, ShippedPattern, instantiate

__all__ = [
    "PATTERNS",
    "VENDOR_PATTERNS",
    "PatternInstance",
    "ShippedPattern",
    "activations",
    "algebra",
    "convolution",
    "decoders",
    "fusions",
    "instantiate",
    "integer_products",
    "kernels",
    "layout",
    "matrices",
    "movement",
    "normalisation",
    "quantisation",
    "transformers",
]
