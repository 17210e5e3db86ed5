"""Finds formats and compilers by name, importing each only when it is asked for."""

from __future__ import annotations

import os
from functools import cache
from importlib import import_module, metadata
from typing import TYPE_CHECKING

from .errors import UsageError, choose

if TYPE_CHECKING:
    from .backend import Backend
    from .format import Format

_FORMATS = {"onnx": "pytest_aifuzz.programs.onnx.format"}
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


@cache
def load_format(name: str) -> Format:
    format: Format = import_module(_FORMATS[choose("format", name, _FORMATS)]).FORMAT
    return format


@cache
def _entry_points() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group="aifuzz.compilers")}


def compiler_names() -> list[str]:
    return sorted(_entry_points())


def switch_off_telemetry() -> None:
    """Vendors read these variables when they are imported."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def load_backend(name: str) -> Backend:
    """A new backend, whether or not its compiler is installed."""
    switch_off_telemetry()
    entry = _entry_points()[choose("compiler", name, _entry_points())]
    try:
        backend: Backend = entry.load()()
    except Exception as error:
        raise UsageError(f"the compiler plugin {entry.value} failed to load: {error!r}") from error
    return backend


def require(backend: Backend) -> Backend:
    if not backend.installed():
        raise UsageError(f"{backend.name} is not installed; run: pip install '{backend.requirement}'")
    return backend
