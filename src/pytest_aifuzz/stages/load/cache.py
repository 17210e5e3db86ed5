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
from ...core.files.cache import Incomplete, cached, code_hash
from ...programs import calls, keras, onnx, torch
from . import archive, instance, recording
from .archive import ArchiveLabel, InstanceArchive

_PROGRESS_SECONDS = 5
_LONGEST_SECONDS = 1800
#: By library, the packages with which its recorders turn tests into programs.
_PROGRAM_CODE = {"onnx": (onnx,), "torch": (calls, torch), "keras": (calls, torch, keras)}


def version_of(library: str) -> str:
    """Return the release of a library, or "unknown" if it is not installed as a distribution."""
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "unknown"


def built_in(library: str) -> list[InstanceArchive]:
    """Return an archive for each source of a library. One that cannot be recorded in full is named in a warning."""
    version, code = version_of(library), (archive, instance, recording, *_PROGRAM_CODE[library])
    archives = []
    for source in recording.BUILT_IN[library]:
        label = ArchiveLabel(library=library, version=version, source=source, recorder=code_hash(code))
        make = partial(_record, label)
        archives.append(
            cached(
                f"{library}-{source}.zip", versions=[version], code=code, make=make, decode=InstanceArchive
            )
        )
    return archives


def _record(label: ArchiveLabel, reason: str) -> bytes:
    """Return the archive of one source, or raise `Incomplete` with as much of it as there is."""
    name = f"{label.source} of {label.library} {label.version}"
    notices.say(f"recording the {name}, {reason}")
    with tempfile.TemporaryDirectory(prefix="aifuzz-") as folder, tempfile.TemporaryFile() as log:
        path = Path(folder, "spool")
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
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path))),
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
