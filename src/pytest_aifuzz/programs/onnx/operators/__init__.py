"""How to add a valid node of each operator. A new operator is one entry in its family's module."""

from . import elementwise, indexing, layers, reductions, shapes
from .table import OPERATORS

__all__ = ["OPERATORS", "elementwise", "indexing", "layers", "reductions", "shapes"]
