"""Holds a backend to the protocol. Each problem is a sentence that says what to fix."""

from __future__ import annotations

from typing import Any

from . import behaviour, declaration


def problems(backend: Any, options: dict[str, str]) -> list[str]:
    if found := list(declaration.attributes(backend)):
        return found
    return [*declaration.installation(backend), *behaviour.problems(backend, options)]
