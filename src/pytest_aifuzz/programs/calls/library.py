"""What differs between torch and Keras. Nothing here imports either until it is called."""

from __future__ import annotations

import linecache
from collections.abc import Mapping
from typing import Any, Protocol

from ...core.case import Array
from ...core.errors import InvalidProgram
from ...core.format.exports import Exporter
from .call import Call, check


class LibraryError(Exception):
    """The library refuses a call, or fails on it."""


class LibraryAdapter(Protocol):
    """What the shared code needs to know about a library. The module `template` of each format implements this."""

    @property
    def EXPORTERS(self) -> Mapping[str, Exporter]:
        """The library's exporters, by name."""

    def load(self) -> None:
        """Import the library."""

    def allowed(self, name: str) -> bool:
        """Return whether a dotted name is an operator, or a constant such as a dtype, that touches only tensors."""

    def source(self, call: Call) -> str:
        """Return Python that sets `model`."""

    def is_model(self, program: object) -> bool: ...

    def invoke(self, model: Any, tensors: list[Any]) -> Any: ...

    def to_onnx(self, model: Any, inputs: dict[str, Array]) -> bytes: ...


def adapter_of(library: str) -> LibraryAdapter:
    """Return the adapter of torch or of Keras."""
    from ..keras import template as keras_template
    from ..torch import template as torch_template

    adapters: dict[str, LibraryAdapter] = {"torch": torch_template, "keras": keras_template}
    return adapters[library]


def screen(call: Call) -> None:
    """Raise `InvalidProgram` if a call, which may come from a file, names anything outside the library's allow-list."""
    check(call)
    adapter = adapter_of(call.library)
    adapter.load()
    for name in call.names():
        if name.partition(".")[0] != call.library or not adapter.allowed(name):
            raise InvalidProgram(f"{name} is not an operator of the installed {call.library}")


def build(call: Call) -> Any:
    """Screen a call, and return the library's model of it."""
    screen(call)
    return model_of(adapter_of(call.library).source(call), call.library)


def model_of(source: str, library: str) -> Any:
    """Return the `model` that source of our own making sets."""
    # Tracers ask for the source of what they trace.
    filename = f"<{library} program>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, filename, "exec"), scope)
    return scope["model"]
