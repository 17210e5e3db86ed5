"""The built-in operators, by family. Importing this registers them."""

from . import creation, elementwise, indexing, layers, reductions, shapes

__all__ = ["creation", "elementwise", "indexing", "layers", "reductions", "shapes"]
