"""Keeps compilers from calling their vendors."""

import os

from .built_ins import NO_TELEMETRY


def switch_off_telemetry() -> None:
    """Vendors read these variables when they are imported."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
