"""The lines of a short script that build and call a Relax module, wherever that has come from."""

from __future__ import annotations

from ...core.case import Case
from ...core.pipeline import Pipeline
from .targets import NATIVE

IMPORTS = ("import tvm", "from tvm import relax")
_THIS_PROCESSOR = "{'kind': 'llvm', 'opt-level': 3, 'mcpu': tvm.target.codegen.llvm_get_system_cpu()}"


def target_source(pipeline: Pipeline) -> str:
    """Return an expression for the pipeline's target."""
    return _THIS_PROCESSOR if NATIVE in pipeline.conditions else repr(pipeline.options["target"])


def building(pipeline: Pipeline) -> list[str]:
    """Return the lines that make a `machine` of `module`, as `driver.optimise` and `driver.virtual_machine` do."""
    options = pipeline.options
    context = (
        f", tvm.transform.PassContext(disabled_pass={[*pipeline.disabled]!r})" if pipeline.disabled else ""
    )
    stock = "relax.get_default_pipeline(target)" if options["fuse"] else "relax.get_pipeline('default')"
    mode = ", exec_mode='compiled'" if options.get("mode") == "compiled" else ""
    named = [name for name in options["passes"] if name not in pipeline.disabled]
    return [
        f"target = tvm.target.Target({target_source(pipeline)})",
        f"with target{context}:",
        *(f"    module = relax.transform.{name}()(module)" for name in named),
        f"    module = {stock}(module)",
        f"machine = relax.VirtualMachine(relax.build(module, target, relax_pipeline=None{mode}), tvm.cpu())",
    ]


def calling(case: Case, names: list[str]) -> str:
    """Return the line that sets `result`, with the inputs of these names as the arguments of `main`."""
    arrays = "inputs.values()" if names == list(case.inputs) else f"map(inputs.get, {names!r})"
    return f"result = machine['main'](*map(tvm.runtime.tensor, {arrays}))"
