"""Reads the documentation and code examples of TVM's low-level passes, from the wheel and from a checkout."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterator
from contextlib import closing

from ...core.errors import HarnessError
from ...programs.tir import steps
from ...programs.tvm_process import tvm_process
from ...remote.helper import HelperFailed
from ..dialogue import fenced
from .checkout import Checkout

_KERNEL = re.compile(r"(?m)^( +)@T\.prim_func.*\n(?:\1.*\n|\n)+")
#: Too common in the names of passes and primitives to relate them.
_COMMON = {"loop", "buff", "bloc", "lowe", "comp", "inje", "tran", "merg", "stor"}


def _docstrings() -> list[dict[str, str]]:
    """Return the docstrings of the passes, and those of the schedule's primitives. This runs in the helper process."""
    import tvm

    from ...compilers.tvm.tir.passes import watched

    owners = (tvm.s_tir.transform, tvm.tirx.transform, tvm.s_tir.Schedule)

    def docstring(name: str) -> str:
        return inspect.getdoc(next(getattr(owner, name) for owner in owners if hasattr(owner, name))) or ""

    primitives = [name for name in steps.PRIMITIVES if hasattr(owners[2], name)]
    return [{name: docstring(name) for name in names} for names in (watched(), primitives)]


def _stems(name: str) -> set[str]:
    """Return the beginnings of the telling words in a name."""
    return {word[:4].lower() for word in re.findall(r"[A-Z]?[a-z]{4,}", name)} - _COMMON


def _summary(docstring: str) -> str:
    return re.split(r"\n(?:Parameters|Returns)\n-{3,}", docstring)[0].strip()


class PassDocs:
    """What a model can be given to read about each pass."""

    def __init__(self, checkout: Checkout | None) -> None:
        self._checkout = checkout
        try:
            with closing(tvm_process()) as tvm:
                self.passes, self._primitives = tvm.call(__name__, _docstrings.__name__)
        except HelperFailed as error:
            raise HarnessError(f"the installation of TVM is broken: {error}") from error

    def summary(self, name: str) -> str:
        """Return the prose of a pass's docstring."""
        return _summary(self.passes.get(name, ""))

    def _excerpts(self, name: str) -> Iterator[str]:
        """Yield what is written about a pass and about related schedule steps, the most telling first."""
        summary = self.summary(name)
        comment = self._checkout.comment(name) if self._checkout else ""
        yield max(summary, comment, key=len)
        tests = (
            [f"A test gives it:\n{fenced(x)}" for x in self._checkout.examples(name)]
            if self._checkout
            else []
        )
        yield from tests[:1]
        for primitive, docstring in self._primitives.items():
            if _stems(primitive) & _stems(name):
                sentence = " ".join(docstring.partition(".")[0].split())
                result = [fenced(textwrap.dedent(match[0])) for match in _KERNEL.finditer(f"{docstring}\n")]
                yield "\n".join([f"The schedule step {primitive}: {sentence}.", *result[-1:]])
        yield from tests[1:]

    def page(self, name: str, characters: int) -> str:
        """Return as many excerpts about a pass as fit in `characters`."""
        page, *rest = self._excerpts(name)
        page = page[:characters]
        for excerpt in rest:
            if len(page) + len(excerpt) < characters:
                page += f"\n{excerpt}"
        return page
