"""The part of a format whose programs reach a compiler only through a library's exporter."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from ..case import Array, Case
from ..errors import Unsupported


class Exporter(NamedTuple):
    """A library's way to hand a program to a compiler."""

    #: Takes the program and its inputs. It stands alone, so that its source can go into a script.
    export: Callable[[Any, dict[str, Array]], Any]
    #: Runs what was exported with the library itself.
    rerun: Callable[[Any, dict[str, Array]], list[Array]]
    #: A context in which exporting, and importing the result, take less time.
    haste: Callable[[], AbstractContextManager[object]] = nullcontext


class Exports:
    """Gives a library's exporters. By default there are none, and compilers take programs as they are."""

    #: Programs are the code of a library, so they have no structure of their own that a compiler could read.
    needs_export = False

    def exporter(self, name: str) -> Exporter | None:
        """Return the exporter of this name, or None if the format has no exporters."""
        return None

    def to_default_format(self, case: Case) -> Case:
        """Return the case as its library exports it to the default format, or raise `ExportFailed`."""
        raise Unsupported(f"a {case.format} program cannot be exported")
