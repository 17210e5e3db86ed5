"""Works out which operators, passes and lines a change is about, in the words of one generator."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cache

from ...core.settings import Lead
from ..branches import ends_of, is_one_of
from ..vocabulary import Vocabulary, words_of
from .reading import Change, ChangedFile, Edit

#: A name must have this many letters to stand for a pass whose name it is only a part of.
_TELLING_LETTERS = 10


def leads_of(change: Change, operators: Collection[str], passes: Collection[str]) -> list[Lead]:
    """Return leads for the operators and passes that each edit is named for, is used by or mentions."""
    vocabulary = Vocabulary(operators)
    return list(dict.fromkeys(lead for edit in change.edits for lead in _leads(edit, vocabulary, passes)))


def _leads(edit: Edit, vocabulary: Vocabulary, passes: Collection[str]) -> Iterator[Lead]:
    named = _named(edit.titles, vocabulary)
    if not named and (users := _named(edit.users, vocabulary)):
        named = [tuple(sorted({op for group in users for op in group}))]
    # The name of a helper or a base class may allude to one operator, while it serves others.
    served = {op for user in edit.users for op in vocabulary.in_qualified_name(user)}
    if not served.issubset(op for group in named for op in group):
        yield Lead((tuple(sorted(served)),), edit.numbers)
    mentioned = [group for text in edit.strings for group in vocabulary.in_string(text)]
    mentioned += [tuple(names) for name in edit.identifiers if (names := vocabulary.in_identifier(name))]
    aimed = tuple(
        name for name in passes if any(_means(word, name) for word in edit.titles + edit.identifiers)
    )
    if named or aimed:
        yield Lead(tuple(named), edit.numbers, aimed)
    if groups := [group for group in dict.fromkeys(mentioned) if group not in named]:
        yield Lead((*named, *groups), edit.numbers)


def _named(titles: Iterable[str], vocabulary: Vocabulary) -> list[tuple[str, ...]]:
    """Return the operators that these names spell out, or else those that they allude to."""
    titles = list(titles)
    exact = [tuple(names) for title in titles if (names := vocabulary.in_qualified_name(title))]
    return list(dict.fromkeys(exact or [group for title in titles for group in vocabulary.in_name(title)]))


def _means(word: str, name: str) -> bool:
    """Say whether the name of a file or a class, such as `div_mul_fusion`, is that of a pass or a long part of it."""
    shorter, longer = sorted((_letters(word), _letters(name)), key=len)
    return shorter == longer or (len(shorter) >= _TELLING_LETTERS and shorter in longer)


@cache
def _letters(name: str) -> str:
    return "".join(words_of(name))


class ChangedLines:
    """Matches the files that run with those of a change."""

    def __init__(self, change: Change) -> None:
        self.endings = tuple(file.ending for file in change.files)
        self._files = change.files
        self._matched: dict[str, ChangedFile | None] = {}

    def file(self, filename: str) -> ChangedFile | None:
        """Return the changed file that a running one is, or is a copy of."""
        if filename not in self._matched:
            fitting = (file for file in self._files if is_one_of(filename, [file.ending]))
            self._matched[filename] = max(fitting, key=lambda file: len(file.ending), default=None)
        return self._matched[filename]

    def meets(self, filename: str, branch: int) -> bool:
        """Say whether a branch leaves a changed line or goes to one."""
        file = self.file(filename)
        return file is not None and not file.lines.isdisjoint(ends_of(branch))
