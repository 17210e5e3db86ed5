"""Reads TensorRT's errors: which line is the cause, and whether it declines the program.

A message belongs in these lists only if it states a limit on purpose. "API Usage Error" alone does not. We give
TensorRT a valid model, so whoever has misused its API, by connecting layers that do not fit, is its own parser.
"""

from __future__ import annotations

import re

#: What the parser says by itself.
_PARSER_LIMITS = [
    r"UNSUPPORTED_(NODE|GRAPH)",
    r"Plugin not found|[Uu]nsupported (ONNX )?data ?type",
    r"failed to load .{0,40}plugin|requi\w+ an even number of elements|must have 2D inputs",
    r"\(check\w+\): INVALID_NODE: \(\w+ == \"",
    r"is not supported|does not support|[Oo]nly supports?\b",
]
#: What a layer or the builder logs.
_LAYER_LIMITS = [
    # Types. The parser widens constants of uint8, which no arithmetic takes, to int32.
    r"requires inputs with type|must have type|are of types (UInt8 and Int32|Int32 and UInt8)",
    r"must not be of type|permitted types:|has datatype \w+ but is not (consumed|produced) by",
    # Ranks and extents.
    r"at least \d+ dimensions are required|must have at least|must be \dD|condition: \(\w+\)\.nbDims ==",
    r"non-empty|Total number of elements .{0,60}must be > 1|axis should be the last",
    # What must be known when the engine is built. The last two are about a scaled axis and a kernel's extents.
    r"is not (a constant|an initializer)|(must be|to be) .{0,20}(constant|static)",
    r"must not be dynamic|have static length|with a dynamic shape",
    r"ScaleMode is illegal|allDimsGtEq\(kernelSize",
    # The forms of attention.
    r"Key and Value must have the same shape|mask must be broadcastable|cannot be used together",
    r"[Uu]nsupported|not supported|does not support|[Oo]nly (support|allow)|not allowed",
]
_PARSER_LIMIT, _LAYER_LIMIT = (re.compile("|".join(phrases)) for phrases in (_PARSER_LIMITS, _LAYER_LIMITS))
#: An entry of the log: its kind, and its text up to the place in the source.
_LOGGED = re.compile(
    r"Error Code \d+: (?!Cuda Runtime \(In catch)([\w ]+?) \((.{1,3000}?)(?: In \S+ at /|(?=\n[^\n]*Error Code \d+: )|\Z)",
    re.DOTALL,
)
_INTERNAL_KINDS = ("Internal Error", "Myelin")
_BOILERPLATE = re.compile(r"^In node -?\d+ with name:.*? and operator: |Error Code \d+: |/\S+/|node_of_\w+:?")


def _logged(message: str) -> list[tuple[str, str]]:
    """Return the errors in the log, each with its kind. The first is the cause, and the rest follow from it."""
    return [(kind, text.rpartition("Error is:")[2]) for kind, text in _LOGGED.findall(message)]


def states_a_limit(phase: str, message: str) -> bool:
    """Return whether an error declines the program on purpose."""
    if phase == "run":
        return message.startswith("NotImplementedError")
    logged = _logged(message)
    if not logged:
        return phase == "import" and bool(_PARSER_LIMIT.search(message))
    kind, cause = logged[0]
    return "not supported" in cause if kind in _INTERNAL_KINDS else bool(_LAYER_LIMIT.search(cause))


def summary(message: str) -> str:
    """Return the line that tells one bug from another: a failed assertion, or else the cause."""
    logged = _logged(message)
    telling = [text for kind, text in logged if kind in _INTERNAL_KINDS]
    if logged and (not telling or states_a_limit("compile", message)):
        telling = [logged[0][1]]
    line = telling[0] if telling else message.strip().partition("\n")[0]
    return _BOILERPLATE.sub("", " ".join(line.split()))
