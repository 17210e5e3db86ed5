"""Records every branch that one case takes in the Python code of a pass.

The probes report only what a process has never reached before. To aim at a rare branch, and to tell a failing case
from a passing one, each case needs its own record.
"""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from .leads import Code
from .probes.lines import LineProbe

#: A function is traced in one case until this many branches in a row were not new to that case.
_PATIENCE = 400
_LINE_BITS = 20
#: Where a function is entered from, and where it returns to.
OUTSIDE = 0
#: Passes, and this plugin, are written with these, beside the standard library and the modules that each format names.
_SUPPORT = (
    "aifuzz pytest_aifuzz _pytest pytest pluggy hypothesis numpy ml_dtypes google sympy mpmath packaging "
    "typing_extensions filelock jinja2 msgspec platformdirs psutil webencodings"
)


def ends_of(branch: int) -> tuple[int, int]:
    """Return the line that a branch leaves, and the line that it goes to."""
    return divmod(branch, 1 << _LINE_BITS)


def lines_of(branches: Collection[int]) -> set[int]:
    """Return the lines that these branches go to."""
    return {ends_of(branch)[1] for branch in branches} - {OUTSIDE}


def is_one_of(filename: str, paths: Collection[str]) -> bool:
    """Say whether a file's path ends in one of these relative paths, or is one of these absolute ones."""
    return any(
        os.path.realpath(filename) == path if os.path.isabs(path) else filename.endswith(os.sep + path)
        for path in paths
    )


class SupportModules:
    """Tells the modules that passes are written with from those that hold passes."""

    def __init__(self, names: Collection[str]) -> None:
        """A name covers the modules inside it too, unless one of those is listed with a "!" before it."""
        self._names = {*_SUPPORT.split(), *names}

    def __call__(self, module: str) -> bool:
        while module:
            if f"!{module}" in self._names:
                return False
            if module in self._names or module in sys.stdlib_module_names:
                return True
            module = module.rpartition(".")[0]
        return False


class _Function:
    """What one case has done in one function."""

    __slots__ = ("branches", "patience")

    def __init__(self, branches: set[int], patience: float) -> None:
        #: Those of its whole file.
        self.branches = branches
        self.patience = patience


class BranchTracer:
    """Records the steps from line to line, in the functions that `is_traced` picks by module and file."""

    def __init__(self, is_traced: Callable[[str, str], bool], exhaustive: bool) -> None:
        """Unless it is `exhaustive`, it gives up on long loops, and gives way to a debugger or a coverage tool."""
        #: By file.
        self.branches: dict[str, set[int]] = {}
        #: The functions that ran, in order, with the classes of the objects that they were called on.
        self.code: list[object] = []
        self.modules: set[str] = set()
        self._is_traced = is_traced
        self._patience = math.inf if exhaustive else _PATIENCE
        self._exhaustive = exhaustive
        self._functions: dict[CodeType, _Function | None] = {}

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Trace this thread for the length of the block."""
        previous = sys.gettrace()
        is_ours = isinstance(getattr(previous, "__self__", None), LineProbe | BranchTracer)
        if previous is None or is_ours or self._exhaustive:
            sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(previous)

    def _meet(self, frame: FrameType) -> _Function | None:
        """Decide whether a function that runs for the first time is traced."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        is_generated = code.co_filename.startswith("<")
        if is_generated or not self._is_traced(module, code.co_filename) or _is_importing(frame):
            return None
        self.modules.add(module)
        self.code.append(Code(code, frame.f_globals))
        if code.co_varnames[:1] == ("self",):
            self.code.append(type(frame.f_locals.get("self")))
        return _Function(self.branches.setdefault(code.co_filename, set()), self._patience)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Return the function that follows this call, or None if it is not traced."""
        try:
            function = self._functions[frame.f_code]
        except KeyError:
            function = self._functions[frame.f_code] = self._meet(frame)
        if function is None or function.patience <= 0:
            return None
        last = OUTSIDE

        def step(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last
            if event == "exception":
                return step
            line = (frame.f_lineno or OUTSIDE) if event == "line" else OUTSIDE
            branch, last = last << _LINE_BITS | line, line
            if branch not in function.branches:
                function.branches.add(branch)
                function.patience = self._patience
            else:
                function.patience -= 1
                if function.patience <= 0:
                    frame.f_trace_lines = False
                    frame.f_trace = None
                    return None
            return step

        return step


def _is_importing(frame: FrameType | None) -> bool:
    """Say whether the frame runs for an import inside the traced block, which only the first case of a process does."""
    while frame is not None and frame.f_globals.get("__name__") != "pytest_aifuzz.oracles.user_code":
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False
