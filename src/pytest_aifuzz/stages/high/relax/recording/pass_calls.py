"""What is recorded of one call of a pass, and the way from such records to a file of patterns."""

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
    name: str
    #: None for a pass that cannot be made again: a user's own, or one that takes a callback.
    arguments: dict[str, Any] | None
    #: As `tvm.ir.save_json` wrote it, before the pass.
    module: bytes
    changed: bool
    by_block: bool
    origin: str

    @property
    def id(self) -> int:
        digest = hashlib.sha256(msgspec.json.encode([self.name, self.arguments]) + self.module).digest()
        return int.from_bytes(digest[:8])


def save(
    records: Iterable[PassCall], directory: Path, source: Path | str, shown: str, partial: bool = False
) -> list[str]:
    """Cut the records into patterns and store those. Returns what to tell the user, or nothing if there are none.

    With `partial`, the patterns of those tests of the source that did not run are kept.
    """
    patterns: list[mined.PatternRecord] = []
    lost: Counter[str] = Counter()
    with closing(tvm_process()) as tvm:
        distinct = {record.id: record for record in records}
        for done, record in enumerate(distinct.values(), 1):
            if done % _PROGRESS == 0:
                notices.say(f"[{done}/{len(distinct)}] calls cut into patterns")
            try:
                cut = tvm.call(f"{__package__}.cutting", "patterns", msgspec.msgpack.encode(record))
                patterns += msgspec.msgpack.decode(cut, type=list[mined.PatternRecord])
            except HelperFailed as error:
                lost[str(error)[:100]] += 1
    if not patterns:
        return []
    path = mined.path_for(directory, "relax", source)
    label = mined.PatternFileLabel(format="relax", source=shown, version=metadata.version("apache-tvm"))
    try:
        patterns = list({pattern.id: pattern for pattern in patterns}.values())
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
