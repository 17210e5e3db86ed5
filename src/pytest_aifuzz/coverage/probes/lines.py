"""Line coverage of Python code."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

#: Before Python 3.12, a function is traced in one case until this many lines in a row were not new.
_PATIENCE = 300
#: The others are for debuggers, coverage tools, profilers and optimisers.
_TOOLS = (3, 4)
#: These are never the user's code, even if they run from a checkout.
_OUR_PACKAGES = ("aifuzz", "pytest_aifuzz")


@lru_cache(maxsize=None)  # noqa: UP033
def installed_folders() -> tuple[str, ...]:
    """Return how the paths of the standard library and of installed packages start."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)


class _Function:
    """What is known about one code object."""

    __slots__ = ("case", "code", "file", "patience", "seen")

    def __init__(self, code: CodeType, file: str) -> None:
        self.code = code  # It keeps its id for as long as we hold it.
        #: Empty if it is not watched.
        self.file = file
        self.seen: set[int] = set()
        self.case = self.patience = 0


class LineProbe:
    """Reports the Python lines that run, through `sys.monitoring`, or before Python 3.12 through `sys.settrace`."""

    def __init__(self, packages: Sequence[str]) -> None:
        """Without `packages`, it watches whatever is not installed, which is the user's own code."""
        #: Names of top-level packages. More may be added, before their code first runs.
        self.packages = set(packages)
        self._installed = None if packages else installed_folders()
        self._functions: dict[int, _Function] = {}
        self._new: dict[str, list[int]] = {}
        self._case = 1
        self._monitoring: Any = getattr(sys, "monitoring", None)
        self._tool: int | None = None

    def arm(self) -> None:
        if self._monitoring:
            if self._tool is None:
                self._tool = self._claim_tool()
            self._monitoring.set_events(self._tool, self._monitoring.events.LINE)
        elif sys.gettrace() is None:
            sys.settrace(self._enter)
        else:
            raise OSError("a debugger or a coverage tool is tracing, and Python before 3.12 allows only one")

    def _claim_tool(self) -> int:
        """Register with `sys.monitoring`, and return our number there."""
        for tool in _TOOLS:
            if self._monitoring.get_tool(tool) is None:
                self._monitoring.use_tool_id(tool, "aifuzz")
                self._monitoring.register_callback(tool, self._monitoring.events.LINE, self._monitor)
                return tool
        raise OSError("other tools have taken all the places in sys.monitoring")

    def disarm(self) -> None:
        if self._tool is not None:
            self._monitoring.set_events(self._tool, 0)
        elif sys.gettrace() == self._enter:
            sys.settrace(None)

    def collect(self) -> dict[str, list[int]]:
        # Python takes a tracer out if it meets the recursion limit.
        if not self._monitoring and sys.gettrace() is None:
            self.arm()
        new, self._new = self._new, {}
        self._case += 1
        return new

    def _meet(self, frame: FrameType) -> _Function:
        """Decide whether a function that runs for the first time is watched."""
        code = frame.f_code
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        function = _Function(code, code.co_filename if self._is_watched(package, code.co_filename) else "")
        return self._functions.setdefault(id(code), function)

    def _is_watched(self, package: str, filename: str) -> bool:
        if filename.startswith("<"):  # Code that is generated for each case would be new each time.
            return False
        if package in self.packages:
            return True
        if self._installed is None or package in _OUR_PACKAGES:
            return False
        return not filename.startswith(self._installed)

    def _monitor(self, code: CodeType, line: int) -> Any:
        """Note a line for `sys.monitoring`, which then never reports it again."""
        function = self._functions.get(id(code)) or self._meet(sys._getframe(1))
        if function.file:
            self._new.setdefault(function.file, []).append(line)
        return self._monitoring.DISABLE

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Decide for `sys.settrace` whether the lines of this call are traced."""
        function = self._functions.get(id(frame.f_code)) or self._meet(frame)
        if not function.file:
            return None
        if function.case != self._case:
            function.case, function.patience = self._case, _PATIENCE
        return self._step if function.patience > 0 else None

    def _step(self, frame: FrameType, event: str, argument: Any) -> None:
        """Note a line for `sys.settrace`, and stop tracing a function that has shown nothing new for long."""
        if event == "line":
            function = self._functions[id(frame.f_code)]
            function.patience -= 1
            if frame.f_lineno not in function.seen:
                function.seen.add(frame.f_lineno)
                function.patience = _PATIENCE
                self._new.setdefault(function.file, []).append(frame.f_lineno)
            elif function.patience <= 0:
                frame.f_trace = None
