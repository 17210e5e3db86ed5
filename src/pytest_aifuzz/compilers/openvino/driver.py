"""The calls into OpenVINO. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import tempfile
from typing import Any

_NUMPY_TYPES = {"boolean", "string", "f16", "f32", "f64", *(f"{s}{n}" for s in "iu" for n in (8, 16, 32, 64))}
#: The ONNX importer of the releases since 2026, in whose place the older one can be used.
IMPORTER = "GraphIterator"
#: The other passes that can be blamed, each with the compile property that switches it off.
_PROPERTIES = {
    "LowPrecisionTransformations": {"LP_TRANSFORMS_MODE": "NO"},
    "Snippets": {"SNIPPETS_MODE": "DISABLE"},
}
_PROFILE = "OV_ENABLE_PROFILE_PASS"
#: A line of the profile: the pass without its namespace, its manager, its time, and whether it changed the graph.
_PASS = re.compile(r"^t;(?:\w+::)*(\w+);[^;\n]*;\d+;([01])$", re.MULTILINE)


def load() -> dict[str, str]:
    # Older releases send telemetry on import and have no switch for it, but do without the package.
    hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]

    return {"openvino": openvino.__version__.split("-")[0]}


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _core() -> Any:
    load()
    import openvino

    return openvino.Core()


def devices() -> list[str]:
    return list(_core().available_devices)


def passes(options: dict[str, Any]) -> list[str]:
    """The groups of transformations that this release can switch off on the device, in running order."""
    names = [name for name in _PROPERTIES if _takes(options["device"], name, options["trivial"])]
    return [IMPORTER, *names] if _has_two_importers() else names


def _has_two_importers() -> bool:
    """Before 2026, the newer one was off unless the variable had any value at all."""
    return int(load()["openvino"].split(".")[0]) >= 2026


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _takes(device: str, name: str, trivial: bytes) -> bool:
    """These properties are internal, so a device does not list them, and has to be tried."""
    try:
        _core().compile_model(_core().read_model(trivial), device, _PROPERTIES[name])
    except RuntimeError:
        return False
    return True


def config_without(options: dict[str, Any], disabled: Any) -> dict[str, Any]:
    """The compile properties, with those that switch the `disabled` passes off."""
    config = dict(options["config"])
    for name in passes(options):
        if name in disabled:
            config.update(_PROPERTIES.get(name, {}))
    return config


def _read(model: bytes, disabled: Any) -> Any:
    """A model that the older importer fails on too is read by the usual one, so that this is not taken for a cure."""
    if IMPORTER in disabled and _has_two_importers():
        with contextlib.suppress(RuntimeError), _variable("ONNX_ITERATOR", "0"):
            return _core().read_model(model)
    return _core().read_model(model)


@contextlib.contextmanager
def _variable(name: str, value: str) -> Any:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def watched(options: dict[str, Any]) -> list[str]:
    """Some passes report a change whatever the model, so they tell nothing."""
    return list(_telling(options["trivial"], options["device"], tuple(options["config"].items())))


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _telling(trivial: bytes, device: str, config: Any) -> list[str]:
    with _profile() as log:
        _core().compile_model(_core().read_model(trivial), device, dict(config))
    always = {name for name, changed in log if changed}
    return [name for name in dict(log) if name not in always and name != "unnamed"]


@contextlib.contextmanager
def _profile() -> Any:
    """Gives a list that, after the block, has each pass that ran with whether it changed the graph."""
    log: list[tuple[str, bool]] = []
    if _PROFILE in os.environ:  # The user wants it.
        yield log
        return
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "wb") as nowhere:
        os.environ[_PROFILE] = path = os.path.join(folder, "profile")
        # It also prints the name of each group of passes.
        saved = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            yield log
        finally:
            os.dup2(saved, 1)
            os.close(saved)
            del os.environ[_PROFILE]
            with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as file:
                log.extend((name, flag == "1") for name, flag in _PASS.findall(file.read()))


def _compiled(graph: Any, options: dict[str, Any], trace: Any) -> Any:
    if "trivial" not in options:
        return _core().compile_model(graph, options["device"], options["config"])
    telling, log = set(watched(options)), []
    try:
        with _profile() as log:
            return _core().compile_model(graph, options["device"], options["config"])
    finally:
        trace.fired(name for name, changed in log if changed and name in telling)


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    import numpy as np

    graph = _read(model, disabled)
    trace.phase("compile")
    compiled = _compiled(graph, options, trace)
    trace.phase("run")
    for port in (*compiled.inputs, *compiled.outputs):
        if (kind := port.get_element_type().get_type_name()) not in _NUMPY_TYPES:
            raise NotImplementedError(f"its Python interface has only raw bytes for {kind}")
    # OpenVINO may rename an input that is also an output, and may drop one that nothing reads.
    names = [next((name for name in port.get_names() if name in inputs), None) for port in compiled.inputs]
    unclaimed = (name for name in inputs if name not in names)
    feed = {index: inputs[name or next(unclaimed)] for index, name in enumerate(names)}
    results = compiled(feed)
    outputs = [np.array(results[index]) for index in range(len(compiled.outputs))]
    # Damaged memory often shows only here, and must not be blamed on the next case.
    del results, compiled, graph
    return outputs
