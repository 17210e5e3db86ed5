"""Models as text, for people and for reproducers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import onnx
from onnx import numpy_helper

from ....core.messages import clip
from ..graph.parsing import from_text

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


def _half_precision_notes(graph: onnx.GraphProto) -> list[str]:
    """Return a comment with the values of each float16 constant, of which ONNX text shows the bits."""
    return [
        f"# {tensor.name!r} holds {', '.join(map(str, numpy_helper.to_array(tensor).ravel()))}"
        for tensor in graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT16
    ]


def render(model: onnx.ModelProto) -> str:
    """Return the model as ONNX text for people, without the values of large constants."""
    shown = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    graph = shown.graph
    graph.name = model.graph.name
    graph.node.extend(model.graph.node)
    graph.input.extend(model.graph.input)
    graph.output.extend(model.graph.output)
    graph.value_info.extend(_declared_inner_types(model.graph))
    declared = len(graph.value_info)
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) > _SHOWN_ELEMENTS:
            graph.value_info.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
            continue
        graph.initializer.append(tensor)
    notes = _half_precision_notes(graph)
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


def parse(text: str) -> onnx.ModelProto:
    """Parse ONNX text, with its constants held as raw data, as exporters write them. Raises `ValueError`."""
    model = from_text(text)
    for tensor in _tensors(model.graph):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    for node in _nodes(model.graph):
        if not node.domain:  # The parser sets it to "", which protobuf tells from no domain.
            node.ClearField("domain")
    return model


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Yield the initializers of a graph and of the bodies in it."""
    yield from graph.initializer
    for node in _nodes(graph):
        for attribute in node.attribute:
            yield from attribute.g.initializer


def exact(model: onnx.ModelProto) -> str:
    """Return ONNX text that `parse` reads as this very model, or "" if there is none."""
    try:
        text = "\n".join([_text(model), *_half_precision_notes(model.graph)])
        return text if parse(text).SerializeToString() == model.SerializeToString() else ""
    except ValueError:
        return ""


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
