"""The helper process in which TVM parses, prints and imports programs, since it may crash on any of them."""

from __future__ import annotations

from ..remote.helper import START_SECONDS, HelperProcess

#: TVM imports torch wherever that is installed, which takes twice as long as TVM itself.
UNNEEDED_MODULES = ("torch",)


def tvm_process(seconds: float = START_SECONDS) -> HelperProcess:
    """Return a helper process for TVM, in which one call may take `seconds`. The caller closes it."""
    return HelperProcess("TVM", seconds, hidden=UNNEEDED_MODULES)
