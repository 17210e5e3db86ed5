"""Lets a Python process that we start import what this one can."""

from __future__ import annotations

import os
import sys


def python_path() -> str:
    """Return this process's `sys.path` as a value for `PYTHONPATH`, without the entry for the working directory."""
    return os.pathsep.join(map(str, filter(None, sys.path)))
