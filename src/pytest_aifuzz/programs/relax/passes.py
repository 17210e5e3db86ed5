"""Runs one Relax pass and holds it to its contract. Each function stands alone, because its source goes into reproducers.

An `AssertionError` from these functions themselves is a broken promise. Any other error is a crash.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...core.case import Array
from ...core.format.contract import Promise


def type_of(value: Any) -> Any:
    """Up to TVM 0.25 a type is called a `StructInfo`."""
    return value.struct_info if hasattr(value, "struct_info") else value.ty


def result_type(function: Any) -> Any:
    return function.ret_struct_info if hasattr(function, "ret_struct_info") else function.ret_ty


def kind_of(type: Any) -> str:
    """Such as "Tensor" or "Tuple", in any release."""
    return str(type.__class__.__name__).replace("StructInfo", "").replace("Type", "").replace("Object", "Any")


def stepped(
    module: Any, inputs: dict[str, Array] | None, name: str, arguments: dict[str, Any], promise: str
) -> Any:
    """`inputs` is None for a module that is never run."""
    import tvm

    if name in ("BindParams", "BindSymbolicVars", "FuseOpsByPattern", "Gradient"):
        arguments = completed(module, inputs, name, arguments)
    with tvm.target.Target("llvm"):
        result = getattr(tvm.relax.transform, name)(**arguments)(module.clone())
    must_be_well_formed_after(name, result)
    if promise == "changes the signature":
        return behind_old_signature(module, result) if inputs is not None else result
    if promise != "crash only":
        must_keep_signatures(name, module, result)
    return result


def must_be_well_formed_after(name: str, module: Any) -> None:
    import tvm

    try:
        tvm.relax.analysis.well_formed(module)
    except Exception as error:
        raise AssertionError(f"{name} leaves an ill-formed module: {str(error).strip()}") from None


def must_keep_signatures(name: str, before: Any, after: Any) -> None:
    """A result may become known better or less well, but not as something else."""
    import tvm
    import tvm_ffi

    def contradicts(one: Any, other: Any) -> bool:
        kinds = {kind_of(one), kind_of(other)}
        if kinds == {"Tuple"}:
            return len(one.fields) != len(other.fields) or any(map(contradicts, one.fields, other.fields))
        if kinds != {"Tensor"}:
            return len(kinds) > 1 and "Any" not in kinds
        extents = zip(getattr(one.shape, "values", ()), getattr(other.shape, "values", ()), strict=False)
        return (
            len({one.ndim, other.ndim} - {-1}) > 1
            or len({str(one.dtype), str(other.dtype)} - {"None", ""}) > 1
            or any(len({d.value for d in pair if isinstance(d, tvm.tirx.IntImm)}) > 1 for pair in extents)
        )

    markers = {"global_symbol", "Codegen", "Primitive"}
    for variable, old in before.functions_items():
        if isinstance(old, tvm.relax.Function) and set(old.attrs.keys()) & markers == {"global_symbol"}:
            if variable.name_hint not in after:
                raise AssertionError(f"{name} removes a public function\n{variable.name_hint}")
            new = after[variable.name_hint]
            types = [[type_of(parameter) for parameter in function.params] for function in (old, new)]
            if not tvm_ffi.structural_equal(*types, map_free_vars=True) or contradicts(
                result_type(old), result_type(new)
            ):
                raise AssertionError(f"{name} changes a signature\nfrom {type_of(old)}\nto {type_of(new)}")


def completed(
    module: Any, inputs: dict[str, Array] | None, name: str, arguments: dict[str, Any]
) -> dict[str, Any]:
    """The arguments that depend on the module: values of parameters, variables, and chains of operators to fuse."""
    import numpy as np
    import tvm
    from tvm import relax

    if name == "FuseOpsByPattern":
        chains = set()
        for function in module.functions.values():
            blocks = function.body.blocks if isinstance(function, relax.Function) else ()
            values = {b.var: b.value for block in blocks for b in block.bindings}
            calls = {
                v: c for v, c in values.items() if isinstance(c, relax.Call) and isinstance(c.op, tvm.ir.Op)
            }
            for call in calls.values():
                inner = [(i, calls[x]) for i, x in enumerate(call.args) if x in calls]
                chains |= {(call.op.name, len(call.args), i, c.op.name, len(c.args)) for i, c in inner}
        patterns: list[Any] = []
        for outer, count, place, first, width in sorted(c for c in chains if "call_" not in c[0] + c[3]):
            operands = [relax.dpl.wildcard() for _ in range(count)]
            operands[place] = relax.dpl.is_op(first)(*(relax.dpl.wildcard() for _ in range(width)))
            patterns.append((f"library.chain{len(patterns)}", relax.dpl.is_op(outer)(*operands)))
        return {**arguments, "patterns": patterns}
    function = (
        module[arguments.get("func_name") or "main"]
        if name != "BindSymbolicVars" or "main" in module
        else None
    )
    parameters = {str(p.name): p for p in function.params} if function else {}
    if name == "Gradient":
        wanted = arguments.get("require_grads") or []
        names = [wanted] if isinstance(wanted, str) else wanted
        return {**arguments, "require_grads": [parameters[key] for key in names if key in parameters] or None}
    if inputs is None:
        return {**arguments, "params": {}} if name == "BindParams" else arguments
    if name == "BindParams":
        tensors = [
            key
            for key in arguments["params"]
            if key in parameters and kind_of(type_of(parameters[key])) == "Tensor"
        ]
        return {
            **arguments,
            "params": {key: tvm.runtime.tensor(np.array(inputs[key], order="C")) for key in tensors},
        }
    sizes = {}
    for key, parameter in parameters.items():
        tensor = kind_of(type := type_of(parameter)) == "Tensor"
        extents = getattr(type.shape if tensor else type, "values", None) or ()
        for extent, size in zip(extents, inputs[key].shape if tensor else inputs[key].ravel(), strict=False):
            sizes[str(getattr(extent, "name", ""))] = int(size)
    return {
        "binding_map": {key: sizes[key] for key in arguments["binding_map"] if key in sizes},
        "func_name": "main",
    }


def behind_old_signature(before: Any, after: Any) -> Any:
    """Add a `main` that takes the old parameters, and calls the new one as its users must."""
    import tvm
    from tvm import relax

    symbols_in = getattr(relax.analysis, "tir_vars_in_type", None) or relax.analysis.tir_vars_in_struct_info
    old = relax.utils.copy_with_new_vars(before["main"])
    given = {str(parameter.name): parameter for parameter in old.params}
    builder = relax.BlockBuilder(
        tvm.IRModule({k: f for k, f in after.functions_items() if k.name_hint != "main"})
    )
    inner = builder.add_func(after["main"].without_attr("global_symbol"), "main_after")
    count = int(before["main"].attrs.get("num_input", len(given)))
    with builder.function("main", list(old.params)):
        arguments = [given.get(str(parameter.name)) for parameter in after["main"].params]
        weights = relax.Tuple(list(old.params[count:]))
        for name in ("main_transform_params", "transform_params"):
            if name not in after or name in before:
                continue
            lifted = builder.emit(builder.get().get_global_var(name)(weights))
            arguments[count:] = [builder.emit(lifted[index]) for index in range(len(arguments) - count)]
        # A parameter whose extents have become numbers needs a cast.
        arguments = [
            builder.emit(weights)
            if x is None
            else builder.match_cast(x, type_of(p))
            if not symbols_in(type_of(p))
            else x
            for x, p in zip(arguments, after["main"].params, strict=True)
        ]
        builder.emit_func_output(inner(*arguments))
    return builder.get()


def needed_for(steps: Sequence[Sequence[Any]]) -> list[Callable[..., Any]]:
    """The functions that a reproducer of these steps calls."""
    resigns = any(promise == Promise.CHANGES_SIGNATURE for _, _, promise in steps)
    completes = any(
        name in ("BindParams", "BindSymbolicVars", "FuseOpsByPattern", "Gradient") for name, _, _ in steps
    )
    helpers: list[Callable[..., Any]] = [must_keep_signatures, stepped] if steps else []
    return [*[completed] * completes, *[behind_old_signature] * resigns, *helpers]
