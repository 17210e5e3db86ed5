"""The patterns, each of which takes a draft and a site, and returns statements to insert after that site."""

from . import arithmetic, control_flow, layouts, memory, products
from .pattern import PATTERNS, Pattern

__all__ = ["PATTERNS", "Pattern", "arithmetic", "control_flow", "layouts", "memory", "products"]
