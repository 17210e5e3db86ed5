"""What `check_pass` needs for an fx pass or a `torch.compile` back end. torch is imported only where it has a model."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...core.case import Case, definition
from ...core.errors import InvalidProgram, Unsupported, UsageError
from ...core.messages import first_line, headline
from ..torch.exports import without_trace_log
from .program import Program
from .spelling import METHOD, operator_of

#: The attributes in which a model notes whether the latest pass has changed it, and that it is under a back end.
_CHANGED, _COMPILED = "_aifuzz_changed", "_aifuzz_compiled"


def applied(case: Case, model: Any, transform: Any, call: Callable[..., Any]) -> Any:
    """Return the model after a pass. For a whole program that gets an fx graph, and for one call the module."""
    from . import transforms

    with warnings.catch_warnings(action="ignore"), without_trace_log():
        if transforms.is_back_end(transform):
            return _under_back_end(case, model, call)
        if not isinstance(definition(case), Program):
            return call(model)
        if getattr(model, _COMPILED, False):
            raise UsageError("a back end of torch.compile must be the last of the passes")
        try:
            model = transforms.as_graphs(model, case.inputs)
        except Exception as error:
            if _graphs(model):  # An earlier pass has broken it, and is blamed once its result is judged.
                return model
            raise Unsupported(f"fx cannot trace the program: {headline(error)}") from error
        before = _code(model)
        transforms.after_fx_pass(call, model)
    setattr(model, _CHANGED, _code(model) != before)
    return model


def _under_back_end(case: Case, model: Any, call: Callable[..., Any]) -> Any:
    """Compile the model now, so that an error of the back end comes out of the pass as it is."""
    import torch

    from . import transforms

    errors = torch._dynamo.exc
    model = transforms.with_back_end(lambda graph, examples: call(graph, examples), model)
    try:
        with torch.no_grad():
            model(*map(torch.tensor, case.inputs.values()))
    except errors.BackendCompilerFailed as error:
        raise error.inner_exception from None
    except errors.TorchDynamoException as error:
        raise Unsupported(f"Dynamo cannot capture the program: {first_line(error)}") from error
    except Exception:
        pass  # It fails again when it is judged, as a result that cannot be run.
    vars(model).update({_CHANGED: True, _COMPILED: True})
    return model


def _graphs(model: Any) -> list[Any]:
    import torch

    return [each for each in model.modules() if isinstance(each, torch.fx.GraphModule)]


def _code(model: Any) -> list[str]:
    """Return the code of the model's graphs, and the class of each other module in it."""
    return [getattr(each, "code", type(each).__name__) for each in model.modules()]


def has_changed(model: Any) -> bool:
    return bool(getattr(model, _CHANGED, False))


def validate(program: Any) -> None:
    """Raise `InvalidProgram` if a module has an fx graph that is malformed."""
    for each in _graphs(program) if hasattr(program, "modules") else ():
        try:
            each.graph.lint()
        except RuntimeError as error:
            raise InvalidProgram(first_line(error)) from error


def operators(model: Any) -> list[str]:
    """Return the operator of each node of a model's fx graph. A model that is not traced yet is traced for this."""
    from ..torch.names import name_of
    from . import transforms

    graphs = [each.graph for each in _graphs(model)]
    with suppress(Exception):
        graphs = graphs or [transforms.Tracer().trace(transforms.callee_of(model))]
    found = []
    for node in graphs[0].nodes if graphs else ():
        if node.op == "call_method":
            found.append(METHOD + node.target)
        elif node.op == "call_function":  # Python's own operators have no name in torch.
            found.append(
                name_of(node.target) or f"{METHOD}__{getattr(node.target, '__name__', '').strip('_')}__"
            )
    return list(map(operator_of, found))
