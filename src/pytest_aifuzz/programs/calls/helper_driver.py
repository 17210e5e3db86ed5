"""What the helper process runs."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

_REFERENCE = "pytest_aifuzz.programs.calls.reference"


def load(path: list[str]) -> None:
    sys.path[:] = path
    os.environ.update(KERAS_BACKEND="torch", OMP_NUM_THREADS="1")
    import_module(_REFERENCE)


def call(function: str, *arguments: Any) -> Any:
    return getattr(import_module(_REFERENCE), function)(*arguments)
