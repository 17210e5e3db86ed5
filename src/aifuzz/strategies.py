"""Hypothesis strategies for cases, and for the parts of cases. They work under a plain `@given` too."""

from ._small_strategies import nodes, shapes, tensors
from ._strategies import graphs, operators, relax_programs, tir_programs, torch_programs, triton_kernels

__all__ = [
    "graphs",
    "nodes",
    "operators",
    "relax_programs",
    "shapes",
    "tensors",
    "tir_programs",
    "torch_programs",
    "triton_kernels",
]
