"""Reads and edits the top-level graph of an ONNX model, for the passes that work on protobuf."""

import itertools

import onnx
from onnx import helper, numpy_helper


def opset(model):
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def is_a(node, *op_types):
    return node is not None and node.domain in ("", "ai.onnx") and node.op_type in op_types


def producer(graph, name):
    return next((node for node in graph.node if name in node.output), None)


def chains(graph, first, second):
    """Yield each node of the type `first` with a node of the type `second` whose first input it computes."""
    for node in list(graph.node):
        if is_a(node, second) and is_a(before := producer(graph, node.input[0]), first):
            yield before, node


def attribute(node, name, default=None):
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def operand(node, index):
    """Return the name of an optional input, or "" if it is left out."""
    return node.input[index] if index < len(node.input) else ""


def constant(graph, name):
    """Return the array of a value that no caller can override, or None."""
    if not name or any(info.name == name for info in graph.input):
        return None
    tensor = next((each for each in graph.initializer if each.name == name), None)
    if is_a(node := producer(graph, name), "Constant"):
        tensor = attribute(node, "value")
    return None if tensor is None else numpy_helper.to_array(tensor)


def graphs(graph):
    """Yield a graph and all that are nested in it."""
    yield graph
    for node in graph.node:
        for each in node.attribute:
            if each.HasField("g"):
                yield from graphs(each.g)


def use_count(graph, name):
    """Count the reads of a value, with those in subgraphs and as an output."""
    return sum(
        sum(list(node.input).count(name) for node in inner.node)
        + sum(info.name == name for info in inner.output)
        for inner in graphs(graph)
    )


def fresh_name(graph):
    taken = set()
    for inner in graphs(graph):
        taken.update(each.name for each in (*inner.input, *inner.initializer, *inner.value_info))
        taken.update(name for node in inner.node for name in node.output)
    return next(name for number in itertools.count() if (name := f"peephole_{number}") not in taken)


def add_constant(graph, array):
    name = fresh_name(graph)
    graph.initializer.append(numpy_helper.from_array(array, name))
    return name


def become(node, op_type, inputs, **attributes):
    """Make the node another one with the same outputs."""
    node.CopyFrom(helper.make_node(op_type, list(inputs), list(node.output), node.name, **attributes))


def insert_before(graph, node, op_type, inputs, **attributes):
    """Add a node in front of another, and return the name of its output."""
    name = fresh_name(graph)
    graph.node.insert(list(graph.node).index(node), helper.make_node(op_type, inputs, [name], **attributes))
    return name


class Types:
    """Knows what ONNX can infer about the values of a model."""

    def __init__(self, model):
        graph = onnx.shape_inference.infer_shapes(model).graph
        constants = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
        infos = (*constants, *graph.value_info, *graph.output, *graph.input)
        self._types = {info.name: info.type.tensor_type for info in infos}

    def element(self, name):
        return self._types[name].elem_type if name in self._types else onnx.TensorProto.UNDEFINED

    def shape(self, name):
        """Return the extents as numbers, symbols or None, or None if even the rank is unknown."""
        if name not in self._types or not self._types[name].HasField("shape"):
            return None
        dims = self._types[name].shape.dim
        return [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in dims]
