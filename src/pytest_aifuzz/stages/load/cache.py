"""The instances that come with each library, recorded once for each of its releases."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from ...core import notices
from ...core.files import spool, write_atomically
from ...core.files.cache import folder, making
from ...core.files.versioned import UnreadableFile
from . import archive
from .archive import ArchiveLabel, InstanceArchive
from .instance import Instance
from .recording import BUILT_IN

_PROGRESS_SECONDS = 5
_LONGEST_SECONDS = 1800


@cache
def _recorder_hash() -> str:
    """A cache is stale once the code that records has changed."""
    here = Path(__file__).parent
    files = [here / "instance.py", *sorted((here / "recording").glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


def version_of(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "unknown"


def built_in(library: str) -> list[InstanceArchive]:
    """A source that cannot be recorded is named in a warning, and left out."""
    labels = (
        ArchiveLabel(library=library, version=version_of(library), source=source, recorder=_recorder_hash())
        for source in BUILT_IN[library]
    )
    return [found for label in labels if (found := _cached(label))]


def _read(path: Path, label: ArchiveLabel) -> InstanceArchive | None:
    with suppress(UnreadableFile):
        if (found := InstanceArchive.read(path)).label == label:
            return found
    return None


def _cached(label: ArchiveLabel) -> InstanceArchive | None:
    path = folder() / f"{label.library}-{label.version}-{label.source}-{label.recorder}.zip"
    if found := _read(path, label):
        return found
    with making(path):
        if found := _read(path, label):
            return found
        data, complete = _record(label, again=os.path.exists(path))
        try:
            if complete:
                write_atomically(path, data)
        except OSError as error:
            notices.warn(f"cannot keep the instances in {path.parent} ({error.strerror}); set AIFUZZ_CACHE")
        return InstanceArchive(data)


def _record(label: ArchiveLabel, again: bool) -> tuple[bytes, bool]:
    """In a process of its own: importing torch's tests changes torch for good."""
    name = f"{label.source} of {label.library} {label.version}"
    notices.say(f"recording the {name}, {'because the cache is damaged' if again else 'once'}")
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path))),
        "KERAS_BACKEND": "torch",
    }
    with tempfile.TemporaryDirectory(prefix="aifuzz-") as scratch, tempfile.TemporaryFile() as log:
        path = Path(scratch, "spool")
        command = [
            sys.executable,
            "-P",
            "-m",
            f"{__package__}.recording",
            label.library,
            label.source,
            str(path),
        ]
        with subprocess.Popen(
            command, cwd=scratch, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process:
            try:
                for _ in range(_LONGEST_SECONDS // _PROGRESS_SECONDS):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_PROGRESS_SECONDS)
                        break
                    notices.say(f"recording the {name}: {spool.count(path):,} instances")
            finally:
                process.kill()
        instances = list(spool.read(path, Instance))
        log.seek(0)
        last_words = log.read()[-2000:].decode(errors="replace").strip().rpartition("\n")[2]
    if process.returncode:
        cause = last_words if process.returncode > 0 else f"killed by signal {-process.returncode}"
        notices.warn(
            f"cannot record {'all of ' * bool(instances)}the {name}, and the other sources go on: {cause}"
        )
    else:
        notices.say(f"recorded {len(instances):,} instances of {len({i.op for i in instances})} operators")
    return archive.encode(label, instances), not process.returncode
