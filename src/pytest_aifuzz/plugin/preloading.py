"""Imports all that a worker's items need before the first of them is timed.

Otherwise an item would lose its share of the budget to a library that later ones use too, and a worker's
memory would go on growing for most of the run.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from ..core import registry
from ..core.errors import HarnessError, UsageError
from ..core.format import load_format
from .item_params import ItemParams
from .options import Options


def preload(all_params: Iterable[ItemParams], options: Options) -> None:
    """Import the formats and compilers of these items. Errors are left for the items to report."""
    for name, kind in dict.fromkeys((params.compiler, params.format) for params in all_params):
        with suppress(UsageError, HarnessError):  # The item says so.
            format = load_format(kind)
            format.prepare("")
            # If the reference runs in a process of its own, this starts that.
            format.undefined(format.trivial())
            if name and not (backend := registry.load_backend(name, options.setups.get(name)))._python:
                backend.load()
                backend.prepare(kind)
