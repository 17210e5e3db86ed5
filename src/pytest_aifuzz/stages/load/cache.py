"""The instances that come with each library, recorded once for each of its releases."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import IO

from ...core import notices
from ...core.files import spool
from ...core.files.cache import Entry, Incomplete, cached, code_hash
from ...core.installation.import_path import python_path
from ...programs import calls, keras, onnx, torch
from . import archive, instance, recording
from .archive import ArchiveLabel, InstanceArchive

_PROGRESS_SECONDS = 5
_LONGEST_SECONDS = 1800
_RECORDING = "-recording-"
#: By library, the packages with which its recorders turn tests into programs.
_PROGRAM_CODE = {"onnx": (onnx,), "torch": (calls, torch), "keras": (calls, torch, keras)}


def version_of(library: str) -> str:
    """Return the release of a library, or "unknown" if it is not installed as a distribution."""
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "unknown"


def entries(library: str) -> list[Entry]:
    """Return where each source of a library is cached."""
    code = (archive, instance, recording, *_PROGRAM_CODE[library])
    return [
        Entry(f"{library}-{source}.zip", [version_of(library)], code)
        for source in recording.BUILT_IN[library]
    ]


def built_in(library: str) -> list[InstanceArchive]:
    """Return an archive for each source of a library. One that cannot be recorded in full is named in a warning."""
    archives = []
    for source, entry in zip(recording.BUILT_IN[library], entries(library), strict=True):
        label = ArchiveLabel(
            library=library, version=version_of(library), source=source, recorder=code_hash(entry.code)
        )
        archives.append(cached(entry, make=partial(_record, label, entry), decode=InstanceArchive))
    return archives


def spools(library: str) -> list[Path]:
    """Return the files into which any process is recording the library at present."""
    paths = [entry.path for entry in entries(library)]
    return [found for path in paths for found in path.parent.glob(f"{path.stem}{_RECORDING}*/spool")]


def _scratch_folder(entry: Entry) -> tempfile.TemporaryDirectory[str]:
    """Return a folder to record into. It is beside the entry if that is possible, so that `spools` finds it."""
    path = entry.path
    parent = path.parent if os.access(path.parent, os.W_OK) and path.parent.is_dir() else None
    return tempfile.TemporaryDirectory(prefix=f"{path.stem}{_RECORDING}", dir=parent)


def _record(label: ArchiveLabel, entry: Entry, reason: str) -> bytes:
    """Return the archive of one source, or raise `Incomplete` with as much of it as there is."""
    name = f"{label.source} of {label.library} {label.version}"
    notices.say(f"recording the {name}, {reason}")
    with _scratch_folder(entry) as folder, tempfile.TemporaryFile() as log:
        path = Path(folder, "spool").absolute()
        status = _run_recorder(label, name, path, log)
        instances = list(spool.read(path, instance.Instance))
        log.seek(0)
        last_line = log.read()[-2000:].decode(errors="replace").strip().rpartition("\n")[2]
    if status:
        cause = last_line if status > 0 else f"killed by signal {-status}"
        lost = f"all of the {name}" if instances else f"the {name}"
        notices.warn(f"cannot record {lost}, and the other sources go on: {cause}")
        raise Incomplete(archive.encode(label, instances))
    notices.say(f"recorded {len(instances):,} instances of {len({i.op for i in instances})} operators")
    return archive.encode(label, instances)


def _run_recorder(label: ArchiveLabel, name: str, path: Path, log: IO[bytes]) -> int:
    """Record a source into the spool at `path`, and return the exit status.

    That takes a process of its own, since importing torch's tests changes torch for good.
    """
    command = [sys.executable, "-P", "-m", recording.__name__, label.library, label.source, str(path)]
    environment = {
        **os.environ,
        "PYTHONPATH": python_path(),
        "KERAS_BACKEND": "torch",
    }
    with subprocess.Popen(
        command, cwd=path.parent, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
    ) as process:
        try:
            for _ in range(_LONGEST_SECONDS // _PROGRESS_SECONDS):
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_PROGRESS_SECONDS)
                notices.say(f"recording the {name}: {spool.count(path):,} instances")
        finally:
            process.kill()
    return process.returncode
