"""What is asked of TVM about a Relax program. Each function stands alone, because its source goes into reproducers.

An `AssertionError` from these functions themselves is a wrong answer. Any other error is a crash.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....core.case import Array
from ....programs.relax.passes import kind_of, must_be_well_formed_after, result_type, type_of


def parse(source: str) -> Any:
    import tvm

    if source.lstrip().startswith("{"):
        return tvm.ir.load_json(source)
    parsed = tvm.script.from_source(source)
    return parsed if isinstance(parsed, tvm.IRModule) else tvm.IRModule({"main": parsed})


def must_be_well_formed(module: Any) -> None:
    import tvm

    tvm.relax.analysis.well_formed(module)


def well_formedness() -> Any:
    """An instrument that checks the module after each Relax pass of a pipeline."""
    import tvm

    @tvm.instrument.pass_instrument
    class Check:
        def run_after_pass(self, module: Any, info: Any) -> None:
            if hasattr(tvm.relax.transform, info.name) and not info.name.startswith("Normalize"):
                must_be_well_formed_after(info.name, module)

    return Check()


def must_round_trip(module: Any) -> None:
    import re

    import tvm

    parsed = tvm.script.from_source(module.script(show_meta=True))
    try:
        tvm.ir.assert_structural_equal(parsed, module)
    except ValueError as error:
        field = re.search(r"<root>\S*\.(\w+)", str(error))
        raise AssertionError(
            f"the printed program parses as another, in {field[1] if field else 'some part'}\n{error}"
        ) from None


def must_reject(source: str, required: bool) -> None:
    import re

    import tvm

    try:
        tvm.script.from_source(source)
    except tvm.error.DiagnosticError as error:
        # The parser wraps whatever comes out of a type rule, so a failed check that explains nothing shows only so.
        if re.search(
            r"(?m)\) is false: *$|Index -?\d+ out of bounds \d+|Check failed: [^:\n]*\) *: *$", str(error)
        ):
            raise
    else:
        if required:
            raise AssertionError("an ill-typed program is accepted")


def must_answer(source: str) -> None:
    """A fault in a script may happen to be harmless."""
    import contextlib

    import tvm

    with contextlib.suppress(tvm.error.DiagnosticError):
        tvm.script.from_source(source)


def normalised(module: Any) -> Any:
    """Copy most calls of `main` into the places that read them, and let TVM take those apart again."""
    from tvm import relax

    def nest(value: Any, waiting: dict[Any, Any]) -> Any:
        if isinstance(value, relax.Call):
            arguments = [nest(argument, waiting) for argument in value.args]
            typed = value.ty_args if hasattr(value, "ty_args") else value.sinfo_args
            return value if typed else relax.Call(value.op, arguments, value.attrs)
        if isinstance(value, relax.Tuple):
            return relax.Tuple([nest(field, waiting) for field in value.fields])
        if isinstance(value, relax.TupleGetItem):
            return relax.TupleGetItem(nest(value.tuple_value, waiting), value.index)
        return waiting.get(value, value)

    def names_a_shape(type: Any) -> bool:
        """A shape of unknown extents appears in later types by the name of its variable, which a copy lacks."""
        return kind_of(type) == "Shape" and type.values is None

    main, blocks = module["main"], []
    for block in main.body.blocks:
        waiting: dict[Any, Any] = {}
        bindings: list[Any] = []
        for binding in block.bindings:
            if isinstance(binding, relax.VarBinding):
                binding = relax.VarBinding(binding.var, nest(binding.value, waiting))
                if (
                    isinstance(binding.value, (relax.Call, relax.Tuple, relax.TupleGetItem))
                    and len(bindings) % 3 != 2
                    and not names_a_shape(type_of(binding.var))
                ):
                    waiting[binding.var] = binding.value
            bindings.append(binding)
        blocks.append(type(block)(bindings))
    nested = module.clone()
    nested["main"] = relax.Function(
        main.params, relax.SeqExpr(blocks, main.body.body), result_type(main), main.is_pure, main.attrs
    )
    result = relax.transform.Normalize()(nested)
    relax.analysis.well_formed(result)
    return result


def lowered(module: Any, target: Any, passes: list[str], fuse: bool, disabled: Sequence[str] = ()) -> Any:
    import tvm
    from tvm import relax

    context = tvm.transform.PassContext(disabled_pass=list(disabled), instruments=[well_formedness()])
    with tvm.target.Target(target) as target, context:
        for name in ("LambdaLift", *passes):
            module = getattr(relax.transform, name)()(module)
        return (relax.get_default_pipeline(target) if fuse else relax.get_pipeline("default"))(module)


def loaded(module: Any, target: Any, mode: str) -> tuple[Any, Any]:
    import tvm

    target = tvm.target.Target(target)
    device = tvm.device(target.kind.name if "gpu" in target.keys else "cpu")
    return tvm.relax.VirtualMachine(
        tvm.relax.build(module, target, relax_pipeline=None, exec_mode=mode), device
    ), device


def unoptimised(module: Any, target: Any, disabled: Sequence[str]) -> Any:
    """A function of the inputs. Its memory comes from no pool, so that none has the values of an earlier run."""
    import tvm

    built = tvm.relax.build(
        lowered(module, target, [], False, disabled), tvm.target.Target(target), relax_pipeline=None
    )
    machine = tvm.relax.VirtualMachine(built, tvm.cpu(), memory_cfg="naive")
    return lambda inputs: executed(module, machine, tvm.cpu(), inputs)


def executed(
    module: Any, machine: Any, device: Any, inputs: dict[str, Array], must_fail: bool = False
) -> list[Array]:
    import numpy as np
    import tvm
    import tvm_ffi

    given = iter(inputs.values())

    def argument(type: Any) -> Any:
        if kind_of(type) == "Tuple":
            return tuple(argument(field) for field in type.fields)
        x = next(given)
        if kind_of(type) in ("Shape", "Prim"):
            return tvm_ffi.Shape(x.tolist()) if kind_of(type) == "Shape" else x.item()
        return tvm.runtime.tensor(np.array(x, order="C"), device)

    def arrays(type: Any, result: Any) -> list[Any]:
        if hasattr(result, "numpy"):
            return [result.numpy()]
        if isinstance(result, (tvm_ffi.Shape, bool, int, float)):
            untyped = "float64" if isinstance(result, float) else "int64"
            return [np.array(result, str(type.dtype) if kind_of(type) == "Prim" else untyped)]
        parts = result if isinstance(result, (tvm_ffi.Array, list, tuple)) else []
        fields = (
            type.fields
            if kind_of(type) == "Tuple" and len(type.fields) == len(parts)
            else [None] * len(parts)
        )
        return [y for field, part in zip(fields, parts, strict=True) for y in arrays(field, part)]

    main = module["main"]
    arguments = [argument(type_of(parameter)) for parameter in main.params]
    try:
        result = machine["main"](*arguments)
    except Exception:
        if must_fail:
            return []
        raise
    if must_fail:
        raise AssertionError("a cast that must fail is passed")
    return arrays(result_type(main), result)
