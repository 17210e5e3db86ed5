"""Inductor's part of the short script in `issue.md`."""

from __future__ import annotations

from ...core.backend import Backend
from ...core.format import format_of
from ..short_scripts import programs
from ..short_scripts.recipe import Recipe, Request
from .steps import arguments_without


def recipe(backend: Backend, request: Request) -> Recipe:
    """Return the lines that call `torch.compile`, which compiles only when its result is called."""
    script, source = programs.with_library_model(request.case), format_of(request.case).script(request.case)
    chosen = arguments_without(request.pipeline.disabled)
    arguments = [f"backend={chosen['backend']!r}", "fullgraph=True"]
    arguments.append("dynamic=model.dynamic" if "\nmodel.dynamic =" in source else "dynamic=False")
    options = ["model.inductor_options"] * ("\nmodel.inductor_options =" in source)
    options += [repr(chosen["options"])] if "options" in chosen else []
    contexts = ["torch.no_grad()", *[f"torch._inductor.config.patch({' | '.join(options)})"] * bool(options)]
    script.imports += ["import torch._inductor.config"] * bool(options)
    script.importing = [programs.TENSORS]
    if programs.has_free_axes(request.case):
        script.importing += [
            "for tensor, axes in zip(tensors, model.free_axes):",
            "    torch._dynamo.maybe_mark_dynamic(tensor, axes)",
        ]
    compiled = "model.callee" if "\nmodel = Caller()" in source else "model"
    script.importing += [
        f"{compiled} = torch.compile({compiled}, {', '.join(arguments)})",
        f"with {', '.join(contexts)}:",
        "    results = model(*tensors)",
    ]
    script.running = [
        "outputs = [y.numpy(force=True) for y in (results if isinstance(results, tuple) else [results])]"
    ]
    return script
