"""One known issue, and the findings that it matches."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ...core.errors import UsageError
from ...core.files.private_paths import without_paths
from ...core.finding import Finding


class Issue(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One `[[issue]]` table. With an id it matches that finding, and without, any that fits all its other criteria."""

    reason: str
    id: str = ""
    title: str = ""
    compiler: str = ""
    verdict: str = ""
    blame: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    message: str = ""
    url: str = ""
    #: The compiler's releases that have the bug, as a version specifier.
    versions: str = ""
    #: The shrunk finding, packed, so that it can be replayed and recognised without being shrunk again.
    reproducer: str = ""

    def matches(self, finding: Finding) -> bool:
        """Return whether the entry names the finding. With a reproducer, triage may show that it covers others too."""
        if self.id == finding.id:
            return True
        if self.id:
            # An id that is only a label has no case to be checked against, unless triage had one at hand.
            return (
                not self.reproducer
                and self.id == finding.signature.id
                and self.id not in finding.distinct_from
            )
        text = f"{finding.failure.message}\n{finding.failure.detail}"
        return (
            self.compiler.casefold() in ("", finding.compiler.casefold())
            and self.verdict in ("", finding.verdict)
            and _are_all_among(self.blame, finding.blame)
            and _are_all_among(self.ops, finding.ops)
            and _contains(text, self.message)
        )

    def applies_to(self, versions: Mapping[str, str]) -> bool:
        """Return whether the compiler's version, which is the first of `versions`, is in the issue's range.

        A test's own code has no version, and no range excludes it.
        """
        if not versions:
            return True
        try:
            version = Version(next(iter(versions.values())))
        except InvalidVersion:
            return not self.versions
        return SpecifierSet(self.versions).contains(version, prereleases=True)


def check_versions(text: str) -> str:
    """Return a range of versions as it is, or raise `UsageError` if it is not one."""
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        raise UsageError(
            f"invalid version range {text!r}; write it like '>=1.30,<1.33' or '==0.27.*'"
        ) from None
    return text


def _contains(text: str, wanted: str) -> bool:
    """Return whether `wanted` is in `text`, which as part of a saved finding may have lost folders that it names."""
    forms = (wanted, without_paths(wanted, foreign=False) or wanted)
    if any(form.casefold() in text.casefold() for form in forms):
        return True
    file = re.fullmatch(r"[\w./-]*/([\w-]+\.[A-Za-z].*)", wanted)
    return bool(file and re.search(rf"(?<![\w/.-]){re.escape(file[1])}", text, re.IGNORECASE))


def _are_all_among(names: Iterable[str], present: Iterable[str]) -> bool:
    return set(map(str.casefold, names)) <= set(map(str.casefold, present))
