"""The oracle for the pass that brings nested expressions into normal form."""

from __future__ import annotations

from typing import Any

from .....core.case import Array, Case, definition
from .....core.pipeline import Pipeline
from .....programs.relax import cases
from .....programs.relax.editing import with_flat_parameters
from .....programs.relax.nodes import Program
from .....programs.relax.passes import kind_of, result_type, type_of
from .....programs.relax.reader import read
from ...script_writer import ScriptWriter
from ..building import build_options, write_build
from ..inferred_types import module_of
from ..standalone import parse
from .oracle import EXPORT, CheckRequest, CheckTask, Oracle, ProgramKind


class NormalizeOracle(Oracle):
    """TVM must bring a nested form of the program into normal form, and keep its meaning."""

    name = "normalize"
    builds_in_script_only = True

    def applies_to(self, request: CheckRequest) -> bool:
        if request.kind is ProgramKind.SCRIPT:
            return not (request.program.is_opaque or request.program.kernels)
        return request.kind is ProgramKind.WELL_TYPED

    def pipeline(self, request: CheckRequest) -> Pipeline:
        return Pipeline(self.name, build_options(request.target), export=EXPORT)

    def check(self, task: CheckTask) -> list[Array]:
        case, program = task.case, definition(task.case)
        normal = read(normalised(module_of(case)))
        if isinstance(program, Program) and program.verbatim:
            normal = with_flat_parameters(normal)
        return cases.outputs(normal, dict(zip(normal.main.parameters, case.inputs.values(), strict=True)))

    def write(self, script: ScriptWriter, case: Case, pipeline: Pipeline) -> None:
        script.add(f"module = {script.call(normalised, script.call(parse, 'model'))}")
        script.phase("compile")
        write_build(script, case, pipeline)


def normalised(module: Any) -> Any:
    """Copy most calls of `main` into the places that read them, and let TVM take those apart again."""
    from tvm import relax

    main, nested = module["main"], module.clone()
    body = relax.SeqExpr([nested_block(block) for block in main.body.blocks], main.body.body)
    nested["main"] = relax.Function(main.params, body, result_type(main), main.is_pure, main.attrs)
    result = relax.transform.Normalize()(nested)
    relax.analysis.well_formed(result)
    return result


def nested_block(block: Any) -> Any:
    """Return the block with the values of two in three bindings copied into the later ones."""
    from tvm import relax

    copies: dict[Any, Any] = {}
    bindings: list[Any] = []
    for index, binding in enumerate(block.bindings):
        if isinstance(binding, relax.VarBinding):
            binding = relax.VarBinding(binding.var, nested_value(binding.value, copies))
            is_compound = isinstance(binding.value, (relax.Call, relax.Tuple, relax.TupleGetItem))
            if is_compound and index % 3 != 2 and not names_a_shape(type_of(binding.var)):
                copies[binding.var] = binding.value
        bindings.append(binding)
    return type(block)(bindings)


def nested_value(value: Any, copies: dict[Any, Any]) -> Any:
    """Return the expression with `copies` in the place of their variables."""
    from tvm import relax

    if isinstance(value, relax.Call):
        arguments = [nested_value(argument, copies) for argument in value.args]
        typed = value.ty_args if hasattr(value, "ty_args") else value.sinfo_args
        return value if typed else relax.Call(value.op, arguments, value.attrs)
    if isinstance(value, relax.Tuple):
        return relax.Tuple([nested_value(field, copies) for field in value.fields])
    if isinstance(value, relax.TupleGetItem):
        return relax.TupleGetItem(nested_value(value.tuple_value, copies), value.index)
    return copies.get(value, value)


def names_a_shape(type: Any) -> bool:
    """Return whether it is a shape of unknown extents. Later types refer to that by its variable, which a copy lacks."""
    return kind_of(type) == "Shape" and type.values is None
