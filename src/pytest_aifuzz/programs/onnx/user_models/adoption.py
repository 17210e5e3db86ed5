"""Makes cases that can be judged of a user's model, with the user's inputs or with drawn ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from ....core.case import Array, Case
from ....core.errors import TooLarge, Unevaluable
from ....core.format.storage import Drawn, InputSpec
from ..graph.graph import Graph
from . import containers, declarations
from .binding import bind
from .size_search import SizeSearch


def with_drawn_inputs(model: onnx.ModelProto, origin: str, sizes: Mapping[str, int]) -> list[Drawn]:
    """Return the model with drawn inputs, at up to three sizes."""
    model, _, notes = _taking_tensors(model, None)
    drawn = []
    for trial in SizeSearch(model, sizes).trials():
        case = Case(model, trial.inputs, origin=origin)
        if not trial.problem:
            drawn.append(_judgeable(case, trial.values, notes)._replace(sizes=trial.sizes))
        elif trial.too_large:
            drawn.append(Drawn(case, trial.sizes, tuple(notes), too_large=trial.problem))
        else:
            advice = "the model accepts none of the sizes that were tried; give --dim or --inputs"
            drawn.append(Drawn(case, trial.sizes, (*notes, advice) if trial.sizes else tuple(notes)))
    return drawn


def with_inputs(model: onnx.ModelProto, given: Mapping[str, Any], origin: str) -> Drawn:
    """Return the model with the user's inputs."""
    model, tensors, notes = _taking_tensors(model, given)
    case = bind(model, tensors, origin)
    try:
        return _judgeable(case, Graph.of(case).evaluate().values, notes)
    except Unevaluable as error:
        return Drawn(case, {}, tuple(notes), too_large=str(error) if isinstance(error, TooLarge) else "")


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _taking_tensors(
    model: onnx.ModelProto, given: Mapping[str, Any] | None
) -> tuple[onnx.ModelProto, dict[str, Array], list[str]]:
    """Return the model with only tensors as its inputs and no maps as its outputs, those tensors, and notes on that."""
    tensors, notes = dict(given or {}), []
    if not containers.are_all_tensors([*model.graph.input, *model.graph.output]):
        model = _copy(model)
        notes += [f"{name!r} is compared without its labels" for name in containers.drop_final_maps(model)]
    if not containers.are_all_tensors(model.graph.input):
        tensors = containers.unpack_inputs(model, given)
        notes.append("nodes were added to build the sequences and optional values of the inputs from tensors")
    return model, tensors, notes


def _judgeable(case: Case, values: Mapping[str, Any], notes: list[str]) -> Drawn:
    """Return the case with only tensors as its outputs, and without the declared shapes that its `values` prove
    wrong.
    """
    model = case.program
    if wrong := next(declarations.wrong_shapes(model, values), None):
        notes = [*notes, f"{wrong.problem}, so it is judged without the declarations that are wrong"]
        model = _copy(model)
        declarations.withdraw(model, values)
    if not containers.are_all_tensors(model.graph.output):
        notes = [*notes, "nodes were added to take the sequences and optional values of the outputs apart"]
        model = _copy(model)
        containers.unpack_outputs(model, values)
    return Drawn(Case(model, case.inputs, origin=case.origin), {}, tuple(notes))


def input_specs(model: onnx.ModelProto) -> list[InputSpec]:
    """Return the inputs that a model takes, each with the dtype of its tensors."""
    defaulted, wanted = {tensor.name for tensor in model.graph.initializer}, []
    for info in model.graph.input:
        inner = info.type
        while (kind := inner.WhichOneof("value")) in ("optional_type", "sequence_type"):
            inner = getattr(inner, kind).elem_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(inner.tensor_type.elem_type or onnx.TensorProto.STRING)
        wanted.append(
            InputSpec(info.name, dtype, info.type.WhichOneof("value") or "", info.name in defaulted)
        )
    return wanted
