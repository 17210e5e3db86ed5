"""Keeps compilers from calling their vendors."""

import os

from .built_ins import NO_TELEMETRY


def switch_off_telemetry() -> None:
    """Set the variables that vendors read when their compilers are imported, unless the user has."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
