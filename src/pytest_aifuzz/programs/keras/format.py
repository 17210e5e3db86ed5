"""Keras as the engine sees it."""

from ..calls.format import Calls


class Keras(Calls):
    """The format of single calls of Keras."""

    absolute = "keras.ops.abs"
