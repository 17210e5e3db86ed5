"""Has Triton run its passes one at a time, so that each can be watched, named in an error, or left out.

MLIR verifies the module after each. The code stands alone.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

#: LLVM's own optimiser, which counts as one pass.
LLVM_OPTIMISER = "llvm-O3"
_PASS_NAME = re.compile(r"([\w-]+)(?:\{.*\})?\)*$", re.DOTALL)
_DIAGNOSTIC = re.compile(r"Assertion [`'].*|LLVM ERROR: .*|(?<=error: ).*|.*\nUNREACHABLE executed")
_SHOWN_CHARACTERS = 3000


class PassFailed(RuntimeError):
    """A pass of Triton has reported an error, failed an assertion, or left an invalid module."""


class Stepper:
    """Stands in for Triton's pass manager. `fired` gets the name of each pass that has changed a module."""

    def __init__(self, new_manager: Callable[[], Any], disabled: Collection[str], fired: list[str]) -> None:
        self._new_manager, self._disabled, self._fired = new_manager, disabled, fired
        self._managers: list[tuple[str, Any]] = []

    def add(self, add_pass: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        manager = self._new_manager()
        add_pass(manager, *arguments, **keywords)
        name = _PASS_NAME.search(manager.get_pipeline_str())
        self._managers.append((name[1] if name else add_pass.__name__, manager))

    def enable_debug(self) -> bool:
        return False

    def run(self, module: Any, tag: str) -> None:
        """Run the passes. Once a module is in LLVM's dialect, it is too long to be compared after each."""
        before = module.str_nodebug()
        for name, manager in self._managers:
            if name not in self._disabled:
                run_pass(name, manager, module, tag)
                if "llvm.func" not in before and (after := module.str_nodebug()) != before:
                    self._fired.append(name)
                    before = after


def run_pass(name: str, manager: Any, module: Any, tag: str) -> None:
    """Run one pass. MLIR survives a failed assertion, but says what has happened only on the standard error."""
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            manager.run(module, tag)
        except RuntimeError as error:
            log.seek(0)
            printed = log.read().decode(errors="replace")
            found = _DIAGNOSTIC.search(printed)
            cause = ": ".join(reversed(found[0].strip().splitlines())) if found else error
            raise PassFailed(f"{name}: {cause}\n{printed[:_SHOWN_CHARACTERS]}") from None
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def _adders(module: ModuleType) -> Iterator[tuple[ModuleType, str]]:
    """Yield each function that adds a pass to a manager, as a module and a name in it."""
    for name, member in vars(module).items():
        if isinstance(member, ModuleType):
            yield from _adders(member)
        elif name.startswith("add_"):
            yield module, name


def _add(add_pass: Callable[..., None], stepper: Stepper, *arguments: Any, **keywords: Any) -> None:
    stepper.add(add_pass, *arguments, **keywords)


@contextmanager
def stepping(disabled: Collection[str], fired: list[str]) -> Iterator[None]:
    """Within the block, Triton leaves out the `disabled` passes, and those that change a module are added to `fired`."""
    from triton._C.libtriton import amd, ir, llvm, nvidia, passes

    new_manager, optimise = ir.pass_manager, llvm.optimize_module
    changes: list[tuple[Any, str, Any]] = [
        (ir, "pass_manager", lambda context: Stepper(partial(new_manager, context), disabled, fired))
    ]
    for root in (passes, nvidia.passes, amd.passes):
        changes += [(module, name, partial(_add, getattr(module, name))) for module, name in _adders(root)]
    if LLVM_OPTIMISER in disabled:
        changes.append(
            (llvm, "optimize_module", lambda ir, level, *a, **k: optimise(ir, llvm.OPTIMIZE_O0, *a, **k))
        )
    with ExitStack() as stack:
        for module, name, replacement in changes:
            stack.enter_context(mock.patch.object(module, name, replacement))
        yield
