"""Applies a user's fx pass or `torch.compile` back end to a model. These functions are copied into reproducers."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...core.case import Array


class Proxy(torch.fx.Proxy):  # type: ignore[misc]
    """Records `x[i] = y` too, as Dynamo does."""

    def __setitem__(self, index: Any, value: Any) -> None:
        import operator

        self.tracer.create_proxy("call_function", operator.setitem, (self, index, value), {})


class Tracer(torch.fx.Tracer):  # type: ignore[misc]
    """Traces with `Proxy`, and keeps the calls that make a tensor of nothing, since a later one may write to that."""

    proxy_buffer_attributes = True

    def proxy(self, node: Any) -> Any:
        return Proxy(node, self)

    def trace(self, root: Any, concrete_args: Any = None) -> Any:
        tracer = self

        class Factories(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                result = func(*args, **kwargs or {})
                if isinstance(result, torch.Tensor):
                    return tracer.create_proxy("call_function", func, tuple(args), kwargs or {})
                return result

        with Factories():
            return super().trace(root, concrete_args)


class Graphs(torch.nn.Module):  # type: ignore[misc]
    """Holds one graph for each call of a model, since a pass may rely on the shapes that it is shown."""

    def __init__(self, calls: list[Any], graphs: list[Any]) -> None:
        super().__init__()
        self.calls, self.graphs = calls, torch.nn.ModuleList(graphs)

    def forward(self, *arguments: Any) -> Any:
        shapes = [[x.shape for x in call] for call in self.calls]
        return self.graphs[shapes.index([x.shape for x in arguments])](*arguments)


class Function(torch.nn.Module):  # type: ignore[misc]
    """Holds a plain function that a pass has returned."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def callee_of(model: Any) -> Any:
    """Return the part of a model that is to be compiled."""
    return getattr(model, "callee", model)


def with_callee(model: Any, callee: Any) -> Any:
    """Return the model with another in the place of the part that is to be compiled. It may change `model`."""
    if not hasattr(model, "callee"):
        return callee
    model.callee = callee
    return model


def as_graphs(model: Any, inputs: dict[str, Array]) -> Any:
    """Return a copy of the model with fx graphs for its compiled part. Each node has its `tensor_meta`."""
    from torch.fx.passes.shape_prop import ShapeProp

    model, calls = copy.deepcopy(model), {}

    def note(module: Any, arguments: Any) -> None:
        calls[tuple(x.shape for x in arguments)] = copy.deepcopy([x.detach() for x in arguments])

    with torch.no_grad():
        if not isinstance(callee := callee_of(model), Graphs):
            with callee.register_forward_pre_hook(note):
                model(*map(torch.tensor, inputs.values()))
            callee = Graphs(
                [*calls.values()], [torch.fx.GraphModule(callee, Tracer().trace(callee)) for _ in calls]
            )
        for graph, arguments in zip(callee.graphs, callee.calls, strict=True):
            if isinstance(graph, torch.fx.GraphModule):
                ShapeProp(graph).propagate(*copy.deepcopy(arguments))
    return with_callee(model, callee)


def after_fx_pass(transform: Callable[[Any], Any], model: Any) -> Any:
    """Return a model of `as_graphs` after a pass, which returns a callable, a graph or a `PassResult`, or works in place."""
    graphs = callee_of(model).graphs
    for place, before in enumerate(graphs):
        result = transform(before)
        result = getattr(result, "graph_module", result)
        if isinstance(result, torch.fx.Graph):
            result = torch.fx.GraphModule(before, result)
        elif callable(result) and not isinstance(result, torch.nn.Module):
            result = Function(result)
        graphs[place] = after = result if isinstance(result, torch.nn.Module) else before
        if isinstance(after, torch.fx.GraphModule):
            after.recompile()
    return model


def is_back_end(transform: Callable[..., Any]) -> bool:
    """Say whether it takes a graph and its example inputs, as a back end of `torch.compile` does."""
    try:
        inspect.signature(transform).bind(None)
    except TypeError:
        return True
    return False


def with_back_end(back_end: Callable[..., Any], model: Any) -> Any:
    """Return the model with its callee under `torch.compile`, which calls the back end in the first run."""
    torch.compiler.reset()
    dynamic = getattr(model, "dynamic", False)
    return with_callee(
        model, torch.compile(callee_of(model), backend=back_end, fullgraph=True, dynamic=dynamic)
    )


def run_transformed(
    passes: Sequence[Callable[..., Any]], model: Any, inputs: dict[str, Array]
) -> list[Array]:
    """Apply fx passes, of which the last may be a back end, and return the outputs."""
    for each in passes:
        model = (
            with_back_end(each, model) if is_back_end(each) else after_fx_pass(each, as_graphs(model, inputs))
        )
    with torch.no_grad():
        results = model(*map(torch.tensor, inputs.values()))
    return [y.numpy(force=True) for y in (results if isinstance(results, tuple) else [results])]
