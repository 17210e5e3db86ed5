"""Makes the calls into TVM, in any interpreter. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations

import importlib.util
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

#: By release, the newest apache-tvm-ffi that works. With later ones `tvm.ir.save_json` segfaults.
_FFI = {"0.25": "0.1.12", "0.27": "0.1.14.post1"}
#: The passes that a build can do without, in running order.
_FUSING = ["FoldConstant", "FuseOps", "FuseTIR"]
LOWERING = ["RewriteDataflowReshape", "StaticPlanBlockMemory", "KillAfterLastUse"]
#: All those of the stock pipelines.
_STOCK = [
    *_FUSING,
    *LOWERING,
    "AnnotateTIROpPattern",
    "AttachGlobalSymbol",
    "CallTIRRewrite",
    "ComputePrimValue",
    "DispatchSampling",
    "DispatchSortScan",
    "LegalizeOps",
    "LowerAllocTensor",
    "LowerRuntimeBuiltin",
    "RemovePurityChecking",
    "ToNonDataflow",
    "VMShapeLower",
]
_BUILD = "tirx.build"
#: By structural hash, each kernel that constants were lately folded with and its build, the latest last.
_FOLDING_KERNELS: dict[int, tuple[Any, Any]] = {}
_MOST_FOLDING_KERNELS = 64


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:3] if part.isdigit()]


def load() -> dict[str, str]:
    """Import TVM, unless its FFI package is too new for it, and return the versions of both."""
    versions: dict[str, str] = {}
    for name in ("apache-tvm", "apache-tvm-ffi"):
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    own, ffi = versions.get("apache-tvm", ""), versions.get("apache-tvm-ffi")
    wanted = None if "dev" in own else _FFI.get(".".join(own.split(".")[:2]))
    if wanted and ffi and _release(ffi) > _release(wanted):
        raise ImportError(
            f"apache-tvm {own} crashes with apache-tvm-ffi {ffi}; run: pip install apache-tvm-ffi=={wanted}"
        )
    import tvm.relax.frontend.onnx

    return {"apache-tvm": tvm.__version__, **versions}


def self_test() -> None:
    """Do what dies if TVM and its FFI package do not fit each other."""
    import tvm

    builder = tvm.relax.BlockBuilder()
    with builder.function("main", []):
        builder.emit_func_output(tvm.relax.op.abs(tvm.relax.const([1.0])))
    tvm.ir.save_json(builder.get())


def is_gpu(target: str) -> bool:
    """Return whether the target is a GPU. Raises an error unless TVM knows it."""
    import tvm

    return "gpu" in tvm.target.Target(target).keys


def named_passes() -> list[str]:
    """Return the Relax passes that need no argument."""
    import inspect

    from tvm.relax import transform

    functions = inspect.getmembers(transform, inspect.isfunction)
    return [
        name
        for name, function in functions
        if name[0].isupper()
        and all(p.default is not p.empty for p in inspect.signature(function).parameters.values())
    ]


def watched(every: bool) -> list[str]:
    """Return the passes of the stock pipelines, or every Relax pass."""
    import inspect

    import tvm
    from tvm.relax import transform

    found = [
        name
        for name, made in vars(transform).items()
        if name[0].isupper() and not name.endswith("Pass") and name != "VMBuiltinLower"
        if inspect.isfunction(made) or (inspect.isclass(made) and issubclass(made, tvm.transform.Pass))
    ]
    return sorted({*_STOCK, *(found if every else ())})


def passes(options: dict[str, Any]) -> list[str]:
    """Return the passes that a build with these options can do without, in running order."""
    fusing = _FUSING if options["fuse"] else []
    return [*options["passes"], *fusing, *LOWERING]


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    """Import, build and run an ONNX model."""
    proto, machine, device = _built(model, inputs, options, disabled, trace)
    return execute_onnx(proto, machine, device, inputs)


def compiled(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    """Import and build an ONNX model, and return the function with which `run_in_turn` runs it."""
    return onnx_executor(*_built(model, inputs, options, disabled, trace))


def _built(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    """Return the parsed model, the machine that runs it, and its device."""
    target = for_this_processor() if options.get("native") else options["target"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        proto, module = import_onnx(model, inputs)
        trace.phase("compile")
        module = for_inference(module, proto)
        with reporting_fired_passes(options, trace) as instrument, _folding_quickly(target):
            module = optimise(module, target, options["passes"], options["fuse"], disabled, [instrument])
        machine, device = virtual_machine(module, target)
    trace.phase("run")
    return proto, machine, device


@contextmanager
def _folding_quickly(target: Any) -> Iterator[None]:
    """If the target is without LLVM's optimiser, have `FoldConstant` do without it too, and build no kernel twice.

    That pass builds a kernel for each node that it folds, always for the plain target llvm, through a global function.
    """
    import tvm
    import tvm_ffi

    usual = tvm_ffi.get_global_func(_BUILD, allow_missing=True)
    if usual is None or not (isinstance(target, dict) and target.get("opt-level") == 0):
        yield
        return

    def build(function: Any, _: Any) -> Any:
        key = tvm_ffi.structural_hash(function)
        earlier, built = _FOLDING_KERNELS.pop(key, (None, None))
        if earlier is None or not tvm_ffi.structural_equal(earlier, function):
            built = usual(function, tvm.target.Target(target))
        _FOLDING_KERNELS[key] = function, built
        if len(_FOLDING_KERNELS) > _MOST_FOLDING_KERNELS:
            del _FOLDING_KERNELS[next(iter(_FOLDING_KERNELS))]
        return built

    tvm_ffi.register_global_func(_BUILD, build, override=True)
    try:
        yield
    finally:
        tvm_ffi.register_global_func(_BUILD, usual, override=True)


@contextmanager
def reporting_fired_passes(options: dict[str, Any], trace: Any) -> Iterator[Any]:
    """Yield an instrument that sees which passes change the module. `trace` is told once all have run."""
    import tvm
    import tvm_ffi

    names = {*passes(options), *_STOCK}
    fired, digests = [], []

    @tvm.instrument.pass_instrument
    class FiredPasses:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if info.name in names:
                digests.append(tvm_ffi.structural_hash(module))

        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name in names and digests.pop() != tvm_ffi.structural_hash(module):
                fired.append(str(info.name))

    yield FiredPasses()
    trace.fired(fired)


# The functions below go into reproducers.


def for_this_processor() -> dict[str, Any]:
    """Return the target that users ship: LLVM at its highest level, with all that this processor can do."""
    import tvm

    return {"kind": "llvm", "opt-level": 3, "mcpu": str(tvm.target.codegen.llvm_get_system_cpu())}


def import_onnx(model: bytes, inputs: dict[str, Any]) -> tuple[Any, Any]:
    """Return the parsed model, and the Relax module that TVM makes of it."""
    import onnx
    from tvm.relax.frontend.onnx import from_onnx

    proto = onnx.load_from_string(model)
    if any(tensor.name in inputs for tensor in proto.graph.initializer):
        raise NotImplementedError("an input that overrides an initializer is not supported")
    return proto, from_onnx(proto)


def for_inference(module: Any, proto: Any) -> Any:
    """Decompose operators for inference, unless that would change what a training-mode batch norm means."""
    from tvm import relax

    if any(a.name == "training_mode" and a.i for node in proto.graph.node for a in node.attribute):
        return module
    return relax.transform.DecomposeOpsForInference()(module)


def optimise(
    module: Any,
    target: Any,
    named: Sequence[str],
    fuse: bool,
    disabled: Sequence[str] = (),
    instruments: Sequence[Any] = (),
) -> Any:
    """Run the `named` passes, and then the default pipeline, or with `fuse` or for a GPU that of the target."""
    import tvm
    from tvm import relax

    target = tvm.target.Target(target)
    with target, tvm.transform.PassContext(disabled_pass=list(disabled), instruments=list(instruments)):
        for name in named:
            if name not in disabled:
                module = getattr(relax.transform, name)()(module)
        if fuse or "gpu" in target.keys:
            return relax.get_default_pipeline(target)(module)
        return relax.get_pipeline("default")(module)


def virtual_machine(module: Any, target: Any, mode: str = "bytecode") -> tuple[Any, Any]:
    """Generate code for a module that `optimise` has lowered. Returns the machine that runs it, and its device."""
    return machine_for(generated(module, target, mode), target)


def generated(module: Any, target: Any, mode: str) -> Any:
    import tvm

    return tvm.relax.build(module, tvm.target.Target(target), relax_pipeline=None, exec_mode=mode)


def machine_for(executable: Any, target: Any) -> tuple[Any, Any]:
    import tvm

    target = tvm.target.Target(target)
    device = tvm.device(target.kind.name if "gpu" in target.keys else "cpu")
    return tvm.relax.VirtualMachine(executable, device), device


def execute_onnx(proto: Any, machine: Any, device: Any, inputs: dict[str, Any]) -> list[Any]:
    """Run the build of an ONNX model, and return its outputs."""
    return _outputs(proto, machine["main"](*_arguments(proto, device, inputs).values()))


def onnx_executor(proto: Any, machine: Any, device: Any) -> Any:
    """Return the function with which `run_in_turn` runs the build of an ONNX model."""

    def execute(inputs: dict[str, Any]) -> Any:
        arguments = _arguments(proto, device, inputs)
        results = machine["main"](*arguments.values())
        inputs.update((name, tensor.numpy()) for name, tensor in arguments.items())
        return lambda: _outputs(proto, results)

    return execute


def _arguments(proto: Any, device: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """Return copies of the inputs on the device, in the model's order."""
    import numpy as np
    import tvm

    names = [info.name for info in proto.graph.input if info.name in inputs]
    return {name: tvm.runtime.tensor(np.array(inputs[name], order="C"), device) for name in names}


def _outputs(proto: Any, results: Any) -> list[Any]:
    """Return what the build has returned as a list of arrays."""
    import onnx

    results = list(results) if len(proto.graph.output) > 1 else [results]
    dtypes = [
        onnx.helper.tensor_dtype_to_np_dtype(o.type.tensor_type.elem_type or 1) for o in proto.graph.output
    ]
    return [_to_numpy(result, dtypes[min(index, len(dtypes) - 1)]) for index, result in enumerate(results)]


def _to_numpy(result: Any, declared: Any) -> Any:
    """Return a result as an array. Shapes and scalars come as Python values, and get the declared dtype."""
    import numpy as np

    if hasattr(result, "numpy"):
        return result.numpy()
    if isinstance(result, (bool, int, float)):
        return np.array(result, declared)
    items = list(result)
    if all(isinstance(item, int) for item in items):
        return np.array(items, declared)
    raise TypeError("the model's output is a tensor, but TVM returned a tuple")


def call_our_package(ours: dict[str, Any], module: str, function: str, *arguments: Any) -> Any:
    """Call a function of pytest-aifuzz, which `ours` locates in the caller's environment.

    That environment only supplies what this one lacks, so TVM and NumPy stay this interpreter's own.
    """
    if ours["python"] != sys.implementation.cache_tag:
        raise ImportError(f"this is {sys.implementation.cache_tag}, and the caller is {ours['python']}")
    load()
    own_path, package = list(sys.path), module.partition(".")[0]
    sys.path += ours["path"]
    try:
        if package not in sys.modules:
            spec: Any = importlib.util.spec_from_file_location(package, ours["package"])
            sys.modules[package] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[package])
        return getattr(importlib.import_module(module), function)(*arguments)
    finally:
        sys.path[:] = own_path
