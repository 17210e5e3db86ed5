"""The blocks of language models, as exporters write them with the standard's operators and with ONNX Runtime's."""

from . import attention, encoders, experts, fused, layers

__all__ = ["attention", "encoders", "experts", "fused", "layers"]
