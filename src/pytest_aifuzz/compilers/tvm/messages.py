"""How TVM says, in each phase, that it declines a program."""

import re

_PHRASES = {
    "import": [
        r"^(OpNotImplemented|NotImplementedError)",
        r"[Oo]nly constant .* supported",
        r"not yet supported",
        r"currently unsupported",
    ],
    "compile": [r"unknown dtype", r"dtype.bits % 8 == 0"],
    "run": [r"unknown dtype"],
}
UNSUPPORTED = {phase: re.compile("|".join(phrases)) for phase, phrases in _PHRASES.items()}
