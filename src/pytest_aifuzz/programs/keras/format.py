"""Keras as the engine sees it."""

from ...core.format import Format
from ..calls.format import Calls

FORMAT: Format = Calls("keras", "keras.ops.abs")
