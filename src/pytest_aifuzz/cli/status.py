"""Exit statuses, as `git bisect run` reads them."""

from enum import IntEnum

from ..core.outcome import FAILURES, Verdict


class Status(IntEnum):
    """The exit status of a subcommand."""

    CLEAN = 0
    FINDING = 1
    USAGE = 2
    CANNOT_JUDGE = 125

    @classmethod
    def of(cls, verdict: Verdict) -> "Status":
        """Return the status for a verdict. Whatever is neither right nor a failure could not be judged."""
        if verdict in (Verdict.PASS, Verdict.LIMIT, Verdict.OLD):
            return cls.CLEAN
        return cls.FINDING if verdict in FAILURES else cls.CANNOT_JUDGE
