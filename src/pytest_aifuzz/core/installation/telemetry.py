"""Keeps compilers from calling their vendors."""

import os

_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


def switch_off_telemetry() -> None:
    """Vendors read these variables when they are imported."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
