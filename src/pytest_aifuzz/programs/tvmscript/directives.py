"""Reads the comments of a script that say what is to be done with it, such as `# step: ...`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...core.errors import InvalidProgram

KEYS = ("step", "passes", "config", "target")
_DIRECTIVE = re.compile(rf"\s*#[ \t]*({'|'.join(KEYS)}):[ \t]*(.*?)\s*", re.IGNORECASE)
#: A comment that starts with one or two words, and then has a separator or not.
_COMMENT = re.compile(r"#[#!*\s-]*([A-Za-z]\w*(?:[ -]\w+(?=\s*[:=]))?)\s*([:=;\uff1a]?)\s*(.*?)\s*$")
#: What the value of each directive looks like, as opposed to prose.
_VALUES = {
    "step": r"sch\w*\.\w+\(.*",
    "passes": r"[A-Z][a-z]\w*[A-Z]\w*(\(.*\))?([,; ]+[A-Z]\w*(\(.*\))?)*|Normalize|Gradient",
    "config": r"\{.*\b(tirx?|s_tir)\..*",
    "target": r"(?i:[\"']?(llvm|c|cuda|opencl|metal|webgpu|vulkan|rocm)[\"']?)",
}
_SYNONYMS = {
    "step": ("schedule", "sch", "sched", "primitive"),
    "passes": ("pass", "transform", "transforms", "pipeline"),
    "config": ("configuration", "cfg", "options", "settings"),
    "target": ("device", "backend"),
}
_CLOSE = 0.7


class Directive(NamedTuple):
    """A comment `# key: value`, with the number of its line."""

    line: int
    key: str
    value: str


def directives(text: str, keys: Collection[str] = KEYS) -> Iterator[Directive]:
    """Yield the script's directives.

    Raises `InvalidProgram` for one that is not among `keys`, and for a comment that is nearly one. To ignore such
    a comment would be to judge another program than its author meant.
    """
    for number, line in enumerate(text.split("\n"), 1):
        exact = _DIRECTIVE.fullmatch(line)
        key = exact[1].lower() if exact else ""
        # Inside a function, "# step: ..." may well be prose.
        if exact and (line.startswith("#") or re.fullmatch(_VALUES[key], exact[2])):
            if key not in keys:
                raise InvalidProgram(f"line {number}: this kind of program takes no comment '# {key}:'")
            yield Directive(number, key, exact[2])
        elif meant := _meant(line):
            raise InvalidProgram(
                f"line {number}: the comment {line[line.index('#') :].strip()[:60]!r} would be ignored; "
                f"write '# {meant}: ...' on a line of its own, or reword it"
            )


def _meant(line: str) -> str:
    """Return the directive that a comment was probably meant to be, or ""."""
    if not (comment := _COMMENT.search(line)):
        return ""
    label, separator, value = comment.groups()
    words = re.findall("[a-z]+", label.lower())
    for key in KEYS:
        fits = bool(re.fullmatch(_VALUES[key], value))
        alike = any(word in _SYNONYMS[key] or _is_close(word, key) for word in words)
        # No prose has a label and then a schedule call, or a table of TVM's settings.
        if fits and (alike or (separator and key in ("step", "config"))):
            return key
        if separator and line.startswith("#") and _is_close(label.lower(), key) and label.isalpha():
            return key if re.fullmatch(r"\S+|.*[({].*", value) else ""
    return ""


def _is_close(word: str, key: str) -> bool:
    return sorted(word) == sorted(key) or difflib.SequenceMatcher(None, word, key).ratio() >= _CLOSE
