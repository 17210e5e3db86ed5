"""The driver that a `HelperProcess` serves."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def call(path: list[str], module: str, function: str, arguments: list[Any]) -> Any:
    """Import `module` as the caller would, whose `sys.path` is `path`, and call one of its functions."""
    sys.path[:] = path
    return getattr(importlib.import_module(module), function)(*arguments)
