"""Exit statuses, as `git bisect run` reads them."""

from enum import IntEnum


class Status(IntEnum):
    CLEAN = 0
    FINDING = 1
    USAGE = 2
    CANNOT_JUDGE = 125
