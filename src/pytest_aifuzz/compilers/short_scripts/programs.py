"""Starts a recipe with the lines that define its program, for the formats that several compilers take."""

from __future__ import annotations

from ...core.case import Case
from ...core.format import format_of
from .recipe import Recipe

#: A model whose text is longer than this is read from its file.
_MOST_CHARACTERS = 4000
_FROM_TEXT, _TO_BYTES = "import onnx\n\n", ".SerializeToString()"
#: By exporter, the expression that exports `model` for the tuple `tensors`.
_EXPORTS = {
    "exported program": "torch.export.export(model, tensors{dynamic_shapes})",
    "fx": "torch.fx.symbolic_trace(model)",
    "TorchScript": "torch.jit.trace(model, tensors)",
}
TENSORS = "tensors = tuple(map(torch.tensor, inputs.values()))"


def with_onnx_model(case: Case, *imports: str) -> Recipe:
    """Return a recipe that sets `model` to a `ModelProto`."""
    format = format_of(case)
    source, recipe = format.script(case), Recipe(["import onnx", *imports])
    if source.startswith(_FROM_TEXT) and len(source) <= _MOST_CHARACTERS:
        recipe.program = [source.removeprefix(_FROM_TEXT).removesuffix(_TO_BYTES)]
    else:
        recipe.program, recipe.files = [f"model = onnx.load({format.filename!r})"], [format.filename]
    return recipe


def with_library_model(case: Case, *imports: str) -> Recipe:
    """Return a recipe that sets `model` to a module of torch or a model of Keras."""
    head, body = [], format_of(case).script(case).splitlines()
    # Keras chooses its backend when it is imported, so the order of these lines matters.
    while body and (not body[0] or body[0].startswith(("import ", "from ", "os.environ["))):
        head.append(body.pop(0))
    environment = {"KERAS_BACKEND": "torch"} if case.format == "keras" else {}
    own = [line for line in head if line.startswith(("import ", "from "))]
    return Recipe([*own, "import torch", *imports], environment, ["\n".join(body)])


def has_free_axes(case: Case) -> bool:
    """Say whether a module of torch is to be compiled for any size along some axes, which its `free_axes` lists."""
    return "free_axes" in format_of(case).script(case)


def exporting(case: Case, export: str) -> list[str]:
    """Return the lines that set `exported` to what one of torch's exporters makes of `model`."""
    if case.format == "keras":
        return [
            f"model.export('model.pt2', format='torch', input_signature={keras_signature(case)})",
            "exported = torch.export.load('model.pt2')",
        ]
    lines, dynamic_shapes = [TENSORS], ""
    if export == "exported program" and has_free_axes(case):
        lines.append("free = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in model.free_axes]")
        dynamic_shapes = ", dynamic_shapes=free"
    return [*lines, f"exported = {_EXPORTS[export].format(dynamic_shapes=dynamic_shapes)}"]


def keras_signature(case: Case) -> str:
    """Return the expression for the `input_signature` with which Keras exports the case's model."""
    specs = "[keras.InputSpec(shape=x.shape, dtype=x.dtype.name) for x in inputs.values()]"
    return f"[{specs}]" if len(case.inputs) > 1 else specs
