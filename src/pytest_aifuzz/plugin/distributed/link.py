"""How the process that runs an item talks to the one that coordinates the run."""

from __future__ import annotations

import os
import queue
import shutil
import signal
import tempfile
import time
from pathlib import Path
from typing import Protocol

import msgspec
import pytest
from msgspec.structs import replace

from ...core.events import Event
from ...core.files import seen_from
from ...core.files.result_directory import ResultDirectory
from ...core.finding import StoredFinding
from ...coverage.change.reading import Change
from ...results.known import Issue
from .exchange import Exchange, FileBundle

RUN_CONFIG = "aifuzz_briefing"
CHANNEL = "aifuzz_channel"
#: Only a worker on another machine has this.
BUNDLE = "aifuzz_parcel"
#: In place of a reply, this tells a worker that the run is cancelled.
CANCEL = b""
_SYNC_SECONDS = 5.0


class ControllerPaths(msgspec.Struct, frozen=True):
    """The controller's paths. Only these mean anything to whoever reads the results."""

    directory: str
    root: str
    working: str

    def shown(self, path: Path) -> str:
        return seen_from(Path(self.working), path)


class RunConfig(msgspec.Struct, frozen=True):
    """What is decided once, so that every process collects the same items and draws the same cases."""

    seed: int
    shards: int
    home: ControllerPaths
    #: The findings to replay.
    saved: list[StoredFinding] = []
    issues: list[Issue] = []
    #: By test and operator, the recorded instances that earlier runs have covered.
    covered: dict[str, dict[str, list[int]]] = {}
    change: Change | None = None


class Begin(msgspec.Struct, tag=True):
    """An item starts."""

    test: str
    replay: bool
    #: The seconds for which it has waited for a cache. They count as start-up.
    waited: float = 0.0


class Events(msgspec.Struct, tag=True):
    """What has happened in an item since its last message."""

    batch: list[Event]


class End(msgspec.Struct, tag=True):
    """An item has ended."""

    test: str
    #: How many of the test's shards are selected, or 0 for a replay.
    shards: int
    seconds: float
    judged: int
    #: By finding that the item met, the node id that would replay it.
    replays: dict[str, str]


class Notice(msgspec.Struct, tag=True):
    """A line of progress, or a warning."""

    text: str
    warning: bool
    #: It is a usage error, which decides the exit status.
    misuse: bool = False


class SyncRequest(msgspec.Struct, tag=True):
    """Carries the new results of a worker on another machine, and asks for those of the others."""

    bundle: FileBundle
    findings_only: bool
    #: The item ends.
    last: bool


WorkerMessage = Begin | Events | End | Notice | SyncRequest


class Reply(msgspec.Struct):
    """The coordinator's answer to any message."""

    #: A duration and not a time, so that clocks need not agree.
    seconds_left: float | None = None
    go_on: bool = True
    #: The item was the test's last shard, and none of them judged a case.
    judged_nothing: bool = False
    #: Findings that another item has shown in full already.
    shown: list[str] = []
    #: By those of its findings that are listed as another, the id of that.
    joined: dict[str, str] = {}
    bundle: FileBundle | None = None


class Link(Protocol):
    """An item's way to the coordinator, which may be in this process or in xdist's controller."""

    def ask(self, message: WorkerMessage) -> Reply:
        """Send a message, and wait for the reply."""

    def saved(self) -> None:
        """Say that a finding has been written, and must outlast this worker."""


class WorkerLink:
    """An xdist worker's end of a channel of our own, which carries news while an item is still running."""

    def __init__(self, config: pytest.Config) -> None:
        given = config.workerinput  # type: ignore[attr-defined]
        self._channel = given.pop(CHANNEL)
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._fuzzing = self._cancelled = self._closed = False
        self._channel.setcallback(self._receive, endmarker=None)
        self.run_config = msgspec.msgpack.decode(given.pop(RUN_CONFIG), type=RunConfig)
        #: Where this worker keeps findings and corpora.
        self.directory = Path(self.run_config.home.directory)
        self._exchange: Exchange | None = None
        self._synced = time.monotonic()
        if BUNDLE in given:
            scratch = tempfile.mkdtemp(prefix="aifuzz-")
            config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
            self._copy_to(Path(scratch), msgspec.msgpack.decode(given.pop(BUNDLE), type=FileBundle))

    def _copy_to(self, directory: Path, bundle: FileBundle) -> None:
        """Work in a private copy of the controller's result directory, which is made from `bundle`."""
        self.directory, self._exchange = directory, Exchange(directory)
        if problems := self._exchange.receive(bundle):
            raise pytest.UsageError(f"aifuzz: {problems[0]}")
        for place, stored in enumerate(self.run_config.saved):
            if stored.path:
                folder = ResultDirectory(directory).finding(Path(stored.path).name)
                self.run_config.saved[place] = replace(stored, path=str(folder))

    def _receive(self, reply: bytes | None) -> None:
        """Take what the controller has sent, on the channel's thread. None says that the channel is closed."""
        if reply != CANCEL:
            self._closed = reply is None
            self._replies.put(reply)
        # Once the controller is gone, xdist would let this worker run on for several seconds.
        is_orphaned = self._closed and self._fuzzing
        if not self._cancelled and (reply == CANCEL or is_orphaned):
            self._cancelled = True
            # A job that a shell script starts in the background ignores SIGINT.
            is_ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            os.kill(os.getpid(), signal.SIGTERM if is_ignored else signal.SIGINT)

    def ask(self, message: WorkerMessage) -> Reply:
        if not isinstance(message, Notice):
            if isinstance(message, End) or time.monotonic() > self._synced + _SYNC_SECONDS:
                self._synced = time.monotonic()
                self._sync(findings_only=False, last=isinstance(message, End))
            self._fuzzing = not isinstance(message, End)
        return self._send(message)

    def saved(self) -> None:
        self._sync(findings_only=True)

    def _sync(self, findings_only: bool, last: bool = False) -> None:
        """Exchange new results with the controller, if this worker does not share its disk."""
        if self._exchange:
            reply = self._send(SyncRequest(self._exchange.bundle(findings_only), findings_only, last))
            for problem in self._exchange.receive(reply.bundle or FileBundle()):
                self._send(Notice(f"on a worker: {problem}", warning=True))

    def _send(self, message: WorkerMessage) -> Reply:
        """Send a message and wait for the reply. If the controller is gone, end as Ctrl-C would."""
        try:
            self._channel.send(msgspec.msgpack.encode(message))
        except OSError:
            raise KeyboardInterrupt from None
        reply = None if self._closed else self._replies.get()
        if reply is None:
            raise KeyboardInterrupt
        return msgspec.msgpack.decode(reply, type=Reply)
