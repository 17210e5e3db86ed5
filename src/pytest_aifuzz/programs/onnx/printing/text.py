"""Models as text, for people and for reproducers."""

from __future__ import annotations

import math
import re

import onnx
from onnx import numpy_helper

from ....core.messages import clip

_SHOWN_ELEMENTS = 64
_INLINE_BYTES = 16_000


def _text(model: onnx.ModelProto) -> str:
    text = onnx.printer.to_text(model)
    header, rest = text.split("\n>\n", 1)
    header = re.sub(r",\n\s+", ", ", header).replace("<\n   ", "<")
    return f"{header}>\n" + re.sub(r" +\n", "\n", rest).replace("=  {", "= {").strip()


def _declared_inner_types(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the declared types of values that nodes make. A compiler trusts them, so they are part of the program."""
    made = {name for node in graph.node for name in node.output}
    return [info for info in graph.value_info if info.name in made]


def render(model: onnx.ModelProto) -> str:
    """Return the model as ONNX text for people, without the values of large constants."""
    shown = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    graph = shown.graph
    graph.name = model.graph.name
    graph.node.extend(model.graph.node)
    graph.input.extend(model.graph.input)
    graph.output.extend(model.graph.output)
    graph.value_info.extend(_declared_inner_types(model.graph))
    declared, notes = len(graph.value_info), []
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _SHOWN_ELEMENTS:
            graph.value_info.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
            continue
        graph.initializer.append(tensor)
        if tensor.data_type == onnx.TensorProto.FLOAT16:  # ONNX text shows its bits.
            values = ", ".join(map(str, numpy_helper.to_array(tensor).ravel()))
            notes.append(f"# {tensor.name!r} holds {values}")
    if len(graph.value_info) > declared:
        notes.append(f"# constants of more than {_SHOWN_ELEMENTS} elements are shown without their values")
    return clip("\n".join([_text(shown), *notes]))


def script(model: onnx.ModelProto, filename: str) -> str:
    """Return the lines of a reproducer that set `model`, from text if that is short and exact, or else from the
    file.
    """
    if model.ByteSize() <= _INLINE_BYTES and _reads_back(model, text := _text(model)):
        plain = re.fullmatch(r"[\n -\[\]-~]*", text) and '"""' not in text
        literal = f'"""\n{text}\n"""' if plain else repr(text)
        return f"import onnx\n\nmodel = onnx.parser.parse_model({literal}).SerializeToString()"
    return f"model = (HERE / {filename!r}).read_bytes()"


def _reads_back(model: onnx.ModelProto, text: str) -> bool:
    """Say whether parsing the text gives the same model again."""
    # Text loses the difference between empty raw data and no data, and importers do not treat them alike.
    if any(0 in tensor.dims for tensor in model.graph.initializer):
        return False
    try:
        parsed = onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, RuntimeError, IndexError):
        return False
    constants = [[numpy_helper.to_array(t).tobytes() for t in m.graph.initializer] for m in (model, parsed)]
    return _text(parsed) == text and constants[0] == constants[1]
