"""How OpenVINO says, in each phase, that it declines a program."""

import re

_PHRASES = {
    "import": [
        r"No conversion rule found",
        r"does not support the following ONNX operations",
        r"Unsupported (type|value of attribute)",
        r"fmod attribute must be set to 1",
    ],
    "compile": [r"doesn't support .* dynamic rank", r"Unsupported operation of type"],
    "run": [r"doesn't support .* dynamic rank"],
}
UNSUPPORTED = {phase: re.compile("|".join(phrases)) for phase, phrases in _PHRASES.items()}
