"""Names the pass that a user gives to `check_pass`, and refuses one that cannot fit the case."""

from __future__ import annotations

import inspect
from typing import Any

from ..core.errors import UsageError
from ..core.format import load_format
from ..core.installation.formats import format_entries, format_entry


def name_of(transform: Any) -> str:
    """Return the name that a pass gives itself in `info.name`, or else that of its function or class."""
    own = None if inspect.isclass(transform) else getattr(getattr(transform, "info", None), "name", None)
    return str(own or getattr(transform, "__name__", type(transform).__name__))


def require_fitting(transform: Any, format: str) -> None:
    """Raise `UsageError` for a slip in the test, which would otherwise be shrunk and saved as a bug in the pass."""
    name = name_of(transform)
    if not callable(transform):
        raise UsageError(f"check_pass needs a function or a pass, and got {type(transform).__name__}")
    packages = {_package_of(kind) for kind in type(transform).__mro__}
    fitting = [entry for entry in format_entries().values() if entry.pass_package in packages]
    if fitting and format_entry(format) not in fitting:
        choices = " or ".join(f'format="{entry.name}"' for entry in fitting)
        raise UsageError(
            f"{name} is a pass of {fitting[0].pass_package}, but the case is {format}; give the marker {choices}"
        )
    if _is_factory(transform, name) or (inspect.isclass(transform) and not load_format(format).needs_export):
        raise UsageError(f"{name} makes a pass, and is not one; write check_pass(case, {name}())")


def _package_of(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _is_factory(transform: Any, name: str) -> bool:
    """Say whether it is a compiler's function that is named like a class, and returns a pass."""
    packages = {entry.pass_package for entry in format_entries().values()}
    return inspect.isfunction(transform) and _package_of(transform) in packages and name[0].isupper()
