"""The calls into OpenVINO. See `DrivenBackend` for what a driver may import.

`compile_and_run` and `executor` are copied into reproducers. All that watches them, or switches passes off, sits in
the `Core` that they are given.
"""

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


def compile_and_run(core: Any, model: bytes, inputs: dict[str, Any], device: str, config: Any) -> list[Any]:
    """Return the outputs."""
    import numpy as np

    graph = core.read_model(model)
    compiled = core.compile_model(graph, device, config)
    results = infer(compiled.create_infer_request(), by_port(compiled, inputs))
    outputs = [np.array(results[index]) for index in range(len(compiled.outputs))]
    # Damaged memory often shows only here, and must not be blamed on the next case.
    del results, compiled, graph
    return outputs


def infer(request: Any, feed: Any) -> Any:
    """Run a request and return its results, or raise the error of the run.

    The request is asynchronous. On one thread, a synchronous one swallows an error and leaves the outputs unwritten.
    """
    request.start_async(feed, share_inputs=True)
    request.wait()
    return request.results


def by_port(compiled: Any, inputs: dict[str, Any]) -> dict[int, Any]:
    """Return the inputs by position. OpenVINO may rename one that is also an output, and drop one that nothing reads.

    It takes strings as arrays of `str`, and not as objects.
    """
    inputs = {name: x.astype(str) if x.dtype == object else x for name, x in inputs.items()}
    names = [next((name for name in port.get_names() if name in inputs), None) for port in compiled.inputs]
    unclaimed = (name for name in inputs if name not in names)
    return {index: inputs[name or next(unclaimed)] for index, name in enumerate(names)}


def through_ir(core: Any, graph: Any) -> Any:
    """Return the model as it is read back from OpenVINO's own files, in which form most are shipped."""
    import openvino

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.xml")
        openvino.save_model(graph, path, compress_to_fp16=False)
        return core.read_model(path)


def executor(core: Any, model: bytes, device: str, config: Any, ir: bool = False, blob: bool = False) -> Any:
    """Return the function with which `run_in_turn` runs a model. All runs go through one request.

    With `blob`, the compiled model is exported and imported again, as the model cache does.
    """
    graph = core.read_model(model)
    compiled = core.compile_model(through_ir(core, graph) if ir else graph, device, config)
    if blob:
        compiled = core.import_model(compiled.export_model(), device, config)
    request = compiled.create_infer_request()

    def execute(inputs: dict[str, Any]) -> Any:
        results = infer(request, by_port(compiled, inputs))
        return lambda: [results[index] for index in range(len(compiled.outputs))]

    return execute


def compiled(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    return executor(_WatchedCore(options, disabled, trace), model, **options)


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    core = _WatchedCore(options, disabled, trace)
    return compile_and_run(core, model, inputs, options["device"], options["config"])


class _WatchedCore:
    """Stands in for `openvino.Core`, and reports the phases and the passes that fire."""

    def __init__(self, options: dict[str, Any], disabled: Any, trace: Any) -> None:
        self._options = options
        self._disabled = disabled
        self._trace = trace

    def read_model(self, model: bytes | str) -> Any:
        """Read a model. If the older importer fails on it too, the usual one does, so that this is no cure."""
        if IMPORTER in self._disabled and _has_two_importers():
            with contextlib.suppress(RuntimeError), _variable("ONNX_ITERATOR", "0"):
                return _core().read_model(model)
        return _core().read_model(model)

    def import_model(self, blob: Any, device: str, config: Any) -> Any:
        self._trace.phase("compile")
        compiled = _core().import_model(blob, device, config)
        self._trace.phase("run")
        return compiled

    def compile_model(self, graph: Any, device: str, config: Any) -> Any:
        """Compile a model, and decline it if NumPy cannot hold one of its inputs or outputs."""
        _load_plugin(device)
        self._trace.phase("compile")
        # Only a pipeline whose passes are wanted comes with a trivial model.
        if "trivial" in self._options:
            compiled = self._compile_with_profile(graph, device, config)
        else:
            compiled = _core().compile_model(graph, device, config)
        self._trace.phase("run")
        for port in (*compiled.inputs, *compiled.outputs):
            if (kind := port.get_element_type().get_type_name()) not in _NUMPY_TYPES:
                raise NotImplementedError(f"its Python interface has only raw bytes for {kind}")
        return compiled

    def _compile_with_profile(self, graph: Any, device: str, config: Any) -> Any:
        telling, log = set(watched(self._options)), []
        try:
            with _profile() as log:
                return _core().compile_model(graph, device, config)
        finally:
            self._trace.fired(name for name, changed in log if changed and name in telling)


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


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _load_plugin(device: str) -> None:
    """Load a device's plugin. That replaces the signal stack, which isolation takes back when the next phase starts."""
    _core().get_versions(device)


def devices() -> list[str]:
    """Return the devices that are present. This starts threads."""
    return list(_core().available_devices)


def passes(options: dict[str, Any]) -> list[str]:
    """Return the groups of transformations that this release can switch off on the device, in running order."""
    names = [name for name in _PROPERTIES if _takes(options["device"], name, options["trivial"])]
    return [IMPORTER, *names] if _has_two_importers() else names


def _has_two_importers() -> bool:
    """Return whether the importer can be chosen. Before 2026, any value of the variable switched the newer on."""
    return int(load()["openvino"].split(".")[0]) >= 2026


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _takes(device: str, name: str, trivial: bytes) -> bool:
    """Try whether a device takes the switch of a pass. These properties are internal, so it does not list them."""
    try:
        _core().compile_model(_core().read_model(trivial), device, _PROPERTIES[name])
    except RuntimeError:
        return False
    return True


def config_without(options: dict[str, Any], disabled: Any) -> dict[str, Any]:
    """Return the compile properties, with those that switch the `disabled` passes off."""
    config = dict(options["config"])
    for name in passes(options):
        if name in disabled:
            config.update(_PROPERTIES.get(name, {}))
    return config


@contextlib.contextmanager
def _variable(name: str, value: str) -> Any:
    """Set an environment variable for a block."""
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def watched(options: dict[str, Any]) -> list[str]:
    """Return the passes that are worth reporting. Some claim a change whatever the model, so they tell nothing."""
    return list(_telling(options["trivial"], options["device"], tuple(options["config"].items())))


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _telling(trivial: bytes, device: str, config: Any) -> list[str]:
    with _profile() as log:
        _core().compile_model(_core().read_model(trivial), device, dict(config))
    always = {name for name, changed in log if changed}
    return [name for name in dict(log) if name not in always and name != "unnamed"]


@contextlib.contextmanager
def _profile() -> Any:
    """Give a list that, after the block, has each pass that ran with whether it changed the graph."""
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
