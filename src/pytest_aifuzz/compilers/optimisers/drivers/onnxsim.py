"""The calls into onnxsim."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from typing import Any
from unittest import mock

SHAPE_INFERENCE, CONSTANT_FOLDING = "shape_inference", "constant_folding"
#: Rows of its profile. Each pass has one with a time and its runs. A pass that matches single nodes has another,
#: which ends with the number of matches that it tried to rewrite, and a time.
_RAN = re.compile(r"(?m)^([a-z]\w+?) *\d+\.\d\d +\d+$")
_MATCHED = re.compile(r"(?m)^([a-z]\w+?) *\d+\.\d\d +\d+ +\d+\.\d\d +(\d+) +\d+\.\d\d$")

_folds: list[Any] = []


def load() -> dict[str, str]:
    # This comes first because onnxsim 0.4 runs `pip install` when it is imported without ONNX Runtime.
    import onnxruntime

    # isort: split
    import onnx
    import onnxsim

    version = onnxsim.__version__.lstrip("v")
    return {"onnxsim": version, "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}


def passes(trivial: bytes) -> list[str]:
    """Return the passes that run. Its own list has some that it never runs, and lacks one that it adds."""
    from onnxsim import onnx_simplifier

    ran = set(_RAN.findall(_profile(trivial, ())))
    listed = onnx_simplifier.C._list_optimizers()  # The first run has added onnxsim's own passes to it.
    names = [name for name in listed if name in ran or not ran] + sorted(ran.difference(listed))
    return [SHAPE_INFERENCE, CONSTANT_FOLDING, *(name for name in names if name != "nop")]


def optimise(model: Any, **switches: Any) -> Any:
    """Simplify a model, without the proof that onnxsim attempts wherever Z3 is installed."""
    import onnxsim

    os.environ["ONNXSIM_CERTIFY"] = "0"
    return onnxsim.simplify(model, **switches)[0]


def run(program: bytes, disabled: Any, trace: Any) -> Any:
    import onnx
    from onnxsim import backend

    run_model = backend.run_model

    def recorded(model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        trace.phase("unoptimised run")
        try:
            outputs = run_model(model, inputs, *arguments, **keywords)
        finally:
            trace.phase("compile")
        _folds.append([model.SerializeToString(), inputs, list(outputs.values())])
        return outputs

    _folds.clear()
    with mock.patch.object(backend, "run_model", recorded):
        return optimise(onnx.load_from_string(program), **_switches(disabled)).SerializeToString()


def result_without(program: bytes, disabled: Any) -> Any:
    """Optimise a model that `run` has had. That has imported the schemas, which takes longer than all the rest."""
    import onnx

    model = onnx.load_from_string(program)
    return optimise(model, import_custom_schemas=False, **_switches(disabled)).SerializeToString()


def idle_passes(program: bytes, disabled: Any, trivial: bytes) -> list[str]:
    """Return the passes that match single nodes, and find none to rewrite in this model."""
    profile = _profile(program, disabled)
    tried = {name for name, attempts in _MATCHED.findall(profile) if int(attempts)}
    return sorted(_node_passes(trivial) - tried)


def folds() -> list[Any]:
    return _folds


def _switches(disabled: Any) -> dict[str, Any]:
    return {
        "skip_shape_inference": SHAPE_INFERENCE in disabled,
        "skip_constant_folding": CONSTANT_FOLDING in disabled,
        "skipped_optimizers": [name for name in disabled if name not in (SHAPE_INFERENCE, CONSTANT_FOLDING)],
    }


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _node_passes(trivial: bytes) -> set[str]:
    return {name for name, _ in _MATCHED.findall(_profile(trivial, ()))}


def _profile(program: bytes, disabled: Any) -> str:
    """Return the tables that onnxsim prints about its passes, or "" from a release that has none."""
    with tempfile.TemporaryFile() as file, mock.patch.dict(os.environ, ONNXSIM_PROFILE_PASS_PHASES="1"):
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            result_without(program, disabled)
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        file.seek(0)
        return file.read().decode(errors="replace")
