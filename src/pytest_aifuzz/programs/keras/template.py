"""Wraps a call as a functional `keras.Model`. This is the `LibraryAdapter` of Keras."""

from __future__ import annotations

import functools
import inspect
import os
from typing import Any

from ...core.errors import HarnessError
from ..calls.call import Call, arguments, elements
from .exports import EXPORTERS, to_onnx

__all__ = ["EXPORTERS", "allowed", "invoke", "is_model", "load", "source", "to_onnx"]

FUNCTION_SPACES = ("keras.ops", "keras.ops.image", "keras.activations")
#: Layers that run foreign code or read files, functions that look objects up by name, and conversions.
_UNSAFE = frozenset(
    """
    Lambda TFSMLayer TorchModuleWrapper JaxLayer FlaxLayer IntegerLookup StringLookup TextVectorization
    InputLayer Layer Wrapper deserialize serialize get convert_to_tensor convert_to_numpy
    """.split()  # noqa: SIM905
)

_HEAD = """\
import os

os.environ["KERAS_BACKEND"] = "torch"
import keras
import numpy as np
"""
_FILL = """\
rng = np.random.default_rng(0)
for weight in model.weights:
    if weight.dtype.startswith("float"):
        weight.assign(rng.uniform(-1 if weight.trainable else 0.5, 1, weight.shape))
"""


def load() -> None:
    os.environ.setdefault("KERAS_BACKEND", "torch")
    try:
        import keras
    except ImportError as error:
        raise HarnessError(f"cannot import Keras, whose cases need KERAS_BACKEND=torch: {error}") from error
    if (backend := keras.backend.backend()) != "torch":
        raise HarnessError(
            f"Keras cases need KERAS_BACKEND=torch, and this process has the backend {backend}"
        )


@functools.cache
def allowed(name: str) -> bool:
    import keras

    space, _, last = name.rpartition(".")
    if space not in ("keras.layers", *FUNCTION_SPACES) or last in _UNSAFE or last.startswith("_"):
        return False
    found = functools.reduce(lambda owner, word: getattr(owner, word, None), name.split(".")[1:], keras)
    if space == "keras.layers":
        return isinstance(found, type) and issubclass(found, keras.layers.Layer)
    return inspect.isfunction(found)


def is_model(program: object) -> bool:
    import keras

    return isinstance(program, keras.Model)


def invoke(model: Any, tensors: list[Any]) -> Any:
    return model(tensors if len(tensors) > 1 else tensors[0])


def source(call: Call) -> str:
    lines = [_HEAD]
    for name, tensor in call.tensors.items():
        if tensor.data is None:
            shape = tuple(None if axis in tensor.free else n for axis, n in enumerate(tensor.shape))
            lines.append(f"{name} = keras.Input(batch_shape={shape}, dtype={tensor.dtype!r}, name={name!r})")
        else:
            reshape = "" if len(tensor.shape) == 1 else f".reshape({tensor.shape})"
            lines.append(f"{name} = np.array({elements(tensor)}, {tensor.dtype!r}){reshape}")
    operator = call.target
    if call.init_args is not None:
        operator += f"({arguments(call.init_args, call.init_kwargs, str)})"
    inputs = f"[{', '.join(call.inputs)}]" if len(call.inputs) > 1 else call.inputs[0]
    lines += [
        f"y = {operator}({arguments(call.args, call.kwargs, str)})",
        f"model = keras.Model({inputs}, keras.tree.flatten(y))\n",
    ]
    return "\n".join(lines) + ("" if call.init_args is None else _FILL)
