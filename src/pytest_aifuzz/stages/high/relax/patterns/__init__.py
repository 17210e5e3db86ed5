"""Templates for the programs that Relax passes look for. A new pattern is one function in its family's module."""

from . import bindings, functions, layers, matrices
from .template import PATTERNS, RelaxPattern, instantiate

__all__ = ["PATTERNS", "RelaxPattern", "bindings", "functions", "instantiate", "layers", "matrices"]
