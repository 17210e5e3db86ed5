"""Defines what is recorded of one call of a pass, and saves such calls as a file of patterns."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from .....core import notices
from .....core.errors import UsageError
from .....core.units import counted
from .....programs.tvm_process import tvm_process
from .....remote.helper import HelperFailed
from ... import mined

_PROGRESS = 200


class PassCall(msgspec.Struct, frozen=True):
    """One run of a pass by a test."""

    name: str
    #: None for a pass that cannot be made again: a user's own, or one that takes a callback.
    arguments: dict[str, Any] | None
    #: As `tvm.ir.save_json` wrote it, before the pass.
    module: bytes
    changed: bool
    #: Whether the pass works on one dataflow block at a time.
    by_block: bool
    #: The test that ran it.
    origin: str

    @property
    def id(self) -> int:
        """The same for calls of one pass with the same arguments on the same module."""
        digest = hashlib.sha256(msgspec.json.encode([self.name, self.arguments]) + self.module).digest()
        return int.from_bytes(digest[:8])


def _cut(calls: Iterable[PassCall]) -> tuple[list[mined.PatternRecord], Counter[str]]:
    """Return the distinct patterns of these calls, and how many calls gave none, by reason."""
    patterns: dict[str, mined.PatternRecord] = {}
    lost: Counter[str] = Counter()
    with closing(tvm_process()) as tvm:
        distinct = {call.id: call for call in calls}
        for done, call in enumerate(distinct.values(), 1):
            if done % _PROGRESS == 0:
                notices.say(f"[{done}/{len(distinct)}] calls cut into patterns")
            try:
                cut = tvm.call(f"{__package__}.cutting", "patterns", msgspec.msgpack.encode(call))
            except HelperFailed as error:
                lost[str(error)[:100]] += 1
            else:
                patterns |= {
                    pattern.id: pattern
                    for pattern in msgspec.msgpack.decode(cut, type=list[mined.PatternRecord])
                }
    return list(patterns.values()), lost


def save(
    records: Iterable[PassCall], directory: Path, source: Path | str, shown: str, partial: bool = False
) -> list[str]:
    """Cut the records into patterns and store those. Return what to tell the user, or nothing if there are none.

    `source` names the file, and `shown` is how its label gives the source. With `partial`, the patterns of those
    tests of the source that did not run are kept.
    """
    patterns, lost = _cut(records)
    if not patterns:
        return []
    path = mined.path_for(directory, "relax", source)
    label = mined.PatternFileLabel(format="relax", source=shown, version=metadata.version("apache-tvm"))
    try:
        ran = {pattern.origin for pattern in patterns}
        earlier = mined.read_file(path) if partial and path.exists() else []
        mined.write(path, label, [*(pattern for pattern in earlier if pattern.origin not in ran), *patterns])
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    hits = [pattern for pattern in patterns if not pattern.near_miss]
    passes = counted(len({name for pattern in hits for name in pattern.passes}), "pass")
    return [
        f"recorded {counted(len(hits), 'pattern')} for {passes}, and {len(patterns) - len(hits):,} that "
        f"their pass leaves alone, in {path}",
        *(f"  left out {counted(count, 'call')}: {reason}" for reason, count in lost.most_common(8)),
    ]
