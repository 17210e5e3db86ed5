"""Asks ONNX's checker whether a model is valid."""

from __future__ import annotations

import onnx

from ....core.errors import InvalidProgram


def validate(model: object, types: bool = True) -> None:
    """Raise `InvalidProgram` unless the checker takes the model. With `types`, it infers types and shapes too."""
    if not isinstance(model, onnx.ModelProto):
        raise InvalidProgram(f"expected an onnx.ModelProto, got {type(model).__name__}")
    try:
        onnx.checker.check_model(model, full_check=types)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
        RuntimeError,
    ) as error:
        raise InvalidProgram(str(error).strip()) from error
