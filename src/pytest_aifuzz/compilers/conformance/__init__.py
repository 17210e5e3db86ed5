"""Holds a backend to the protocol. Each problem is a sentence that says what to fix."""

from __future__ import annotations

from typing import Any

from . import behaviour, declaration


def problems(backend: Any, options: dict[str, str]) -> list[str]:
    """Return what is wrong with a backend class. Its methods are tried only once its attributes are right."""
    if found := list(declaration.attributes(backend)):
        return found
    return [*declaration.installation(backend), *behaviour.problems(backend, options)]
