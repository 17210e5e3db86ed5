"""Runs a test suite with a library instrumented, each file in a process of its own."""

from __future__ import annotations

import multiprocessing
import os
import re
import runpy
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import UsageError
from ..core.files import spool
from ..core.units import format_duration
from ..isolation.reaper import Reaper
from ..stages.high.relax.recording.pass_calls import PassCall
from ..stages.load.instance import Instance

_TEST_FILES = ("test_*.py", "*_test.py")
_SKIPPED_FOLDERS = {"__pycache__", "build", "node_modules", "site-packages", "third_party", "venv"}
#: pytest's statuses for tests that passed, failed, or were not there. The others mean that it could not run them.
_RAN = (0, 1, 5)


class FileRecords(NamedTuple):
    file: Path
    #: Operator instances, or for TVM calls of passes.
    records: list[Any]
    #: Why the file did not run to its end, or "".
    problem: str


def _recorder(library: str) -> str:
    return f"pytest_aifuzz.stages.{'high.relax.recording.instrumentation' if library == 'tvm' else f'load.recording.{library}'}"


def _tests_of_passes(checkout: Path) -> list[Path]:
    """The rest of a TVM checkout's tests would take hours, and run no Relax pass of their own."""
    files = sorted((checkout / "tests" / "python" / "relax").glob("test_*.py"))
    return [
        f
        for f in files
        if "transform" in f.name or re.search(rb"from tvm.relax.transform import", f.read_bytes())
    ]


def find_files(path: Path, library: str) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UsageError(f"{path} does not exist")
    if library == "tvm" and (found := _tests_of_passes(path)):
        return found
    patterns = (*_TEST_FILES, *["*.onnx"] * (library == "onnx"))
    found = []
    for folder, children, names in os.walk(path):
        children[:] = [name for name in children if name[0] != "." and name not in _SKIPPED_FOLDERS]
        found += [Path(folder, name) for name in names if any(Path(name.lower()).match(p) for p in patterns)]
    if not found:
        raise UsageError(f"{path} has no files named like {' or '.join(patterns)}")
    return sorted(found)


def _graft(library: str, file: Path) -> bool:
    """Whether the file is inside a checkout's package. If so, the installed package gets its other tests too."""
    root = next((p for p in file.parents if p.name == library and (p / "__init__.py").exists()), None)
    for folder in (p for p in file.parents if root and p.is_relative_to(root)):
        if root and (package := sys.modules.get(".".join(folder.relative_to(root.parent).parts))):
            package.__path__.append(str(folder))
    return root is not None


def _work(library: str, file: Path, path: Path) -> None:
    """The library is imported already, so a checkout's tests run against the installed release."""
    os.setsid()
    with path.with_suffix(".log").open("wb") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    kept = spool.Spool(path, file.name)
    import_module(_recorder(library)).record(kept)
    try:
        if file.suffix.lower() == ".onnx":
            import_module("onnx").load(file, format="protobuf")
        else:
            inside = _graft(library, file)
            sys.path.append(os.getcwd())
            sys.argv = ["pytest", str(file), "-q", "--tb=line", "-p", "no:cacheprovider", "-p", "no:aifuzz"]
            sys.argv += ["-o", "addopts=", *["--import-mode=importlib"] * inside]
            # With this set, TVM's own conftest.py installs a hook for downloads.
            os.environ.pop("CI", None)
            runpy.run_module("pytest", run_name="__main__")
    except SystemExit as exit:
        status = 0 if exit.code in _RAN else 1
    else:
        status = 0
    kept.at_end()
    sys.stdout.flush()
    # A thread that a test left behind must not keep the process alive.
    os._exit(status)


def _problem(process: BaseProcess, log: Path, timeout: float) -> str:
    if process.exitcode is None:
        return f"it did not end within {format_duration(timeout)}"
    if process.exitcode <= 0:
        return f"it was killed by signal {-process.exitcode}" if process.exitcode else ""
    lines = ["", *log.read_text(errors="replace").strip().splitlines()[-200:]]
    error = next((line for line in reversed(lines) if "Error" in line), lines[-1])
    return f"it could not be run: {error.removeprefix('E').strip()[:200] or f'status {process.exitcode}'}"


def mine(library: str, files: Sequence[Path], jobs: int, timeout: float) -> Iterator[FileRecords]:
    """A file that crashes or hangs keeps what it had recorded until then."""
    os.environ.update(KERAS_BACKEND="torch", OMP_NUM_THREADS="1", PYTHONDONTWRITEBYTECODE="1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([_recorder(library), __name__])
    waiting = deque(enumerate(files))
    running: dict[BaseProcess, tuple[Path, Path, float]] = {}
    with tempfile.TemporaryDirectory(prefix="aifuzz-") as scratch, closing(Reaper()) as reaper:
        while waiting or running:
            while waiting and len(running) < jobs:
                number, file = waiting.popleft()
                path = Path(scratch, str(number))
                (started := context.Process(target=_work, args=(library, file.absolute(), path))).start()
                assert started.pid
                reaper.watch(started.pid)
                running[started] = file, path, time.monotonic() + timeout
            wait([process.sentinel for process in running], 0.5)
            for process, (file, path, deadline) in list(running.items()):
                if process.exitcode is not None or time.monotonic() > deadline:
                    problem = "it did not start"
                    with suppress(OSError):
                        problem = _problem(process, path.with_suffix(".log"), timeout)
                    reaper.kill(process.pid or 0)
                    process.join()
                    del running[process]
                    yield FileRecords(
                        file, [*spool.read(path, PassCall if library == "tvm" else Instance)], problem
                    )
