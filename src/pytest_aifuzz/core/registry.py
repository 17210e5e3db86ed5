"""Finds the compilers in the `aifuzz.compilers` entry-point group, and imports each only when it is needed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from .backend import Backend, Setup
from .errors import UsageError, choose
from .installation.extras import missing
from .installation.telemetry import switch_off_telemetry
from .pipeline import Build


@cache
def _entry_points() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group="aifuzz.compilers")}


def compiler_names() -> list[str]:
    """Return the names of all registered compilers, whether or not they are installed."""
    return sorted(_entry_points())


def load_backend(name: str, setup: Setup | None = None) -> Backend:
    """Return a new backend, whether or not its compiler is installed."""
    switch_off_telemetry()
    entry = _entry_points()[choose("compiler", name, _entry_points())]
    try:
        backend: Backend = entry.load()(setup)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the compiler plugin {entry.value} failed to load: {error!r}") from error
    return backend


def require(backend: Backend) -> Backend:
    """Return the backend, or raise `UsageError` if its compiler is not installed."""
    if not backend.installed():
        raise missing(backend.name, backend.requirement)
    return backend


def loaded(name: str, setup: Setup | None = None) -> Backend:
    """Return a new backend whose compiler is installed, and has been imported."""
    backend = require(load_backend(name, setup))
    backend.load()
    return backend


def check_base(backend: Backend) -> None:
    """Raise `UsageError` unless the base, if there is one, can load the compiler and run a trivial program."""
    if not backend._setup.base:
        return
    base = require(backend)._build(Build.BASE)
    try:
        base.versions()
        base._try_out()
    except UsageError as error:
        raise UsageError(f"the base is of no use: {error}") from error


def _interpreters(texts: Iterable[str], base: Path, what: str) -> dict[str, str]:
    """Read texts of the form `COMPILER=PATH`, and return the interpreter of each compiler."""
    paths: dict[str, str] = {}
    for text in texts:
        name, equals, path = text.partition("=")
        if not equals:
            raise UsageError(f"expected COMPILER=PATH for {what}, got {text!r}")
        if (name := choose("compiler", name, _entry_points())) in paths:
            raise UsageError(
                f"{name} is given twice for {what}, and a run tests one build of each compiler; "
                "to compare two, name the earlier one with --aifuzz-base"
            )
        paths[name] = find_interpreter(path, base)
    return paths


def parse_setups(
    pythons: Iterable[str], options: Iterable[str], base: Path, bases: Iterable[str] = ()
) -> dict[str, Setup]:
    """Read `COMPILER=PATH` and `COMPILER.KEY=VALUE`. Paths are relative to `base`."""
    paths = _interpreters(pythons, base, "an interpreter")
    base_paths = _interpreters(bases, base, "a base")
    chosen: dict[str, dict[str, str]] = {}
    for text in options:
        target, equals, value = text.partition("=")
        name, dot, key = target.partition(".")
        if not (equals and dot):
            raise UsageError(f"expected COMPILER.KEY=VALUE for an option, got {text!r}")
        chosen.setdefault(choose("compiler", name, _entry_points()), {})[key] = value.strip()
    names = (*paths, *chosen, *base_paths)
    return {name: Setup(paths.get(name), chosen.get(name, {}), base_paths.get(name)) for name in names}


def find_interpreter(text: str, base: Path) -> str:
    """Return the path of the Python that a file, a virtual environment's folder or a command stands for.

    Links are not resolved, since they are what makes an environment.
    """
    path = os.path.abspath(base / os.path.expanduser(text))
    for candidate in (path, os.path.join(path, "bin", "python"), text):
        if text and (found := shutil.which(candidate)):
            return os.path.abspath(found)
    raise UsageError(f"the interpreter {text!r} does not exist or cannot be run")
