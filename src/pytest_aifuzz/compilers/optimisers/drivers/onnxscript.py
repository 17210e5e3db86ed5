"""The calls into onnxscript's optimiser. Its passes and rules are wrapped for the length of a run."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any
from unittest import mock

#: It only applies the rules, which are named one by one.
_RULE_RUNNER = "RewritePass"

#: The model's opsets, and each node that was folded with its operands.
_folded: list[Any] = []


def load() -> dict[str, str]:
    import onnx
    import onnx_ir
    import onnxscript.optimizer

    return {"onnxscript": onnxscript.__version__, "onnx-ir": onnx_ir.__version__, "onnx": onnx.__version__}


def passes(trivial: bytes) -> list[str]:
    """Return the passes that run on a trivial model, and then the rules."""
    import onnx

    names = []

    def note(name: str, apply: Any, model: Any) -> Any:
        names.append(name)
        return apply()

    with _around_passes(note):
        optimise(onnx.load_from_string(trivial))
    return list(dict.fromkeys(name for name in (*names, *_rule_names().values()) if name != _RULE_RUNNER))


def optimise(model: Any) -> Any:
    import onnxscript.optimizer

    return onnxscript.optimizer.optimize(model)


def run(program: bytes, disabled: Any, trace: Any) -> Any:
    import onnx
    import onnx_ir

    def watch(name: str, apply: Any, model: Any) -> Any:
        if name in disabled:
            return onnx_ir.passes.PassResult(model, modified=False)
        result = apply()
        if result.modified and name != _RULE_RUNNER:
            trace.fired([name])
        return result

    model = onnx.load_from_string(program)
    try:
        with _around_passes(watch), _watching_rules(disabled, trace), _recording_folds(model):
            return optimise(model).SerializeToString()
    except onnx_ir.passes.PassError as error:
        # Each level of its pipeline wraps an error in another, which says only where that level was.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise cause from None


def folds() -> list[Any]:
    """Return what onnx's evaluator gives for each folded node in a model of its own.

    onnxscript calls the evaluator's operators directly. If only that goes wrong, the fault is onnxscript's.
    """
    import onnx
    from onnx.reference import ReferenceEvaluator
    from onnx_ir import serde

    found = []
    for opsets, node, operands in _folded:
        constants = [serde.serialize_tensor(tensor) for tensor in operands.values()]
        for name, constant in zip(operands, constants):  # noqa: B905
            constant.name = name
        graph = onnx.helper.make_graph(
            [node], "main", [], [onnx.ValueInfoProto(name=node.output[0])], constants
        )
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        with contextlib.suppress(Exception):
            found.append([model.SerializeToString(), {}, ReferenceEvaluator(model).run(None, {})])
    return found


def _around_passes(around: Any) -> Any:
    """Return a patch that has `around(name, apply, model)` run each pass, also where another pass calls it."""
    from onnx_ir.passes import PassBase, Sequential

    call = PassBase.__call__

    def patched(self: Any, model: Any) -> Any:
        if isinstance(self, Sequential):
            return call(self, model)
        return around(type(self).__name__, lambda: call(self, model), model)

    return mock.patch.object(PassBase, "__call__", patched)


def _watching_rules(disabled: Any, trace: Any) -> Any:
    """Return a patch that leaves out the `disabled` rules, and reports those that give a replacement."""
    from onnxscript.rewriter import RewriteRule

    try_rewrite, names = RewriteRule.try_rewrite, _rule_names()

    def patched(rule: Any, *arguments: Any, **keywords: Any) -> Any:
        if names[rule] in disabled:
            return None
        replacement = try_rewrite(rule, *arguments, **keywords)
        if replacement is not None:
            trace.fired([names[rule]])
        return replacement

    return mock.patch.object(RewriteRule, "try_rewrite", patched)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _rule_names() -> dict[Any, str]:
    """Return each default rule's own name, or else that of the variable which holds it in onnxscript's source.

    The copy of a rule for commuted operands is in no variable, but shares its replacement with the original.
    """
    from onnxscript import rewriter

    variables = {
        id(value._replacement_pattern): variable
        for name, module in sorted(sys.modules.items())
        if name.startswith("onnxscript.rewriter.rules.common._")
        for variable, value in vars(module).items()
        if isinstance(value, rewriter.RewriteRule)
    }
    return {
        rule: rule.name or variables.get(id(rule._replacement_pattern), "unnamed_rule")
        for rule in rewriter._DEFAULT_REWRITE_RULES
    }


def _recording_folds(model: Any) -> Any:
    """Return a patch that notes each node which the constant folder replaces with its value."""
    from onnx_ir import serde
    from onnxscript.optimizer._constant_folding import FoldConstantsPass

    new_initializer = FoldConstantsPass.new_initializer

    def patched(folder: Any, node: Any, array: Any) -> Any:
        operands = {value.name: value.const_value for value in node.inputs if value is not None}
        _folded.append([model.opset_import, serde.serialize_node(node), operands])
        return new_initializer(folder, node, array)

    _folded.clear()
    return mock.patch.object(FoldConstantsPass, "new_initializer", patched)
