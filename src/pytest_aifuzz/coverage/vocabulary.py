"""Finds the names of operators in the strings and identifiers of somebody's code."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterable

#: As an identifier, one of these is far more likely to be Python's than an operator.
_PYTHONS_OWN = frozenset(name for owner in (builtins, str, set, list, dict) for name in dir(owner))
#: No operator's name has more words.
_MOST_WORDS = 4
#: A part of an operator's name must be this long to stand for it, as "reduce" and "batchnorm" do.
_TELLING_LETTERS = 4


def words_of(name: str) -> list[str]:
    """Split a name in snake case or camel case into its lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+d?", name)]


class Vocabulary:
    """The names that a generator can aim at. A name may have packages before it, as "nn.relu" does."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_last_part: dict[str, list[str]] = {}
        #: By their letters alone, and by each shorter run of words at their start or their end.
        self._by_letters: dict[str, list[str]] = {}
        self._by_fragment: dict[str, list[str]] = {}
        for name in sorted(names):
            last = name.rpartition(".")[2]
            words = words_of(last)
            self._by_last_part.setdefault(last, []).append(name)
            self._by_letters.setdefault("".join(words), []).append(name)
            ends = {"".join(part) for n in range(1, len(words)) for part in (words[:n], words[n:])}
            for fragment in ends | {"".join(words).removesuffix("alization")}:
                if len(fragment) >= _TELLING_LETTERS:
                    self._by_fragment.setdefault(fragment, []).append(name)

    def in_identifier(self, identifier: str) -> list[str]:
        """Return the operators that a variable or an attribute is named exactly like."""
        return [] if identifier in _PYTHONS_OWN else self._by_last_part.get(identifier, [])

    def in_qualified_name(self, name: str) -> list[str]:
        """Return the operators that a name such as "relax.nn.relu" ends in."""
        return self._by_last_part.get(name.rpartition(".")[2], [])

    def in_string(self, text: str) -> list[tuple[str, ...]]:
        """Return the operators that a string spells out, or else those that it is named for if it is one name."""
        tokens = re.findall(r"[A-Za-z_][\w.]*", text)
        is_one_name = tokens == [text]
        found = [
            tuple(names)
            for token in tokens
            # In a sentence, a word such as "add" or "where" is only a word.
            if is_one_name or not token.islower() or "." in token.rstrip(".")
            if (names := self.in_qualified_name(token))
        ]
        is_compound = is_one_name and len(words_of(text)) > 2
        return self.in_name(text) if is_compound and not found else found

    def in_name(self, name: str) -> list[tuple[str, ...]]:
        """Return what a pass or a file is named for, as `fuse_pad_into_conv` is for Pad and Conv.

        A word that fits several operators, such as "pool", gives them as one group.
        """
        words, found = words_of(name), []
        while words:
            length, names = self._longest_match(words)
            if names:
                found.append(tuple(names))
            del words[:length]
        return found

    def _longest_match(self, words: list[str]) -> tuple[int, list[str]]:
        """Return how many of the first words name operators, and those operators."""
        for length in range(min(len(words), _MOST_WORDS), 0, -1):
            letters = "".join(words[:length])
            for table in (self._by_letters, self._by_fragment):
                for spelling in (letters, letters.removesuffix("s"), letters.removesuffix("es")):
                    if spelling in table:
                        return length, table[spelling]
        return 1, []
