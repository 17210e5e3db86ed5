"""Tells the user how to install a library that is missing."""

from __future__ import annotations

import re
import shlex
from importlib import metadata

from packaging.requirements import Requirement

from ..errors import UsageError

_PROJECT = "pytest-aifuzz"


def _arguments(requirement: str) -> list[str]:
    """Return the arguments for pip, with any extra of ours replaced by the packages in it."""
    if not (own := re.fullmatch(rf"{_PROJECT}\[(.*)\]", requirement)):
        return [requirement]
    found = []
    for needed in map(Requirement, metadata.requires(_PROJECT) or ()):
        if needed.marker and any(needed.marker.evaluate({"extra": extra}) for extra in own[1].split(",")):
            needed.marker = None
            found += _arguments(str(needed))
    return found


def pip_command(requirement: str) -> str:
    """Return the command that installs a requirement.

    An extra of ours is spelt out, because we are on no index and pip might take a stranger's package of our name.
    """
    return shlex.join(["pip", "install", *dict.fromkeys(_arguments(requirement))])


def missing(name: str, requirement: str) -> UsageError:
    """Return the error for a library that is not installed."""
    return UsageError(f"{name} is not installed; run: {pip_command(requirement)}")
