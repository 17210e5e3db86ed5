"""The calls into TVM. See `DrivenBackend` for what a driver may import."""

from __future__ import annotations

import warnings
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
    *[
        "AnnotateTIROpPattern",
        "AttachGlobalSymbol",
        "CallTIRRewrite",
        "ComputePrimValue",
        "DispatchSampling",
        "DispatchSortScan",
    ],
    *[
        "LegalizeOps",
        "LowerAllocTensor",
        "LowerRuntimeBuiltin",
        "RemovePurityChecking",
        "ToNonDataflow",
        "VMShapeLower",
    ],
]


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:3] if part.isdigit()]


def load() -> dict[str, str]:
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
    import tvm

    builder = tvm.relax.BlockBuilder()
    with builder.function("main", []):
        builder.emit_func_output(tvm.relax.op.abs(tvm.relax.const([1.0])))
    tvm.ir.save_json(builder.get())


def is_gpu(target: str) -> bool:
    """Raises an error unless TVM knows the target."""
    import tvm

    return "gpu" in tvm.target.Target(target).keys


def named_passes() -> list[str]:
    """The Relax passes that need no argument."""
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
    """The passes of the stock pipelines, or every Relax pass."""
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
    return [*options["passes"], *(_FUSING if options["fuse"] else ()), *LOWERING]


def run(model: bytes, inputs: dict[str, Any], options: dict[str, Any], disabled: Any, trace: Any) -> Any:
    import numpy as np
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    proto = onnx.load_from_string(model)
    if any(tensor.name in inputs for tensor in proto.graph.initializer):
        raise NotImplementedError("an input that overrides an initializer is not supported")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = from_onnx(proto)
        trace.phase("compile")
        # This pass assumes inference, and would change what a training-mode batch norm means.
        if not any(a.name == "training_mode" and a.i for node in proto.graph.node for a in node.attribute):
            module = relax.transform.DecomposeOpsForInference()(module)
        target = tvm.target.Target(options["target"])
        module = optimise(module, target, options, disabled, trace)
        executable = relax.build(module, target, relax_pipeline=None)
    device = tvm.device(target.kind.name if "gpu" in target.keys else "cpu")
    machine = relax.VirtualMachine(executable, device)
    trace.phase("run")
    arrays = [np.array(inputs[info.name], order="C") for info in proto.graph.input if info.name in inputs]
    results = machine["main"](*(tvm.runtime.tensor(array, device) for array in arrays))
    results = list(results) if len(proto.graph.output) > 1 else [results]
    dtypes = [
        onnx.helper.tensor_dtype_to_np_dtype(o.type.tensor_type.elem_type or 1) for o in proto.graph.output
    ]
    return [_to_numpy(result, dtypes[min(index, len(dtypes) - 1)]) for index, result in enumerate(results)]


def optimise(
    module: Any, target: Any, options: dict[str, Any], disabled: Any, trace: Any, instruments: Any = ()
) -> Any:
    import tvm
    import tvm_ffi
    from tvm import relax

    watched = {*passes(options), *_STOCK}
    fired, before = [], []

    @tvm.instrument.pass_instrument
    class Watch:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if info.name in watched:
                before.append(tvm_ffi.structural_hash(module))

        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name in watched and before.pop() != tvm_ffi.structural_hash(module):
                fired.append(str(info.name))

    stock = options["fuse"] or "gpu" in target.keys
    with target, tvm.transform.PassContext(disabled_pass=list(disabled), instruments=[Watch(), *instruments]):
        for name in options["passes"]:
            if name not in disabled:
                module = getattr(relax.transform, name)()(module)
        module = (relax.get_default_pipeline(target) if stock else relax.get_pipeline("default"))(module)
    trace.fired(fired)
    return module


def _to_numpy(result: Any, declared: Any) -> Any:
    """Shapes and scalars come back as Python values, which have no dtype to be wrong about."""
    import numpy as np

    if hasattr(result, "numpy"):
        return result.numpy()
    if isinstance(result, (bool, int, float)):
        return np.array(result, declared)
    items = list(result)
    if all(isinstance(item, int) for item in items):
        return np.array(items, declared)
    raise TypeError("the model's output is a tensor, but TVM returned a tuple")
