"""For the authors of compiler plugins."""

from collections.abc import Mapping

import aifuzz
from pytest_aifuzz.compilers import conformance as _conformance

__all__ = ["check_backend"]


def check_backend(backend: type[aifuzz.Backend], *, options: Mapping[str, str] | None = None) -> None:
    """Assert that a compiler's backend keeps the protocol. The error lists what to fix.

    The plugin and its compiler must be installed. A few tiny programs are compiled and run in this process.

    Args:
        backend: The class that the plugin's entry point names.
        options: Values for its `defaults`, as `--aifuzz-option` would set them.
    """
    __tracebackhide__ = True
    if problems := _conformance.problems(backend, dict(options or {})):
        name = getattr(backend, "__name__", repr(backend))
        raise AssertionError("\n- ".join([f"{name} breaks the compiler protocol:", *problems]))
