"""The calls into onnxoptimizer."""

from __future__ import annotations

from typing import Any


def load() -> dict[str, str]:
    import onnx
    import onnxoptimizer

    return {"onnxoptimizer": onnxoptimizer.__version__, "onnx": onnx.__version__}


def passes(trivial: bytes) -> list[str]:
    return _default_passes()


def optimise(model: Any, passes: Any = None) -> Any:
    import onnxoptimizer

    return onnxoptimizer.optimize(model, passes)


def run(program: bytes, disabled: Any, trace: Any) -> Any:
    return result_without(program, disabled)


def result_without(program: bytes, disabled: Any) -> Any:
    import onnx

    chosen = [name for name in _default_passes() if name not in disabled]
    return optimise(onnx.load_from_string(program), chosen).SerializeToString()


def folds() -> list[Any]:
    """Return nothing, since it calls no runtime."""
    return []


def _default_passes() -> list[str]:
    """Return the default list without `nop`, which is there to do nothing."""
    import onnxoptimizer

    return [name for name in onnxoptimizer.get_fuse_and_elimination_passes() if name != "nop"]
