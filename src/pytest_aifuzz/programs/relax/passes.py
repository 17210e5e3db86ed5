"""Runs one Relax pass and holds it to its contract.

`run_pass` and its helpers go into reproducers, so they must work with every supported release of TVM.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.case import Array
from ...core.format.contract import Promise
from ..tvmscript.answers import WrongAnswer

#: The inputs of `main`, or None for a module that is never run.
Inputs = dict[str, Array] | None
Arguments = dict[str, Any]
#: Part of the key of a failure, which findings store.
ILL_FORMED = "leaves an ill-formed module"


def type_of(value: Any) -> Any:
    """Return the type of an expression. Up to TVM 0.25 that is called a `StructInfo`."""
    return value.struct_info if hasattr(value, "struct_info") else value.ty


def result_type(function: Any) -> Any:
    return function.ret_struct_info if hasattr(function, "ret_struct_info") else function.ret_ty


def kind_of(type: Any) -> str:
    """Return the kind of a type, such as "Tensor" or "Tuple", in any release."""
    return str(type.__class__.__name__).replace("StructInfo", "").replace("Type", "").replace("Object", "Any")


def stepped(module: Any, inputs: Inputs, name: str, arguments: Arguments, promise: str) -> Any:
    """Return the module after a pass. Raises `WrongAnswer` if the pass breaks its promise."""
    return run_pass(module, inputs, name, arguments, **helpers_for(name, promise, runs=inputs is not None))


def helpers_for(name: str, promise: str, runs: bool) -> dict[str, Callable[..., Any]]:
    """Return the keywords that `run_pass` needs for this pass. A reproducer then holds only these helpers."""
    helpers: dict[str, Callable[..., Any]] = {}
    if name in _COMPLETIONS:
        helpers["complete"] = _COMPLETIONS[name]
    if promise == Promise.CHANGES_SIGNATURE:
        if runs:
            helpers["adapt"] = behind_old_signature
    elif promise != Promise.CRASH_ONLY:
        helpers["check"] = must_keep_signatures
    return helpers


def run_pass(
    module: Any,
    inputs: Inputs,
    name: str,
    arguments: Arguments,
    complete: Callable[[Any, Inputs, Arguments], Arguments] | None = None,
    check: Callable[[str, Any, Any], None] | None = None,
    adapt: Callable[[Any, Any], Any] | None = None,
) -> Any:
    """Return the module after a pass, which must be well-formed.

    `complete` fills in the arguments that depend on the module, `check` compares the modules before and after,
    and `adapt` makes the result take the same inputs as before.
    """
    import tvm

    if complete:
        arguments = complete(module, inputs, arguments)
    with tvm.target.Target("llvm"):
        result = getattr(tvm.relax.transform, name)(**arguments)(module.clone())
    must_be_well_formed_after(name, result)
    if check:
        check(name, module, result)
    return adapt(module, result) if adapt else result


def must_be_well_formed_after(name: str, module: Any) -> None:
    """Raise `WrongAnswer` if the pass `name` has left a module that breaks the rules of Relax."""
    import tvm

    try:
        tvm.relax.analysis.well_formed(module)
    except Exception as error:
        text = f"{name} {ILL_FORMED}: {str(error).strip()}"
        raise WrongAnswer(text, name, quotes_program=True) from None


def must_keep_signatures(name: str, before: Any, after: Any) -> None:
    """Raise `WrongAnswer` unless each public function still takes and returns the same types."""
    import tvm
    import tvm_ffi

    markers = {"global_symbol", "Codegen", "Primitive"}
    for variable, old in before.functions_items():
        if not isinstance(old, tvm.relax.Function) or set(old.attrs.keys()) & markers != {"global_symbol"}:
            continue
        if variable.name_hint not in after:
            raise WrongAnswer(f"{name} removes a public function\n{variable.name_hint}", name)
        new = after[variable.name_hint]
        types = [[type_of(parameter) for parameter in function.params] for function in (old, new)]
        same_parameters = tvm_ffi.structural_equal(*types, map_free_vars=True)
        if not same_parameters or contradicts(result_type(old), result_type(new)):
            raise WrongAnswer(f"{name} changes a signature\nfrom {type_of(old)}\nto {type_of(new)}", name)


def contradicts(one: Any, other: Any) -> bool:
    """Return whether no value can have both types. One of them may well be less precise than the other."""
    import tvm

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


def parameters_of(module: Any, arguments: Arguments) -> dict[str, Any]:
    """Return by name the parameters of the function that a pass is asked to change."""
    return {
        str(parameter.name): parameter for parameter in module[arguments.get("func_name") or "main"].params
    }


def with_patterns(module: Any, inputs: Inputs, arguments: Arguments) -> Arguments:
    """Give `FuseOpsByPattern` a pattern for each pair of operators of which one reads the other."""
    import tvm
    from tvm import relax

    chains = set()
    for function in module.functions.values():
        if not isinstance(function, relax.Function):
            continue
        values = {b.var: b.value for block in function.body.blocks for b in block.bindings}
        calls = {v: c for v, c in values.items() if isinstance(c, relax.Call) and isinstance(c.op, tvm.ir.Op)}
        for call in calls.values():
            inner = [(i, calls[x]) for i, x in enumerate(call.args) if x in calls]
            chains |= {(call.op.name, len(call.args), i, c.op.name, len(c.args)) for i, c in inner}
    patterns: list[Any] = []
    for outer, count, place, first, width in sorted(chains):
        if "call_" in outer + first:
            continue
        operands = [relax.dpl.wildcard() for _ in range(count)]
        operands[place] = relax.dpl.is_op(first)(*(relax.dpl.wildcard() for _ in range(width)))
        patterns.append((f"library.chain{len(patterns)}", relax.dpl.is_op(outer)(*operands)))
    return {**arguments, "patterns": patterns}


def with_variables(module: Any, inputs: Inputs, arguments: Arguments) -> Arguments:
    """Give `Gradient` the variables that `require_grads` names."""
    parameters = parameters_of(module, arguments)
    wanted = arguments.get("require_grads") or []
    names = [wanted] if isinstance(wanted, str) else wanted
    return {**arguments, "require_grads": [parameters[key] for key in names if key in parameters] or None}


def with_values(module: Any, inputs: Inputs, arguments: Arguments) -> Arguments:
    """Give `BindParams` the inputs of the tensors that `params` names."""
    import tvm

    parameters, values = parameters_of(module, arguments), {}
    if inputs is not None:
        for key in arguments["params"]:
            if key in parameters and kind_of(type_of(parameters[key])) == "Tensor":
                values[key] = tvm.runtime.tensor(np.array(inputs[key], order="C"))
    return {**arguments, "params": values}


def with_sizes(module: Any, inputs: Inputs, arguments: Arguments) -> Arguments:
    """Give `BindSymbolicVars` the sizes that the inputs have for the variables that `binding_map` names."""
    parameters = parameters_of(module, arguments) if "main" in module else {}
    if inputs is None:
        return arguments
    sizes = {}
    for key, parameter in parameters.items():
        type = type_of(parameter)
        if kind_of(type) == "Tensor":
            shape, given = type.shape, inputs[key].shape
        else:
            shape, given = type, tuple(inputs[key].ravel())
        for extent, size in zip(getattr(shape, "values", None) or (), given, strict=False):
            sizes[str(getattr(extent, "name", ""))] = int(size)
    binding_map = {key: sizes[key] for key in arguments["binding_map"] if key in sizes}
    return {"binding_map": binding_map, "func_name": "main"}


#: The passes whose stored arguments are only names, and what makes real arguments of those.
_COMPLETIONS = {
    "BindParams": with_values,
    "BindSymbolicVars": with_sizes,
    "FuseOpsByPattern": with_patterns,
    "Gradient": with_variables,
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
        for index, (argument, parameter) in enumerate(zip(arguments, after["main"].params, strict=True)):
            if argument is None:
                arguments[index] = builder.emit(weights)
            elif not symbols_in(type_of(parameter)):  # Its extents may have become numbers.
                arguments[index] = builder.match_cast(argument, type_of(parameter))
        builder.emit_func_output(inner(*arguments))
    return builder.get()
