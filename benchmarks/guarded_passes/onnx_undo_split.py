"""Removes a concatenation that only puts the parts of a split together again."""

import onnx_ir as ir


class UndoSplit(ir.passes.InPlacePass):
    def call(self, model):
        modified = False
        for node in list(model.graph):
            if node.op_identifier() == ("", "Concat", "") and (whole := self.whole_of(node)) is not None:
                node.op_type = "Identity"
                node.attributes.clear()
                node.resize_inputs(1)
                node.replace_input_with(0, whole)
                modified = True
        return ir.passes.PassResult(model, modified)

    def whole_of(self, concat):
        split = concat.inputs[0].producer()
        if split is None or split.op_identifier() != ("", "Split", ""):
            return None
        if len(concat.inputs) != len(split.outputs) or set(concat.inputs) != set(split.outputs):
            return None
        # Guard: the parts are in their old order.
        if list(concat.inputs) != list(split.outputs):
            return None
        if split.attributes.get_int("axis", 0) != concat.attributes.get_int("axis"):
            return None
        return split.inputs[0]


def transform(model):
    result = UndoSplit()(ir.from_proto(model))
    return ir.to_proto(result.model) if result.modified else model
