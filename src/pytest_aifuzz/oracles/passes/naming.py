"""Names the passes that a user gives to `check_pass`, and refuses those that cannot fit the case."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ...core.errors import UsageError
from ...core.format import load_format
from ...core.installation.formats import format_entries, format_entry

Transform: TypeAlias = Callable[[Any], Any]
Transforms: TypeAlias = Transform | Sequence[Transform] | Mapping[str, Transform]
_MAX_NAME = 200


class Pass(NamedTuple):
    """One of the passes that `check_pass` was given."""

    name: str
    transform: Transform
    #: False for a lone pass, whose errors are told apart by their stacks alone.
    blamed_for_errors: bool = True


def passes_of(given: Transforms, format: str) -> list[Pass]:
    """Return the passes in their order, or raise `UsageError`."""
    if isinstance(given, Mapping):
        passes = [Pass(name, transform) for name, transform in given.items()]
    elif isinstance(given, list | tuple):
        passes = [Pass(_telling_name(each, place), each) for place, each in enumerate(given, 1)]
    else:
        passes = [Pass(name_of(given), given, blamed_for_errors=False)]  # type: ignore[arg-type]
    if not passes:
        raise UsageError("check_pass was given no pass, so it would check nothing")
    for each in passes:
        if not isinstance(each.name, str) or not 0 < len(each.name) <= _MAX_NAME:
            raise UsageError(f"the name of a pass must be a string of 1 to {_MAX_NAME} characters")
        _require_fitting(each.transform, format)
    return passes


def _telling_name(transform: Any, place: int) -> str:
    """Return the name of a pass in a list. A lambda has none, so it goes by its place."""
    while isinstance(transform, partial):
        transform = transform.func
    name = name_of(transform)
    return f"pass {place}" if name == "<lambda>" else name


def name_of(transform: Any) -> str:
    """Return the name that a pass gives itself in `info.name`, or else that of its function or class."""
    own = None if inspect.isclass(transform) else getattr(getattr(transform, "info", None), "name", None)
    return str(own or getattr(transform, "__name__", type(transform).__name__))


def _require_fitting(transform: Any, format: str) -> None:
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
