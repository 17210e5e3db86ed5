"""What the helper process runs."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

_REFERENCE = "pytest_aifuzz.programs.calls.reference"
#: A variant that wants more is refused by the allocator, and so is not valid.
_MEMORY = 6 * 2**30


def load(path: list[str]) -> None:
    sys.path[:] = path
    os.environ.update(KERAS_BACKEND="torch", OMP_NUM_THREADS="1")
    import_module(_REFERENCE)
    if sys.platform == "linux":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY if hard < 0 else min(_MEMORY, hard), hard))


def call(function: str, *arguments: Any) -> Any:
    return getattr(import_module(_REFERENCE), function)(*arguments)
