"""Triton's part of the short script in `issue.md`."""

from __future__ import annotations

import msgspec

from ...core.backend import Backend
from ...core.case import definition
from ...programs.triton.program import IMPORTS, Program
from ..short_scripts.recipe import Recipe, Request
from . import GPU
from .compiling import gpu_target, options_of, specialisation

_IN_MODEL = (
    "This script needs a GPU like {target}, and has not been run on one. The failure was seen when Triton's final LLVM IR "
    "for that target was run in pytest-aifuzz's model of a GPU, which repro.py does again on any CPU."
)
_HUGE = " To show it on a GPU, each tensor must be a slice of one of more than 2 GB."


def recipe(backend: Backend, request: Request) -> Recipe | None:
    """Return the lines that compile the kernel without a GPU, or for a failure at run time, launch it on one.

    Triton has no public switch for a pass, so there are none for a workaround.
    """
    program: Program = definition(request.case)
    launch, kernel = msgspec.to_builtins(program.launch), program.functions()[-1]
    if request.pipeline.disabled:
        return None
    script = Recipe([*IMPORTS.splitlines(), "import torch"], program=[program.source])
    if request.failure.site.phase != "run" and request.pipeline.name != GPU:
        parameters = {parameter.arg: bool(parameter.annotation) for parameter in kernel.args.args}
        arguments = (
            f"{name}={value!r}" for name, value in specialisation(parameters, launch).items() if value
        )
        script.imports.append("from triton.backends.compiler import GPUTarget")
        script.compiling = [
            f"source = triton.compiler.ASTSource({kernel.name}, {', '.join(arguments)})",
            f"triton.compile(source, GPUTarget{gpu_target(program.target)!r}, {options_of(launch)!r})",
        ]
        return script
    keywords = ", ".join(
        f"{name}={value!r}" for name, value in {**program.launch.values, **options_of(launch)}.items()
    )
    script.compiling = [
        "device = 'cuda'",
        "tensors = {name: torch.tensor(x.view('uint8'), device=device) for name, x in inputs.items()}",
        "tensors = {name: tensors[name].view(getattr(torch, x.dtype.name)) for name, x in inputs.items()}",
        *(
            f"tensors[{name!r}] = tensors[{name!r}].repeat(2).roll(1)[1 : 1 + len(inputs[{name!r}])]"
            for name in program.launch.unaligned
        ),
    ]
    if "make_tensor_descriptor" in program.source:
        script.compiling.append(
            "triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))"
        )
    script.compiling.append(f"{kernel.name}[{program.launch.grid!r}](**tensors, {keywords})")
    script.running = [
        f"names = {list(program.launch.outputs)!r}",
        "outputs = [tensors[name].cpu().view(torch.uint8).numpy().view(inputs[name].dtype) for name in names]",
    ]
    if request.pipeline.name != GPU:
        script.caveat = _IN_MODEL.format(target=program.target) + (
            _HUGE if program.launch.huge_buffers else ""
        )
    return script
