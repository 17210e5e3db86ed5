"""Reads the small part of LLVM's and PTX's syntax that the model needs."""

from __future__ import annotations

import re

from .traps import NotModelled

LLVM_TYPE = r"ptr addrspace\(\d+\)|<\d+ x [^>]+>|\{[^}]*\}|\b(?:ptr|void|i\d+|half|bfloat|float|double)\b"


def split_operands(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(r"[,<>(){}\[\]]", text):
        depth += (token[0] in "<({[") - (token[0] in ">)}]")
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def type_of(operand: str) -> str:
    found = re.match(LLVM_TYPE, operand)
    if not found:
        raise NotModelled(f"the operand {operand[:40]}")
    return found[0]
