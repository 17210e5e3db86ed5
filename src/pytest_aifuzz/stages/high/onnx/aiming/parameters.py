"""Edits of what steers a node: the same meaning in another spelling, or a value next to the old one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import helper
from onnx.defs import OpSchema

from .....programs.onnx.nodes.node import Node, attributes_of, with_attribute
from .....programs.onnx.nodes.schemas import defaults
from .builder import FocusedBuilder
from .links import plain_nodes, replace_node

_FAR = 2**63 - 1
#: By operator, the operands for which the reference refuses all the values that the standard does.
_CHECKED = {
    "Expand": (1,),
    "Gather": (1,),
    "Pad": (1,),
    "Reshape": (1,),
    "Slice": (1, 2, 4),
    "Tile": (1,),
}
#: The options of these depend on each other, or on the values of the operands.
_ENTANGLED = {
    *("ConvTranspose", "DequantizeLinear", "Dropout", "MatMulInteger", "QuantizeLinear", "Resize"),
    *("GatherND", "ReverseSequence", "ScatterND", "Split"),
}


def respell(b: FocusedBuilder) -> None:
    """Write one node in another way that means the same."""
    graph = b.graph
    index = b.any_of(
        [i for i, node in enumerate(graph.nodes) if node.inputs and not (node.nested or node.domain)]
    )
    node = graph.nodes[index]
    ways = [_with_default, _without_default, _other_end, _with_empty_operands]
    if node.op == "Reshape":
        ways += [_other_target] * 3
    graph.nodes[index] = b.one_of(*ways)(b, node)


def _with_default(b: FocusedBuilder, node: Node) -> Node:
    """Write out an attribute that was left to its default."""
    given = {*attributes_of(node), "auto_pad"}
    usual = b.any_of(
        [value for name, value in defaults(node.op, b.opset).items() if value and name not in given]
    )
    b.require(usual.type not in (usual.STRINGS, usual.TENSOR))
    return with_attribute(node, usual.name, helper.get_attribute_value(usual))


def _with_empty_operands(b: FocusedBuilder, node: Node) -> Node:
    """Write an empty name for the next optional operand that is left out, as some exporters do."""
    rules = b.graph.schema(node)
    b.require(
        rules
        and len(node.inputs) < len(rules.inputs)
        and rules.inputs[len(node.inputs)].option == OpSchema.FormalParameterOption.Optional
    )
    return replace(node, inputs=(*node.inputs, ""))


def _without_default(b: FocusedBuilder, node: Node) -> Node:
    """Leave out an attribute that has its default, or that says of each axis what is assumed anyway."""
    usual = defaults(node.op, b.opset)
    assumed = {"strides": {1}, "dilations": {1}, "pads": {0}}

    def is_default(name: str) -> bool:
        given = attributes_of(node)[name]
        if name == "perm":
            return list(given.ints) == list(range(len(given.ints)))[::-1]
        if default := usual.get(name):
            return bool(helper.get_attribute_value(default) == helper.get_attribute_value(given))
        return set(given.ints) == assumed.get(name)

    return with_attribute(node, b.any_of(list(filter(is_default, attributes_of(node)))), None)


def _other_end(b: FocusedBuilder, node: Node) -> Node:
    """Count an axis from the other end."""
    rules, given = b.graph.schema(node), attributes_of(node)
    rank = b.graph.values[node.outputs[0] if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]].ndim

    def flipped(axes: list[int]) -> list[int]:
        place = b.any_of([place for place, axis in enumerate(axes) if -rank <= axis < rank])
        return [*axes[:place], axes[place] + (rank if axes[place] < 0 else -rank), *axes[place + 1 :]]

    if "axis" in given and not node.op.endswith("Linear"):
        return with_attribute(node, "axis", flipped([given["axis"].i])[0])
    if "axes" in given:
        return with_attribute(node, "axes", flipped(list(given["axes"].ints)))
    formal = [operand.name for operand in rules.inputs] if rules else []
    place = b.any_of(
        [i for i, x in enumerate(node.inputs) if formal[i : i + 1] == ["axes"] and x in b.graph.constants]
    )
    old = b.graph.constants[node.inputs[place]]
    new = b.constant(flipped(old.tolist()), old.dtype.name).name
    return replace(node, inputs=(*node.inputs[:place], new, *node.inputs[place + 1 :]))


def _other_target(b: FocusedBuilder, node: Node) -> Node:
    """Give a `Reshape` its target with other extents copied or left open, or with zeros taken literally."""
    x, y = (b.graph.values[name] for name in (node.inputs[0], node.outputs[0]))
    is_literal = b.opset >= 14 and (not y.size or b.chance(0.25))
    target = list(y.shape)
    if not is_literal:
        target = [0 if x.shape[i : i + 1] == (n,) and b.chance(0.6) else n for i, n in enumerate(target)]
    if y.size and target and b.chance(0.5):
        target[b.rng.randrange(len(target))] = -1
    node = replace(node, inputs=(node.inputs[0], b.ints(target).name))
    return with_attribute(node, "allowzero", 1 if is_literal else None)


def drop_options(b: FocusedBuilder) -> None:
    """Leave out most optional attributes and operands of one node. Passes often take only the plain form."""

    def plainer(old: Node) -> Node:
        node = old
        for option in _options(b, old):
            if b.chance(0.8 if isinstance(option, str) else 0.25):
                node = _with_option(node, option, None)
        b.require(node != old)
        return _added(b, node)

    replace_node(b, b.any_of([i for i in _with_free_options(b) if _options(b, b.graph.nodes[i])]), plainer)


def one_option(b: FocusedBuilder) -> None:
    """Give a node one attribute or optional operand of another that is drawn in its place, or take one away."""

    def grafted(old: Node) -> Node:
        start, feed = len(b.graph.nodes), b.value(old.inputs[0])
        b.edges = []
        other = b.generate(old.op, feed)
        b.require(len(b.graph.nodes) == start + 1 and other.inputs[0] == feed.name)
        del b.graph.nodes[start:], b.edges[:]
        options = dict.fromkeys((*_options(b, old), *_options(b, other)))
        node = _with_option(old, b.any_of(list(options)), other)
        b.require(node != old)
        return _added(b, node)

    replace_node(b, b.any_of(_with_free_options(b)), grafted)


def same_option(b: FocusedBuilder) -> None:
    """Give two nodes of one operator the same mode, axes or other option: that of one of them, or a new one."""
    graph, places = b.graph, _with_free_options(b)
    first, second = b.any_of(
        [(i, j) for i in places for j in places if i != j and graph.nodes[i].op == graph.nodes[j].op]
    )
    source, count = graph.nodes[first], len(graph.nodes)
    if b.chance(0.6):
        source = b.generate(source.op, b.value(source.inputs[0]))
        del graph.nodes[count:]
    option = b.any_of(list(dict.fromkeys((*_options(b, source), *_options(b, graph.nodes[second])))))
    if isinstance(option, int):  # Only a constant is sure to be there before both.
        b.require(all(name in graph.constants for name in source.inputs[option : option + 1] if name))
    changed = [_with_option(graph.nodes[index], option, source) for index in (first, second)]
    b.require(changed != [graph.nodes[first], graph.nodes[second]] and all(map(_is_specified, changed)))
    graph.nodes[first], graph.nodes[second] = changed


def _is_specified(node: Node) -> bool:
    """Say whether the standard says what the node does. It does not for windows past a padding that is worked out."""
    return not {"auto_pad", "ceil_mode"} <= attributes_of(node).keys()


def _with_free_options(b: FocusedBuilder) -> list[int]:
    """Return the places of the nodes for which the checker and the rules know every bad mixture of options."""
    return [
        i
        for i in plain_nodes(b)
        if b.graph.nodes[i].op not in _ENTANGLED and len(b.graph.nodes[i].outputs) == 1
    ]


def _options(b: FocusedBuilder, node: Node) -> list[str | int]:
    """Return the names of the node's optional attributes, and the positions of its optional operands."""
    rules = b.graph.schema(node)
    assert rules
    names = [
        name for name in attributes_of(node) if not rules.attributes[name].required and name != "kernel_shape"
    ]
    formal = zip(rules.inputs, node.inputs, strict=False)
    return [
        *names,
        *(
            i
            for i, (operand, name) in enumerate(formal)
            if name and operand.option == OpSchema.FormalParameterOption.Optional
        ),
    ]


def _with_option(node: Node, option: str | int, source: Node | None) -> Node:
    """Return the node with an option as `source` has it, or without it."""
    if isinstance(option, str):
        given = attributes_of(source).get(option) if source else None
        return with_attribute(node, option, helper.get_attribute_value(given) if given else None)
    inputs = [*node.inputs, *[""] * (option + 1 - len(node.inputs))]
    inputs[option] = source.inputs[option] if source and option < len(source.inputs) else ""
    while not inputs[-1]:
        inputs.pop()
    return replace(node, inputs=tuple(inputs))


def _added(b: FocusedBuilder, node: Node) -> Node:
    """Append the node with a new name for its result."""
    b.require(_is_specified(node))
    b.add(replace(node, outputs=(b.fresh_name("v"),)))
    return b.graph.nodes[-1]


def nudge(b: FocusedBuilder) -> None:
    """Change a bound, a width, a count or an index by a little, or to a value with which the node does nothing."""
    graph = b.graph
    slots = [
        (index, position)
        for index, node in enumerate(graph.nodes)
        for position in _CHECKED.get(node.op, ())
        if node.inputs[position : position + 1] and node.inputs[position] in graph.constants
    ]
    index, position = b.any_of(slots)
    node = graph.nodes[index]
    old, extents = graph.constants[node.inputs[position]], graph.values[node.inputs[0]].shape
    b.require(old.size)
    values = _nudged(b, node.op, position, old.ravel().tolist(), extents)
    shape = old.shape
    if node.op == "Reshape" and b.chance(0.4):
        values, shape = b.rng.sample(extents, len(extents)), (len(extents),)
    elif node.op == "Gather" and b.chance(0.3):
        values = list(range(old.size)) if b.chance(0.6) else b.rng.sample(range(old.size), old.size)
    b.require(node.op == "Slice" or max(map(abs, values), default=0) <= b.room)
    if node.op == "Pad" and min(values) < 0:
        # Cropping is well defined only in the constant mode, and only if something is left.
        b.require(b.attribute(node, "mode") == "constant" and len(values) == 2 * len(extents))
        b.require((np.minimum(np.reshape(values, (2, -1)), 0).sum(0) + extents > 0).all())
    new = b.constant(np.reshape(np.array(values, object), shape), old.dtype.name).name
    changed = replace(node, inputs=(*node.inputs[:position], new, *node.inputs[position + 1 :]))
    replace_node(b, index, lambda old: _added(b, changed))


def _nudged(
    b: FocusedBuilder, op: str, position: int, values: list[int], extents: tuple[int, ...]
) -> list[int]:
    """Return the values with one or all of them changed."""
    if op == "Pad" and len(values) == 2 * len(extents) and b.chance(0.4):
        # Only the axes after the batch and the channels are padded, as for an image.
        return [
            0 if place % len(extents) < 2 else value or b.one_of(0, 1) for place, value in enumerate(values)
        ]
    for place in range(len(values)) if b.chance(0.3) else [b.rng.randrange(len(values))]:
        extent = b.any_of(extents)
        near = [values[place] + 1, values[place] - 1, -values[place], 0, 0, 1, 1, -1, extent, place]
        if op == "Slice" and position < 3:
            near += [extent - 1, extent + 1, -extent, _FAR, _FAR]
        values[place] = b.one_of(*near)
    return values
