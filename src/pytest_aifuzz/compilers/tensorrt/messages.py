"""How TensorRT says, in each phase, that it declines a program.

A message belongs here only if it states a limit on purpose. An error that merely follows from one does not.
"""

import re

_PHRASES = {
    "import": [
        r"UNSUPPORTED_(NODE|GRAPH)",
        r"Plugin not found|[Uu]nsupported (ONNX )?data ?type",
        r"failed to load .{0,40}plugin|requi\w+ an even number of elements|must have 2D inputs",
        r"axis is not a constant",
        r"\(check\w+\): INVALID_NODE: \(\w+ == \"",
        r"API Usage Error",
        r"is not supported|does not support|[Oo]nly supports?\b",
    ],
    "compile": [
        r"API Usage Error",
    ],
    "run": [
        r"^NotImplementedError",
    ],
}
UNSUPPORTED = {phase: re.compile("|".join(phrases)) for phase, phrases in _PHRASES.items()}
#: Whatever else the log says, these are faults unless they themselves state a limit.
INTERNAL = re.compile(r"Internal Error|Error Code \d+: Myelin")
