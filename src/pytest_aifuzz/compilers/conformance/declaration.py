"""The rules for a backend's class and for its package."""

from __future__ import annotations

import inspect
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Any

from ...core.backend import Backend
from ...core.errors import UsageError
from ...core.format import load_format

_IMPORT_SECONDS = 300
_IMPORTED = 3
_IMPORT = f"""
import importlib, sys
backend, compiler, *sys.path[:] = sys.argv[1:]
importlib.import_module(backend)
sys.exit({_IMPORTED} if compiler in sys.modules else 0)
"""


def attributes(backend: Any) -> Iterator[str]:
    """Yield the problems with the class and its attributes."""
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        yield "pass a subclass of aifuzz.Backend, and not an instance or a name"
        return
    if inspect.isabstract(backend):
        yield "define run(self, case, pipeline, trace)"
    for name, pattern, meaning in (
        ("name", r"[\w-]+", "one word without dots, which options and test ids use"),
        ("module", r"[\w.]+", "the module whose presence means that the compiler is installed"),
        ("requirement", r".*\S.*", "the argument to `pip install` that provides the compiler"),
    ):
        if not (isinstance(value := getattr(backend, name, None), str) and re.fullmatch(pattern, value)):
            yield f"set `{name}` to {meaning}"
    if not (isinstance(backend.formats, tuple | list) and backend.formats):
        yield 'set `formats` to a tuple with at least one name, such as ("onnx",)'
        return
    for format in backend.formats:
        try:
            if format != format.lower():
                yield f"write {format!r} in `formats` in lower case"
            load_format(format)
        except (UsageError, AttributeError) as error:
            yield f"correct `formats`: {error}"
    if not set(backend.through_onnx) <= {"torch", "keras"}.intersection(backend.formats):
        yield '`through_onnx` may hold only "torch" and "keras", and `formats` must have them too'
    defaults = backend.defaults
    if not (
        isinstance(defaults, Mapping) and all(isinstance(x, str) for x in (*defaults, *defaults.values()))
    ):
        yield "`defaults` must map strings to strings, since options are typed on a command line"


def installation(backend: type[Backend]) -> Iterator[str]:
    """Yield the problems with the backend's entry point."""
    entries = metadata.entry_points(group="aifuzz.compilers", name=backend.name)
    try:
        registered = {entry.load() for entry in entries}
    except Exception as error:
        yield f"the entry point {backend.name!r} cannot be loaded: {error!r}"
        return
    if not registered:
        yield (
            f'add {backend.name} = "{backend.__module__}:{backend.__qualname__}" to '
            '[project.entry-points."aifuzz.compilers"] in pyproject.toml, and install the plugin again'
        )
    elif registered != {backend}:
        values = ", ".join(entry.value for entry in entries)
        yield f"the entry point {backend.name!r} names {values}; correct it, or choose another `name`"
    else:
        yield from _light_import(next(iter(entries)).module, backend.module)


def _light_import(plugin: str, compiler: str) -> Iterator[str]:
    """Yield a problem if the plugin's module imports its compiler. Every fuzz run imports the plugin."""
    command = [sys.executable, "-c", _IMPORT, plugin, compiler, *map(str, sys.path)]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_IMPORT_SECONDS)
    if run.returncode == _IMPORTED:
        yield f"importing {plugin} imports {compiler}; import the compiler only inside methods"
    elif run.returncode:
        yield f"{plugin} must be importable in a new process: {run.stderr.strip()[-500:]}"
