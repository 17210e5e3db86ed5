"""Records Keras's layers and functions."""

from __future__ import annotations

import functools
import inspect
import io
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from typing import Any
from unittest import mock

import numpy as np
import torch

from ....core.errors import InvalidProgram
from ....core.files.spool import Spool
from ....programs.calls.call import DTYPES, Value
from ....programs.keras import template
from ....programs.torch.values import MAX_ELEMENTS, Encoder
from . import examples
from .calls import Encoded, observe

template.load()
import keras  # noqa: E402

#: These change neither the graph nor, since the template sets the weights, the result.
_IDLE = ("name", "trainable", "_initializer", "_regularizer", "_constraint")
_FREE_EXTENT = 2


@functools.cache
def _names() -> dict[Any, str]:
    """Return the public name of every layer class and function that is allowed."""
    found: dict[Any, str] = {}
    for space in ("keras.layers", *template.FUNCTION_SPACES):
        module = functools.reduce(getattr, space.split(".")[1:], keras)
        for name in (name for name in dir(module) if template.allowed(f"{space}.{name}")):
            operator = getattr(module, name)
            # Of several names, the operator's own is preferred.
            if operator not in found or name == operator.__name__ != found[operator].rpartition(".")[2]:
                found[operator] = f"{space}.{name}"
    return found


def _settings(layer: Any) -> dict[str, Any]:
    """Return the arguments that make the layer, but for those that have their default."""
    defaults: dict[str, Any] = {"dtype": "float32"}
    for kind in reversed(type(layer).__mro__):
        parameters = inspect.signature(vars(kind).get("__init__", object.__init__)).parameters.values()
        defaults |= {p.name: p.default for p in parameters if p.name != "dtype"}
    settings = {}
    for key, value in (layer.get_config() | {"dtype": layer.dtype_policy.name}).items():
        # The configuration has an inner layer as a dict. `Bidirectional` keeps that layer under another name.
        attribute = "forward_layer" if key == "layer" and hasattr(layer, "forward_layer") else key
        inner = getattr(layer, attribute, None)
        if isinstance(value, dict) and isinstance(inner, keras.layers.Layer):
            value = inner
        if not key.endswith(_IDLE) and not (key in defaults and repr(defaults[key]) == repr(value)):
            settings[key] = value
    return settings


def _encode_special(x: Any, encoder: Encoder) -> Value:
    """Encode a layer, a symbolic tensor, an array or a variable. Return None for anything else."""
    if isinstance(x, keras.layers.Layer):
        return {"new": _names()[type(x)], "args": [], "kwargs": encoder.arguments((), _settings(x))[1]}
    if isinstance(x, keras.KerasTensor):
        shape = [_FREE_EXTENT if n is None else n for n in x.shape]
        if x.dtype not in DTYPES or x.sparse or x.ragged or np.prod(shape, dtype=float) > MAX_ELEMENTS:
            raise InvalidProgram("only small dense tensors of common types can be stored")
        low, high = (-2, 2) if x.dtype.startswith("float") else (0, 2)
        return encoder.array(np.asarray(np.random.default_rng(0).uniform(low, high, shape)).astype(x.dtype))
    if isinstance(x, np.ndarray | keras.Variable):
        # Keras narrows NumPy's float64 on the way in.
        narrow = "float32" if x.dtype == "float64" else None
        return encoder.value(keras.ops.convert_to_tensor(x, narrow).detach().clone())
    return None


def _is_tensors(result: Any) -> bool:
    leaves = keras.tree.flatten(result)
    return bool(leaves) and all(isinstance(y, torch.Tensor | keras.KerasTensor) for y in leaves)


def _operands(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the arguments with the first as a tensor, since examples often write it as a list of numbers."""
    kinds = (np.ndarray, torch.Tensor, keras.KerasTensor, keras.Variable)
    if args and isinstance(args[0], list) and not any(isinstance(x, kinds) for x in keras.tree.flatten(args)):
        return keras.ops.convert_to_tensor(args[0]), *args[1:]
    return args


def _recording(spool: Spool, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a wrapper of the function that records each call."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        def encode() -> Encoded:
            return Encoder(_encode_special).call(_names()[function], _operands(args), kwargs)

        return observe(spool, encode, lambda: function(*args, **kwargs), _is_tensors)

    return call


def record(spool: Spool) -> None:
    """Record the calls of Keras's functions and layers, for the rest of the process."""
    wrappers = {f: _recording(spool, f) for f in _names() if inspect.isfunction(f)}
    # Keras's own tests take the functions from private modules. Activations are also looked up by identity.
    for name, module in list(sys.modules.items()):
        if name.startswith(("keras.ops", "keras.src.ops", "keras.activations")):
            for attribute, value in list(vars(module).items()):
                if inspect.isfunction(value) and value in wrappers:
                    setattr(module, attribute, wrappers[value])
    forward = keras.layers.Layer.__call__

    @functools.wraps(forward)
    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        def encode() -> Encoded:
            given = {key: value for key, value in kwargs.items() if key != "training" and value is not None}
            return Encoder(_encode_special).call(
                _names()[type(layer)], _operands(args), given, ((), _settings(layer))
            )

        if type(layer) not in _names():
            return forward(layer, *args, **kwargs)
        return observe(spool, encode, lambda: forward(layer, *args, **kwargs), _is_tensors)

    keras.layers.Layer.__call__ = call


def _documented() -> Iterator[tuple[str, str]]:
    return ((name, inspect.getdoc(operator) or "") for operator, name in _names().items())


def _example_scope() -> dict[str, Any]:
    """Return the names that examples take for granted, with only the harmless built-ins."""
    names = {**vars(keras.ops), **vars(keras.layers), "keras": keras, "np": np}
    names |= {"ops": keras.ops, "layers": keras.layers, "Sequential": keras.Sequential}
    scope = {
        key: value for key, value in names.items() if not key.startswith("_") and key not in examples.BUILTINS
    }
    return scope | {"__builtins__": examples.BUILTINS}


def docstrings(spool: Spool) -> None:
    """Record the calls in the examples of Keras's docstrings, which are screened first and run offline."""
    torch.set_num_threads(1)
    record(spool)
    offline = mock.patch.object(socket.socket, "connect", side_effect=OSError("examples run offline"))
    with offline, redirect_stdout(io.StringIO()):
        for name, text in _documented():
            spool.test = f"the docstring of {name}"
            keras.utils.set_random_seed(0)
            scope = _example_scope()
            for statement in examples.statements(text):
                with suppress(Exception):
                    exec(statement, scope)
