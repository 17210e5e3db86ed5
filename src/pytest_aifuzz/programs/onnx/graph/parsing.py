"""Parses ONNX text, without letting deep nesting crash the parser."""

from __future__ import annotations

import numpy as np
import onnx

from ....core.files import decode_text

MAX_NESTING = 64


def from_text(text: str) -> onnx.ModelProto:
    """Parse ONNX text without checking the model. Raises `ValueError`."""
    try:
        return parse_text(text.encode())
    except (onnx.parser.ParseError, RuntimeError, IndexError) as error:
        raise ValueError(f"it is not ONNX text: {cause_of(error)}") from error


def cause_of(error: Exception) -> object:
    return (
        error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else error
    )


def parse_text(data: bytes) -> onnx.ModelProto:
    """Parse ONNX text, unless it nests so deeply that the parser could crash."""
    text = decode_text(data)
    codes = np.frombuffer(text.encode(), np.uint8)
    steps = np.isin(codes, list(b"({<")).astype(np.int8) - np.isin(codes, list(b")}>"))
    # The parser recurses natively. "=>" closes a bracket that was never opened.
    steps[1:] += (codes[1:] == ord(">")) & (codes[:-1] == ord("="))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise ValueError(f"its brackets nest deeper than the limit of {MAX_NESTING}")
    return onnx.parser.parse_model(text)
