"""How TensorRT says, in each phase, that it declines a program."""

import re

_PHRASES = {
    "import": [r"UNSUPPORTED_(NODE|GRAPH)", r"Plugin not found"],
    "compile": [r"Could not find any implementation"],
    "run": [r"^NotImplementedError"],
}
UNSUPPORTED = {phase: re.compile("|".join(phrases)) for phase, phrases in _PHRASES.items()}
