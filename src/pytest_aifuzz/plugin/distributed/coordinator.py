"""Keeps the one clock and the one set of totals of a run."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable

from ...core.events import Event, FindingListed
from ...reporting.run import RunState
from ...reporting.summary import progress_line
from .link import Begin, End, Events, Notice, Reply, WorkerMessage

_PROGRESS_SECONDS = (10, 60)


class Coordinator:
    """Answers the messages of all items. Those of xdist's workers arrive on one thread for each worker."""

    def __init__(
        self, run: RunState, budget: float | None, workers: int, first_only: bool, say: Callable[[str], None]
    ):
        self.run = run
        #: Node ids that replay this run's findings.
        self.replays: set[str] = set()
        #: By test, its items that have begun and not ended.
        self.unfinished: Counter[str] = Counter()
        self.active = False
        #: A usage error that only collection could show.
        self.misuse = ""
        #: Called after each update of `run`, on any thread, but on one at a time.
        self.observers: list[Callable[[RunState], None]] = []
        self._budget = budget
        #: The seconds for which the average worker has waited for a cache, in all and since the clock started.
        self._waiting = self._paused = 0.0
        self._latest_notice = ""
        self._workers = workers
        self._first_only = first_only
        self._say = say
        self._lock = threading.Lock()
        self._born = time.monotonic()
        self._start_up = self._replaying = 0.0
        self._began: float | None = None
        self._said = 0.0
        self._judged: dict[str, list[int]] = {}
        self._shown: set[str] = set()
        self._failed = False

    def collected(self) -> None:
        """Note that collection has ended, which is the end of the start-up. A worker that replaces another collects later."""
        if self._began is None:
            self._start_up = time.monotonic() - self._born

    def failed(self) -> None:
        """Note that a test has failed, which stops the others under `-x`."""
        self._failed = True

    def saved(self) -> None:
        """Do nothing, since a finding of this process is on the controller's disk already."""

    def ask(self, message: WorkerMessage) -> Reply:
        """Take in one message, and reply with the time that is left and whether to go on."""
        with self._lock:
            if isinstance(message, Notice):
                self._notice(message)
                return Reply()
            self.active = True
            reply = Reply(go_on=not (self._first_only and self._failed))
            if isinstance(message, Begin):
                self.unfinished[message.test] += 1
                self._waiting += message.waited / self._workers
                if self._began is not None:
                    self._paused += message.waited / self._workers
                elif not message.replay:
                    self._began = self._said = time.monotonic()
            elif isinstance(message, Events):
                self._absorb(message.batch)
            elif isinstance(message, End):
                self._end(message, reply)
            reply.seconds_left = self._seconds_left()
            return reply

    def _notice(self, notice: Notice) -> None:
        """Print a line of progress, or record a warning or a usage error."""
        if notice.misuse:
            self.misuse = notice.text
        elif not notice.warning:
            if notice.text != self._latest_notice:  # Each worker may say the same.
                self._say(f"aifuzz: {notice.text}")
            self._latest_notice = notice.text
        elif notice.text not in self.run.warnings:
            self.run.warnings.append(notice.text)
            self.active = True

    def _seconds_left(self) -> float | None:
        """Return what is left of the budget.

        The clock starts with the first shard, so that ordinary tests before it cost the budget nothing.
        """
        if self._budget is None or self._began is None:
            return None
        # A short budget must not all go to start-up.
        start_up = min(self._start_up + self._waiting, max(self._budget / 10, (self._budget - 60) / 2))
        charged = start_up + min(self._replaying, (self._budget - start_up) / 2)
        return self._budget - charged - (time.monotonic() - self._began - self._paused)

    def _absorb(self, batch: list[Event]) -> None:
        """Apply a batch of events to the run, and print the progress if that is due."""
        run, now = self.run, time.monotonic()
        elapsed = 0 if self._began is None else now - self._began
        run.seconds = self._replaying + elapsed
        for event in batch:
            if isinstance(event, FindingListed):
                self._list_finding(event)
            else:
                run.apply(event)
        for observer in self.observers:
            observer(run)
        if self._began and now > self._said + _PROGRESS_SECONDS[elapsed > 120]:
            self._said = now
            self._say(progress_line(run, self._seconds_left()))

    def _list_finding(self, event: FindingListed) -> None:
        """Announce a finding that is new to the run, and join it with those that are the same bug."""
        from ...results.findings.duplicates import join_duplicates

        run, finding = self.run, event.stored.finding
        if finding.id in run.duplicates:
            return
        is_new = finding.id not in run.findings
        run.apply(event)
        join_duplicates(run, event.stored)
        if (
            is_new
            and finding.id in run.findings
            and event.stored.fails_the_run
            and self._budget
            and self._began
        ):
            self._say(f"aifuzz: found {finding.id}  {finding.title}")

    def _end(self, message: End, reply: Reply) -> None:
        """Note that an item has ended, and tell it what only the whole run knows."""
        self.unfinished -= Counter([message.test])
        self.replays.update(message.replays.values())
        if message.shards:
            judged = self._judged.setdefault(message.test, [])
            judged.append(message.judged)
            reply.judged_nothing = len(judged) >= message.shards and not any(judged)
            reply.shown = [id for id in message.replays if id in self._shown]
        elif self._began is None:
            self._replaying += message.seconds / self._workers
            self.run.seconds = self._replaying
        reply.joined = {id: self.run.duplicates[id] for id in message.replays if id in self.run.duplicates}
        self._shown.update(message.replays)
