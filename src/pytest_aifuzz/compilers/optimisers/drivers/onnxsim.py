"""The calls into onnxsim."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from typing import Any
from unittest import mock

SHAPE_INFERENCE, CONSTANT_FOLDING = "shape_inference", "constant_folding"
#: Why the driver itself declines a model.
TOO_NEW = "the opset is newer than the copy of onnx that onnxsim is built with"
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
    # They all run until nothing changes, so their order hardly matters. Some never settle without this one.
    first = [SHAPE_INFERENCE, CONSTANT_FOLDING, "eliminate_deadend"]
    return [*first, *(name for name in names if name not in ("nop", *first))]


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
    model = onnx.load_from_string(program)
    try:
        with mock.patch.object(backend, "run_model", recorded):
            return optimise(model, **_switches(disabled)).SerializeToString()
    except RuntimeError as error:
        if "Bad node spec" in str(error) and _is_too_new(model):
            raise NotImplementedError(f"{TOO_NEW}: {error}") from error
        raise


def result_without(program: bytes, disabled: Any) -> Any:
    """Optimise once more the model that `run` has had, without repeating its warnings."""
    with open(os.devnull, "wb") as nowhere:
        return _run_again(program, disabled, nowhere)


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


def _is_too_new(model: Any) -> bool:
    """Say whether onnxsim may not know a model's opset. It has the newest only as that was while in development."""
    from onnxsim import onnx_simplifier

    newest = onnx_simplifier.C.max_default_domain_opset_version()
    return any(opset.version >= newest for opset in model.opset_import if opset.domain in ("", "ai.onnx"))


def _profile(program: bytes, disabled: Any) -> str:
    """Return the tables that onnxsim prints about its passes, or "" from a release that has none."""
    with tempfile.TemporaryFile() as file, mock.patch.dict(os.environ, ONNXSIM_PROFILE_PASS_PHASES="1"):
        _run_again(program, disabled, file)
        file.seek(0)
        return file.read().decode(errors="replace")


def _run_again(program: bytes, disabled: Any, output: Any) -> Any:
    """Optimise a model, with all that is printed going to the file `output`.

    It skips the import of onnx's schemas, which takes longer than the rest, and which `run` has done.
    """
    import onnx

    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        for descriptor in saved:
            os.dup2(output.fileno(), descriptor)
        model = onnx.load_from_string(program)
        return optimise(model, import_custom_schemas=False, **_switches(disabled)).SerializeToString()
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
