"""How the process that runs an item talks to the one that coordinates the run."""

from __future__ import annotations

import os
import queue
import signal
from typing import Any, Protocol

import msgspec
import pytest

from ..campaign.known import Issue
from ..core.finding import Stored
from ..core.tally import Update

BRIEFING = "aifuzz_briefing"
CHANNEL = "aifuzz_channel"


class Briefing(msgspec.Struct, frozen=True):
    """What is decided once, so that every process collects the same items and draws the same cases."""

    seed: int
    shards: int
    #: The findings to replay.
    saved: list[Stored] = []
    issues: list[Issue] = []
    #: By test and operator, the recorded instances that earlier runs have covered.
    covered: dict[str, dict[str, list[int]]] = {}

    @classmethod
    def of_worker(cls, config: Any) -> Briefing:
        return msgspec.json.decode(config.workerinput[BRIEFING], type=cls)


class Begin(msgspec.Struct, tag=True):
    replay: bool


class Progress(msgspec.Struct, tag=True):
    update: Update


class End(msgspec.Struct, tag=True):
    test: str
    #: How many of the test's shards are selected, or 0 for a replay.
    shards: int
    seconds: float
    judged: int
    #: By finding that the item met, the node id that would replay it.
    replays: dict[str, str]


class Notice(msgspec.Struct, tag=True):
    text: str
    warning: bool


Message = Begin | Progress | End | Notice


class Reply(msgspec.Struct):
    #: A duration and not a time, so that clocks need not agree.
    seconds_left: float | None = None
    go_on: bool = True
    #: The item was the test's last shard, and none of them judged a case.
    judged_nothing: bool = False
    #: Findings that another item has shown in full already.
    shown: list[str] = []


class Link(Protocol):
    def ask(self, message: Message) -> Reply: ...


class RemoteLink:
    """An xdist worker's end of a channel of our own, which carries news while an item is still running."""

    def __init__(self, config: pytest.Config) -> None:
        self._channel = config.workerinput.pop(CHANNEL)  # type: ignore[attr-defined]
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._fuzzing = False
        self._channel.setcallback(self._receive, endmarker=None)

    def _receive(self, reply: bytes | None) -> None:
        self._replies.put(reply)
        if reply is None and self._fuzzing:
            # The controller is gone, and xdist would let this worker run on for several seconds.
            os.kill(os.getpid(), signal.SIGINT)

    def ask(self, message: Message) -> Reply:
        self._fuzzing = self._fuzzing if isinstance(message, Notice) else not isinstance(message, End)
        try:
            self._channel.send(msgspec.json.encode(message))
        except OSError:
            raise KeyboardInterrupt from None
        if (reply := self._replies.get()) is None:
            raise KeyboardInterrupt
        return msgspec.json.decode(reply, type=Reply)
