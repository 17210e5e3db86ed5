"""Runs one compiler in an isolated child, for the commands and the benchmarks, which have no test body.

Run as a module, this is the new interpreter for systems that cannot fork safely.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgspec

from ..core import registry
from ..core.backend import Backend, Setup
from ..core.case import Case
from ..core.errors import UsageError
from ..core.installation.built_ins import DEFAULT_FORMAT
from ..core.settings import Limits
from ..core.target import FuzzTarget
from ..isolation import fork_server
from ..isolation.child import Workload
from ..isolation.runners import IsolatedRunner
from ..oracles.compiler import Compiler
from ..results.known import Issue
from .run import Engine

#: As a case's origin, these make the child fail on purpose after the compiler has run.
CRASH, HANG, SELF_TEST = "doctor: crash", "doctor: hang", "doctor: self-test"


def _body(compiler: Compiler, drills: bool, case: Case) -> None:
    """Check a case on the compiler. With `drills`, fail on purpose if its origin says so."""
    compiler.check(case)
    if drills and case.origin == SELF_TEST:
        compiler._backend.self_test()
    if drills and case.origin == CRASH:
        import ctypes

        ctypes.string_at(0)
    while drills and case.origin == HANG:
        pass


def _job(backend: Backend, drills: bool) -> Workload:
    # A user's model is judged whole or not at all.
    return Workload(partial(_body, Compiler(backend, trim=False), drills), backend)


@contextmanager
def isolated(
    backend: Backend, limits: Limits, format: str = DEFAULT_FORMAT, drills: bool = False
) -> Iterator[IsolatedRunner]:
    """Return a runner that checks whole programs on a compiler, or raise `UsageError` if it lacks the format."""
    if format not in backend.formats:
        raise UsageError(
            f"{backend.name} does not take {format}; valid choices: {', '.join(backend.formats)}"
        )
    backend.prepare(format)
    orders = msgspec.json.encode((backend.name, backend._setup, format, drills)).decode()
    command = fork_server.Command([sys.executable, "-P", "-m", __name__, orders], os.environ, Path.cwd())
    with closing(
        IsolatedRunner(_job(backend, drills), limits, command=command, harmless_threads=0)
    ) as runner:
        yield runner


def compiler_engine(target: FuzzTarget, directory: Path, issues: Sequence[Issue] = ()) -> Engine:
    """Return an engine that checks whole programs on the target's compiler, and keeps findings in `directory`."""
    assert target.backend
    new_runner = partial(isolated, target.backend, target.limits, target.format)
    return Engine(target, new_runner, directory, issues=issues)


if __name__ == "__main__":
    name, setup, kind, with_drills = msgspec.json.decode(sys.argv[1], type=tuple[str, Setup, str, bool])
    loaded = registry.load_backend(name, setup)
    loaded.load()
    loaded.prepare(kind)
    fork_server.serve_children(_job(loaded, with_drills))
