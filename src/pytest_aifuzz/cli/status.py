"""Exit statuses, as `git bisect run` reads them."""

from enum import IntEnum

from ..core.outcome import JUDGED, Verdict


class Status(IntEnum):
    CLEAN = 0
    FINDING = 1
    USAGE = 2
    CANNOT_JUDGE = 125

    @classmethod
    def of(cls, verdict: Verdict) -> "Status":
        return (
            cls.CLEAN if verdict is Verdict.PASS else cls.FINDING if verdict in JUDGED else cls.CANNOT_JUDGE
        )
