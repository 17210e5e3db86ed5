"""The functions with which `repro.py` checks and runs an optimised model. Their source is copied into it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import onnx


def run_optimised(optimise: Any, model: bytes, inputs: dict[str, Any]) -> Any:
    """Return the outputs of the optimised model. Raise an error if it is invalid, or is called in another way."""
    original = onnx.load_from_string(model)
    result = optimise(onnx.load_from_string(model))
    print(onnx.printer.to_text(result.graph)[:4000])
    onnx.checker.check_model(result, full_check=True)
    runtimes = [runtime for runtime in (on_onnxruntime, on_reference) if can_run(runtime, original, inputs)]
    require_same_interface(original, result, inputs, runtimes)
    for runtime in runtimes:
        try:
            values = values_of(runtime, result, inputs)
        except Exception as error:
            if "NOT_IMPLEMENTED" in str(error):
                continue
            raise
        require_declared_shapes(result, values)
        return [values[output.name] for output in result.graph.output]
    print("neither ONNX Runtime nor onnx's evaluator can run the model, so its values cannot be checked")
    sys.exit(125)


def on_onnxruntime(model: Any, inputs: dict[str, Any]) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def on_reference(model: Any, inputs: dict[str, Any]) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, inputs)


def can_run(runtime: Any, model: Any, inputs: dict[str, Any]) -> bool:
    """Say whether a runtime is installed, and gives the shapes that the model declares."""
    try:
        require_declared_shapes(model, values_of(runtime, model, inputs))
    except Exception:
        return False
    return True


def values_of(runtime: Any, model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs that a model takes, its outputs, and each inner value whose type it declares."""
    model = onnx.load_from_string(model.SerializeToString())
    graph = model.graph
    inner = {name for node in graph.node for name in node.output} - {info.name for info in graph.output}
    graph.output.extend(info for info in graph.value_info if info.name in inner)
    taken = {info.name: inputs[info.name] for info in graph.input if info.name in inputs}
    return {**taken, **dict(zip([info.name for info in graph.output], runtime(model, taken)))}  # noqa: B905


def require_declared_shapes(model: Any, values: dict[str, Any]) -> None:
    """Raise an error if a value has another shape than the model declares, or a symbol stands for two sizes."""
    sizes: dict[str, int] = {}
    for info in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        if info.name not in values or not info.type.tensor_type.HasField("shape"):
            continue
        dims, shape = info.type.tensor_type.shape.dim, np.shape(values[info.name])
        fits = len(dims) == len(shape)
        for dim, size in zip(dims, shape):  # noqa: B905
            if dim.dim_param not in ("", "?"):
                fits &= sizes.setdefault(dim.dim_param, size) == size
            elif dim.HasField("dim_value") and dim.dim_value >= 0:
                fits &= dim.dim_value == size
        if not fits:
            declared = onnx.helper.printable_value_info(info)
            raise ValueError(f"the model declares {declared}, but the shape is {shape}, with {sizes}")


def require_same_interface(original: Any, result: Any, inputs: dict[str, Any], runtimes: Any) -> None:
    """Raise an error for other inputs or outputs. An unused input may go, and an extent that cannot vary be fixed."""
    old, new = ([info.name for info in model.graph.output] for model in (original, result))
    if old != new:
        raise ValueError(f"the result gives the outputs {new}, and not {old}")
    before, after = required_inputs(original), required_inputs(result)
    if [name for name in before if name in after] != list(after):
        raise ValueError(f"the result takes the inputs {list(after)}, and not {list(before)}")
    for name, dims in after.items():
        for axis, (was, now) in enumerate(zip(before[name], dims)):  # noqa: B905
            if now.HasField("dim_value") and not was.HasField("dim_value"):
                longer = with_longer_axis(inputs, before, name, axis)
                if any(can_run(runtime, original, longer) for runtime in runtimes):
                    raise ValueError(f"a symbolic extent of the input {name!r} has become {now.dim_value}")


def required_inputs(model: Any) -> dict[str, Any]:
    """Return the declared extents of each input that has no default."""
    defaulted = {tensor.name for tensor in model.graph.initializer}
    return {x.name: x.type.tensor_type.shape.dim for x in model.graph.input if x.name not in defaulted}


def with_longer_axis(inputs: dict[str, Any], declared: dict[str, Any], name: str, axis: int) -> Any:
    """Return the inputs with one axis twice as long, and so all others that have its symbol."""
    symbol, longer = declared[name][axis].dim_param, dict(inputs)
    for other, dims in declared.items():
        for place, dim in enumerate(dims):
            if (other, place) == (name, axis) or (symbol and dim.dim_param == symbol):
                longer[other] = np.concatenate([longer[other]] * 2, place)
    return longer
