"""The controller's end of each xdist worker."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core.events import FindingListed
from ...core.files.result_directory import ResultDirectory
from ...core.finding import StoredFinding
from .coordinator import Coordinator
from .exchange import Exchange
from .link import (
    BUNDLE,
    CANCEL,
    CHANNEL,
    RUN_CONFIG,
    Events,
    Notice,
    Reply,
    RunConfig,
    SyncRequest,
    WorkerMessage,
)

_PRUNE_SECONDS = 60


def is_remote(node: Any) -> bool:
    """Return whether an xdist worker may be on another machine, and so may not share our disk."""
    return not node.gateway.spec.popen or bool(node.gateway.spec.via)


class Worker:
    """Briefs one worker and answers its messages, which arrive on a thread of their own."""

    def __init__(self, node: Any, run_config: RunConfig, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._directory = ResultDirectory(Path(run_config.home.directory))
        self._exchange: Exchange | None = None
        self._pruned = time.monotonic()
        #: Findings to replay that are not in the directory, by the name of their folder on the worker.
        self._outside: dict[str, Path] = {}
        if is_remote(node):
            paths = (Path(stored.path) for stored in run_config.saved if stored.path)
            self._outside = {path.name: path for path in paths if path.parent != self._directory.findings}
            self._exchange = Exchange(self._directory.root)
            node.workerinput[BUNDLE] = msgspec.msgpack.encode(self._exchange.first_bundle(self._outside))
        self._channel = node.workerinput[CHANNEL] = node.gateway.newchannel()
        self._channel.setcallback(self._answer)
        node.workerinput[RUN_CONFIG] = msgspec.msgpack.encode(run_config)

    def cancel(self) -> None:
        """Interrupt it, as Ctrl-C would."""
        with suppress(OSError):
            self._channel.send(CANCEL)

    def _answer(self, data: bytes) -> None:
        """Reply to one message of the worker."""
        message = msgspec.msgpack.decode(data, type=WorkerMessage)
        if isinstance(message, Events) and self._exchange:
            for event in message.batch:
                if isinstance(event, FindingListed):
                    event.stored = self._with_local_path(event.stored)
        reply = self._sync(message) if isinstance(message, SyncRequest) else self._coordinator.ask(message)
        with suppress(OSError):
            self._channel.send(msgspec.msgpack.encode(reply))

    def _with_local_path(self, stored: StoredFinding) -> StoredFinding:
        """Return a remote worker's finding with the path that its folder has here, or none if it has not arrived."""
        name = Path(stored.path).name
        folder = self._outside.get(name, self._directory.finding(name))
        return replace(stored, path=str(folder) if name and folder.is_dir() else "")

    def _sync(self, request: SyncRequest) -> Reply:
        """Store what a remote worker has sent, and reply with what it has not seen."""
        from ...results.corpus import prune

        assert self._exchange
        for problem in self._exchange.receive(request.bundle):
            self._coordinator.ask(Notice(problem, warning=True))
        if request.last or time.monotonic() > self._pruned + _PRUNE_SECONDS:
            self._pruned = time.monotonic()
            prune(self._directory.root)
        return Reply(bundle=self._exchange.bundle(request.findings_only))


def go_on_without_lost_machines(session: Any, coordinator: Coordinator) -> None:
    """Keep the run going when a worker's machine is gone.

    xdist replaces a worker that is lost, and if that fails it ends the whole run with an internal error.
    """
    clone = session._clone_node

    def try_to_clone(node: Any) -> Any:
        try:
            return clone(node)
        except Exception as error:
            text = f"the worker {node.gateway.spec} is lost, with what it had yet to run: {error!r}"
            coordinator.ask(Notice(text, warning=True))
            if all(other.shutting_down for other in session.sched.nodes):
                session.triggershutdown()
            return None

    session._clone_node = try_to_clone
