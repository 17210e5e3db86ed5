"""Asks git which lines of the working tree differ from a revision."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from ...core.errors import UsageError
from ...core.messages import clip

_HUNK = re.compile(r"@@ -\S+ \+(\d+)(?:,(\d+))? @@(.*)")
#: A user's settings must not change what is parsed here, or have git run other programs.
_PLAIN = (
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--no-relative",
    "--unified=0",
    "--inter-hunk-context=0",
)


class FileDiff(NamedTuple):
    """How one file differs."""

    #: The numbers of the lines that are new or changed.
    lines: list[int]
    #: The numbers of the lines after which others were deleted.
    deletions: list[int]
    #: The lines that came and went, with the headings of the functions that they are in.
    text: str


class Repository:
    """The git repository that a folder is in. Its methods raise `UsageError`."""

    def __init__(self, folder: Path) -> None:
        self.root = folder
        found = self._git("rev-parse", "--show-toplevel", problem=f"{folder} is not in a git repository")
        self.root = Path(found.removesuffix("\n"))

    def commit(self, revision: str) -> str:
        """Return the commit that a revision names."""
        problem = f"git does not know the revision {clip(revision, 200)!r}; a shallow clone may have to fetch it first"
        arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return self._git(*arguments, problem=problem).strip()

    def changed_files(self, commit: str) -> list[str]:
        """Return the tracked files that are new or changed, by their paths from the root."""
        listed = self._git(
            "diff", "--name-only", "-z", "--no-renames", "--diff-filter=d", *_PLAIN[:4], commit, "--"
        )
        return listed.split("\0")[:-1]

    def untracked_files(self) -> list[str]:
        """Return the files that git neither tracks nor ignores."""
        return self._git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]

    def diff(self, commit: str, path: str) -> FileDiff:
        """Return how a tracked file differs."""
        lines, deletions, text = list[int](), list[int](), list[str]()
        output = self._git("--literal-pathspecs", "diff", *_PLAIN, commit, "--", path)
        for line in output[output.find("\n@@") :].split("\n"):
            if hunk := _HUNK.match(line):
                start, count = int(hunk[1]), int(hunk[2] or 1)
                lines += range(start, start + count)
                if not count:
                    deletions.append(start)
            text.append(hunk[3] if hunk else line[1:])
        return FileDiff(lines, deletions, "\n".join(text))

    def _git(self, *arguments: str, problem: str = "git has failed") -> str:
        try:
            done = subprocess.run(
                ["git", *arguments], cwd=self.root, capture_output=True, stdin=subprocess.DEVNULL
            )
        except OSError as error:
            raise UsageError(f"cannot run git: {error.strerror}") from None
        if done.returncode:
            said = os.fsdecode(done.stderr).strip().partition("\n")[0]
            raise UsageError(f"{problem} ({clip(said, 300)})" if said else problem)
        return os.fsdecode(done.stdout)
