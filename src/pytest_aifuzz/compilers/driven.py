"""A backend whose calls into the compiler sit in one module, which can run in any interpreter."""

from __future__ import annotations

import copy
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import cache, cached_property
from types import ModuleType
from typing import Any, NoReturn

from ..core.backend import Backend, CoverageProbes
from ..core.case import Array, Case, definition
from ..core.context import EXPORT, RunContext
from ..core.errors import HarnessError, RemoteError, UsageError
from ..core.format import format_of, load_format
from ..core.pipeline import Build, Pipeline, RunPlan
from ..remote import reuse
from ..remote.helper import START_SECONDS
from ..remote.interpreter import InterpreterDied, RemoteInterpreter
from .route import Route


@cache
def trivial_onnx() -> bytes:
    """Return a model on which a driver can ask its compiler which passes there are."""
    case = load_format("onnx").trivial()
    return format_of(case).encode(case.program)


class DrivenBackend(Backend):
    """A backend that calls its compiler through a driver, here or in another interpreter.

    The driver is a module that imports only the standard library at its top, and defines:

    - `load()`: import the compiler without running it, and return the versions, its own first;
    - `passes(options)`: the names that may be disabled;
    - `run(program, inputs, options, disabled, trace)`: return the outputs;
    - `compiled`, with the same arguments, if the backend has a production pipeline: return the function that
      `remote.reuse.run_in_turn` executes.
    """

    driver: ModuleType
    #: The ways in for programs that are neither ONNX nor exported to it.
    routes: Sequence[Route] = ()
    _other_interpreters = True
    #: Slow modules that the compiler imports wherever they are installed, but does not need for ONNX.
    unneeded_modules: Sequence[str] = ()

    _interpreter: RemoteInterpreter | None = None
    _versions: dict[str, str] | None = None
    #: Set if it only gives a second opinion. Nobody else watches it then, and its death is an ordinary error.
    _call_timeout: float | None = None

    def installed(self) -> bool:
        return self._python is not None or super().installed()

    def versions(self) -> dict[str, str]:
        if self._versions is None:
            self._versions = self.inquire("load")
        return self._versions or {}

    def inquire(self, function: str, *arguments: Any) -> Any:
        """Call a function of the driver that does not compile, and leave no process behind."""
        if self._python is None:
            try:
                return getattr(self.driver, function)(*arguments)
            except Exception as error:
                raise HarnessError(f"the installation of {self.name} is broken: {error}") from error
        try:
            return self._call_once(self._python, function, *arguments)
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UsageError(
                f"cannot run {self.name} with the interpreter {self._python}: {cause}"
            ) from error

    def _call_once(self, python: str, function: str, *arguments: Any) -> Any:
        timeout = self._call_timeout or START_SECONDS
        with closing(RemoteInterpreter(python, self.driver, timeout)) as interpreter:
            return interpreter.call(function, *arguments)

    def load(self) -> None:
        self.versions()

    def prepare(self, format: str) -> None:
        super().prepare(format)
        for route in self.routes:
            if route.format == format and self._python is None:
                load_format(format).prepare(route.export)
                route.prepare()

    def route_pipelines(self, format: str, **options: Any) -> list[Pipeline]:
        """Return a pipeline for each route of a format. `options` go to the route's function as keywords."""
        return [Pipeline(r.name, options, export=r.export) for r in self.routes if r.format == format]

    def _route(self, format: str, pipeline: Pipeline) -> Route:
        return next(route for route in self.routes if (route.format, route.name) == (format, pipeline.name))

    def _route_script(self, case: Case, pipeline: Pipeline) -> str | None:
        return self._route(case.format, pipeline).script(pipeline.options)

    def start(self) -> None:
        if self._python and self._interpreter is None:
            self._interpreter = RemoteInterpreter(self._python, self.driver, self._call_timeout)
            if self._call_timeout and self.unneeded_modules:  # It is only ever asked about ONNX.
                self._call("hide_modules", self.unneeded_modules)
            self._call("load")

    def close(self) -> None:
        for other in self._other_builds.values():
            other.close()
        if self._interpreter:
            self._interpreter.close()
            self._interpreter = None

    @cached_property
    def _other_builds(self) -> dict[Build, DrivenBackend]:
        return {}

    def _build(self, build: Build) -> Backend:
        if build is Build.CHANGE or not self._setup.base:
            return self
        if build not in self._other_builds:
            # A copy keeps what `load` has made of the options.
            other = copy.copy(self)
            other._python = self._setup.base if build is Build.BASE else self._python or sys.executable
            other._interpreter = other._versions = None
            other._other_builds = {}
            self._other_builds[build] = other
        return self._other_builds[build]

    def _try_out(self) -> None:
        if "onnx" not in self.formats:
            return
        case, trial = load_format("onnx").trivial(), copy.copy(self)
        trial._run_apart(START_SECONDS)
        try:
            trial.run(case, trial._plainest(case), RunContext())
        except (RemoteError, OSError) as error:
            problem = f"{self.name} cannot run a trivial program with the interpreter {self._python}"
            raise UsageError(f"{problem}: {error}") from error
        finally:
            trial.close()

    def _run_apart(self, timeout: float) -> bool:
        self._python = self._python or sys.executable
        self._call_timeout = timeout
        if self._interpreter:
            self._interpreter.timeout = timeout
        return True

    def _remote_probes(self) -> CoverageProbes | None:
        return _RemoteProbes(self) if self._python else None

    def passes(self, pipeline: Pipeline) -> Sequence[str]:
        return [] if pipeline.export else list(self._call("passes", pipeline.options))

    def run(self, case: Case, pipeline: Pipeline, trace: RunContext) -> list[Array]:
        if pipeline.export:
            route = self._route(case.format, pipeline)
            if self._python is None:
                return route.run(case, pipeline.options, trace)
            trace.phase(EXPORT)
            source = f"{format_of(case).script(case)}\n{route.script(pipeline.options, phases=True)}"
            return list(self._call("run_script", source, case.inputs, trace=trace))
        program = format_of(case).encode(definition(case))
        return list(self._call("run", program, case.inputs, pipeline.options, pipeline.disabled, trace=trace))

    def _run_in_turn(
        self, case: Case, pipeline: Pipeline, plan: RunPlan, trace: RunContext
    ) -> list[tuple[list[Array], int]]:
        program = format_of(case).encode(definition(case))
        arguments = (program, plan._asdict(), pipeline.options, pipeline.disabled)
        if self._python is None:
            results = reuse.compile_and_run_in_turn(self.driver.compiled, *arguments, trace)
        else:
            results = self._call("run_in_turn", *arguments, trace=trace)
        return [(outputs, count) for outputs, count in results]

    def _call(self, function: str, *arguments: Any, trace: RunContext | None = None) -> Any:
        """Call a function of the driver, in the interpreter that the compiler runs in."""
        if self._python is None:
            if trace:
                arguments = (*arguments, trace)
            return getattr(self.driver, function)(*arguments)
        self.start()
        assert self._interpreter
        try:
            return self._interpreter.call(function, *arguments, trace=trace)
        except InterpreterDied as died:
            self.close()
            if self._call_timeout:
                raise RemoteError(str(died)) from died
            _die_like(died.status)


def _die_like(status: int) -> NoReturn:
    """End this process as the compiler's has ended, so that whoever watches it sees what the compiler did."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


class _RemoteProbes:
    """The coverage probes in the compiler's own interpreter. If that cannot load them, every signal is missing."""

    def __init__(self, backend: DrivenBackend) -> None:
        from ..coverage import probes

        self._call = backend._call
        self._signals: Sequence[str] = ()
        self._problem = ""
        try:
            self._call("load_probes", probes.__file__, backend.code())
        except RemoteError as error:
            self._problem = f"the interpreter {backend._python} cannot load the probes: {error}"

    def watch(self, signals: Sequence[str]) -> None:
        self._signals = signals
        if not self._problem:
            self._call("watch_probes", signals)

    def collect(self) -> tuple[dict[str, list[int]], dict[str, str], bool]:
        if self._problem:
            return {}, dict.fromkeys(self._signals, self._problem), False
        reached, missing, disturbed = self._call("collect_probes")
        return reached, missing, disturbed
