"""Puts a step's tasks to a model, and stores what is accepted and new."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..stages.low.tir import llm_store, shipped
from ..stages.low.tir.llm_store import Mutant
from ..stages.low.tir.pattern import TirPattern
from ..stages.low.tir.seed import TirSeed
from .dialogue import DUPLICATE, Dialogue, DialogueResult, Question
from .duplicates import fingerprint
from .models.chat import digest
from .validation import ValidationError

Entry = TirSeed | TirPattern | Mutant
_Subject = TypeVar("_Subject")


class Task(NamedTuple):
    """One question, and the way to turn an answer to it into an entry."""

    #: The operator or pass that it is about.
    subject: str
    question: Question
    #: Takes the answer, the entry's name and the model's. Raises `ValidationError`.
    accept: Callable[[str, str, str], Entry]


@dataclass
class TaskCounts:
    """How the tasks of one run have ended."""

    tasks: int = 0
    at_once: int = 0
    repaired: int = 0
    #: Those of the accepted that an earlier run had not stored.
    new: int = 0
    #: By the check that refused the last answer.
    refused: Counter[str] = field(default_factory=Counter)


class TaskRunner:
    """Runs tasks that give one kind of entry. It refuses copies of shipped and stored ones."""

    def __init__(self, dialogue: Dialogue, directory: Path, kind: Any, seed: int) -> None:
        self.tally = TaskCounts()
        self._dialogue, self._directory, self._seed = dialogue, directory, seed
        built_in: list[Any] = []
        if kind is TirSeed:
            built_in = shipped.seeds()
        elif kind is TirPattern:
            built_in = shipped.patterns()
        #: By fingerprint, the name of each entry that exists.
        self._names = {
            fingerprint(entry): entry.name for entry in (*built_in, *llm_store.read(directory, kind))
        }

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, DialogueResult[Any]]]:
        """Yield each task with its result, once that is stored and counted."""
        for number, task in enumerate(tasks):
            yield task, self._run_one(task, digest(self._seed, number, task.question))

    def _run_one(self, task: Task, label: str) -> DialogueResult[Any]:
        """Hold the dialogue of one task, and store the entry that comes of it."""
        model = self._dialogue.answers.model

        def accept(text: str) -> Any:
            # A run that resumes gives an entry the name that it has already, and so sees no copy in it.
            name = f"{task.subject}-{digest(model.name, model.place, label, text)[:8]}"
            entry = task.accept(text, name, model.name)
            if self._names.setdefault(fingerprint(entry), name) != name:
                raise ValidationError(DUPLICATE, "that exists already; find another way")
            return entry

        outcome = self._dialogue.hold(task.question, label, accept)
        self.tally.tasks += 1
        if outcome.refusal:
            self.tally.refused[outcome.refusal.check] += 1
        elif outcome.result:
            if llm_store.add(self._directory, outcome.result):
                self.tally.new += 1
            if outcome.repairs:
                self.tally.repaired += 1
            else:
                self.tally.at_once += 1
        return outcome


def rounds(
    subjects: Sequence[_Subject], task: Callable[[_Subject, random.Random], Task | None], seed: int
) -> Iterator[Task]:
    """Yield a task for each subject in random order, again and again. It ends after a round that gives none."""
    rng, found = random.Random(seed), True
    while found:
        found = False
        for subject in rng.sample(subjects, len(subjects)):
            if made := task(subject, rng):
                found = True
                yield made
