"""Keras as the engine sees it."""

from ..calls.format import CallFormat


class Keras(CallFormat):
    """The format of single calls of Keras."""

    absolute = "keras.ops.abs"
