"""What a pass may promise, which decides the oracles that it is held to."""

from enum import StrEnum


class Promise(StrEnum):
    """What a pass promises about the program that it returns."""

    KEEPS_VALUES = "keeps values"
    APPROXIMATE = "approximate"
    CHANGES_SIGNATURE = "changes the signature"
    NEEDS_FOLLOW_UP = "needs follow-up passes"
    CRASH_ONLY = "crash only"


#: The rounding error of float16, in units of float32's.
HALF_PRECISION = 2.0**13
