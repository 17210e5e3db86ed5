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
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import UsageError, choose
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
    """What one file of tests has given."""

    file: Path
    #: Operator instances, or for TVM calls of passes.
    records: list[Any]
    #: Why the file did not run to its end, or "".
    problem: str


def _tests_of_passes(checkout: Path) -> list[Path]:
    """Return the tests of Relax passes in a TVM checkout. The rest would take hours, and run no pass of their own."""
    files = sorted((checkout / "tests" / "python" / "relax").glob("test_*.py"))
    return [
        f
        for f in files
        if "transform" in f.name or re.search(rb"from tvm.relax.transform import", f.read_bytes())
    ]


class MinedLibrary(NamedTuple):
    """What it takes to mine the tests of one library."""

    #: The module whose `record(spool)` instruments the library. Importing it imports the library.
    recorder: str
    #: What that adds to the spool.
    record_type: type[Instance | PassCall] = Instance
    #: The names of the files to take from a folder.
    file_patterns: tuple[str, ...] = _TEST_FILES
    #: If only a few tests of the library's own checkout are worth running, it finds those.
    find_in_checkout: Callable[[Path], list[Path]] | None = None


LIBRARIES = {
    "onnx": MinedLibrary("pytest_aifuzz.stages.load.recording.onnx", file_patterns=(*_TEST_FILES, "*.onnx")),
    "torch": MinedLibrary("pytest_aifuzz.stages.load.recording.torch"),
    "keras": MinedLibrary("pytest_aifuzz.stages.load.recording.keras"),
    "tvm": MinedLibrary(
        "pytest_aifuzz.stages.high.relax.recording.instrumentation",
        PassCall,
        find_in_checkout=_tests_of_passes,
    ),
}


def find_files(path: Path, library: str) -> list[Path]:
    """Return the files to mine at or below `path`. Raise `UsageError` if there are none."""
    entry = LIBRARIES[choose("library", library, LIBRARIES)]
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UsageError(f"{path} does not exist")
    if entry.find_in_checkout and (found := entry.find_in_checkout(path)):
        return found
    found, patterns = [], entry.file_patterns
    for folder, children, names in os.walk(path):
        children[:] = [name for name in children if name[0] != "." and name not in _SKIPPED_FOLDERS]
        found += [Path(folder, name) for name in names if any(Path(name.lower()).match(p) for p in patterns)]
    if not found:
        raise UsageError(f"{path} has no files named like {' or '.join(patterns)}")
    return sorted(found)


def _extend_installed_package(library: str, file: Path) -> bool:
    """If the file is inside a checkout's package, let the installed one import its neighbours. Return whether it is."""
    root = next((p for p in file.parents if p.name == library and (p / "__init__.py").exists()), None)
    if root is None:
        return False
    for folder in file.parents:
        if not folder.is_relative_to(root):
            break
        if package := sys.modules.get(".".join(folder.relative_to(root.parent).parts)):
            package.__path__.append(str(folder))
    return True


def _run_pytest(library: str, file: Path) -> None:
    """Run one file of tests in this process. It ends by raising `SystemExit`."""
    sys.argv = [
        "pytest",
        str(file),
        "-q",
        "--tb=line",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:aifuzz",
        "-o",
        "addopts=",
    ]
    if _extend_installed_package(library, file):
        sys.argv.append("--import-mode=importlib")
    sys.path.append(os.getcwd())
    # With this set, TVM's own conftest.py installs a hook for downloads.
    os.environ.pop("CI", None)
    runpy.run_module("pytest", run_name="__main__")


def _record_file(library: str, file: Path, spool_path: Path) -> None:
    """Run one file in this child, with the library instrumented, and exit.

    The library is imported already, so a checkout's tests run against the installed release.
    """
    os.setsid()
    with spool_path.with_suffix(".log").open("wb") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    kept = spool.Spool(spool_path, file.name)
    import_module(LIBRARIES[library].recorder).record(kept)
    try:
        if file.suffix.lower() == ".onnx":
            import_module("onnx").load(file, format="protobuf")
        else:
            _run_pytest(library, file)
    except SystemExit as exit:
        status = 0 if exit.code in _RAN else 1
    else:
        status = 0
    kept.at_end()
    sys.stdout.flush()
    # A thread that a test left behind must not keep the process alive.
    os._exit(status)


def _problem(process: BaseProcess, log: Path, timeout: float) -> str:
    """Return why a child did not run its file to the end, or "" if it did."""
    if process.exitcode is None:
        return f"it did not end within {format_duration(timeout)}"
    if process.exitcode <= 0:
        return f"it was killed by signal {-process.exitcode}" if process.exitcode else ""
    lines = ["", *log.read_text(errors="replace").strip().splitlines()[-200:]]
    error = next((line for line in reversed(lines) if "Error" in line), lines[-1])
    return f"it could not be run: {error.removeprefix('E').strip()[:200] or f'status {process.exitcode}'}"


def mine(library: str, files: Sequence[Path], jobs: int, timeout: float) -> Iterator[FileRecords]:
    """Yield the records of each file as it ends. One that crashes or hangs keeps what it had recorded until then."""
    entry = LIBRARIES[library]
    os.environ.update(KERAS_BACKEND="torch", OMP_NUM_THREADS="1", PYTHONDONTWRITEBYTECODE="1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([entry.recorder, __name__])
    waiting = deque(enumerate(files))
    running: dict[BaseProcess, tuple[Path, Path, float]] = {}
    with tempfile.TemporaryDirectory(prefix="aifuzz-") as scratch, closing(Reaper()) as reaper:
        while waiting or running:
            while waiting and len(running) < jobs:
                number, file = waiting.popleft()
                path = Path(scratch, str(number))
                started = context.Process(target=_record_file, args=(library, file.absolute(), path))
                started.start()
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
                    yield FileRecords(file, [*spool.read(path, entry.record_type)], problem)
