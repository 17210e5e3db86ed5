"""What the process of an `Aside` runs."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def call(path: list[str], module: str, function: str, arguments: list[Any]) -> Any:
    sys.path[:] = path
    return getattr(importlib.import_module(module), function)(*arguments)
