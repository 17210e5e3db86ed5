"""Wraps a call as a `torch.nn.Module`. This is the `LibraryAdapter` of torch."""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any

from ..calls.call import Call, Output, arguments, elements, literal
from .exports import EXPORTERS, to_onnx

__all__ = ["EXPORTERS", "allowed", "invoke", "is_model", "load", "source", "to_onnx"]

#: Every public function in these works on tensors alone.
_NAMESPACES = {
    f"torch.{name}" for name in ("nn.functional", "linalg", "fft", "special", "masked", "signal.windows")
}
#: ATen operators that reach files, the terminal, or memory outside their operands.
_UNSAFE = re.compile(
    r"_?(from_file|save|load|set|print|record_stream|share_memory|pin_memory|reshape_alias)_?$"
    r"|_?(resize|test|sparse|nested)|.*unsafe_(index|view)"
)
#: Operators that ATen has no name for.
_PYTHON_OPERATORS = frozenset(
    """
    T H mT mH bfloat16 bool byte char double float half int long short cfloat cdouble unique
    svd_lowrank pca_lowrank lu lobpcg unravel_index
    contiguous
    __getitem__ __radd__ __rsub__ __rmul__ __rdiv__ __rtruediv__ __rfloordiv__ __rmod__ __rpow__ __rmatmul__
    __rand__ __ror__ __rxor__ __floordiv__ __invert__ __eq__ __ne__
    """.split()  # noqa: SIM905
)
PROPERTIES = {"T", "H", "mT", "mH"}

_FILL = """
generator = torch.Generator().manual_seed(0)
for weight in model.layer.parameters():
    weight.copy_(torch.rand(weight.shape, generator=generator) * 2 - 1)
for name, statistic in model.layer.named_buffers():
    if "running" in name:
        statistic.copy_(torch.rand(statistic.shape, generator=generator) + 0.5)
"""


def load() -> None:
    import torch  # noqa: F401


def _is_aten(name: str) -> bool:
    """Return whether ATen has a safe operator of this name that gives tensors."""
    import torch

    if name in ("name", "__file__"):  # These are attributes of the namespace itself.
        return False
    found: Any = getattr(torch.ops.aten, name, None)
    if not hasattr(found, "overloads"):
        return False
    schemas = [getattr(found, overload)._schema for overload in found.overloads()]
    # TorchScript keeps its built-in functions in the same namespace.
    gives_tensors = any("Tensor" in str(result.type) for schema in schemas for result in schema.returns)
    return gives_tensors and not _UNSAFE.match(name)


@functools.cache
def allowed(name: str) -> bool:
    import torch

    space, _, last = name.rpartition(".")
    if space.rpartition(".")[0] == "torch.ops.aten":
        return allowed(space) and last in getattr(torch.ops.aten, space.rpartition(".")[2]).overloads()
    if space == "torch.ops.aten":
        return _is_aten(last)
    if space not in {"torch", "torch.Tensor", "torch.nn", *_NAMESPACES}:
        return False
    found = functools.reduce(lambda owner, word: getattr(owner, word, None), name.split(".")[1:], torch)
    if space == "torch.nn":
        is_layer = isinstance(found, type) and issubclass(found, torch.nn.Module)
        return is_layer and not re.search("Parallel|Lazy", last)
    if space in _NAMESPACES:
        return _is_function_of(space, found) and not last.startswith(("_", "has_torch_function"))
    if isinstance(found, torch.dtype | torch.memory_format | torch.layout):
        return True
    is_function = callable(found) and not isinstance(found, type)
    is_property = space == "torch.Tensor" and last in PROPERTIES
    return (is_function or is_property) and (last in _PYTHON_OPERATORS or _is_aten(last))


def _is_function_of(space: str, found: object) -> bool:
    """Return whether something is a function of that namespace, and not one that it has only imported."""
    module = getattr(found, "__module__", None) or "torch"
    if inspect.isbuiltin(found):
        return module.startswith("torch")
    return inspect.isfunction(found) and module.startswith(space)


def is_model(program: object) -> bool:
    import torch

    return isinstance(program, torch.nn.Module)


def invoke(model: Any, tensors: list[Any]) -> Any:
    return model(*tensors)


def _expression(call: Call) -> str:
    """Return source for the call itself, inside `forward`."""

    def tensor(name: str) -> str:
        operand = name if call.tensors[name].data is None else f"self.{name}"
        return f"{operand}.clone()" if call.tensors[name].written else operand

    if call.init_args is not None:
        return f"self.layer({arguments(call.args, call.kwargs, tensor)})"
    space, _, method = call.target.rpartition(".")
    starts_with_tensor = call.args and isinstance(call.args[0], dict) and "tensor" in call.args[0]
    if space != "torch.Tensor" or not starts_with_tensor:
        return f"{call.target}({arguments(call.args, call.kwargs, tensor)})"
    member = f"{literal(call.args[0], tensor)}.{method}"
    return member if method in PROPERTIES else f"{member}({arguments(call.args[1:], call.kwargs, tensor)})"


def _result(name: str, output: Output) -> str:
    """Return source for one output, where `name` is the source for the operator's result."""
    name += "".join(f"[{index}]" for index in output.path)
    if output.exotic == "complex":
        return f"torch.view_as_real({name}.resolve_conj())"
    return f"{name}.float()" if output.exotic else name


def _setup_lines(call: Call) -> list[str]:
    """Return the statements of `__init__`: the constants, the layer, and the note of the free axes."""
    lines = []
    for name, tensor in call.tensors.items():
        if tensor.data is not None:
            reshape = "" if len(tensor.shape) == 1 else f".reshape({tensor.shape})"
            values = f"torch.tensor({elements(tensor)}, dtype=torch.{tensor.dtype}){reshape}"
            lines.append(f"self.register_buffer({name!r}, {values})")
    if call.init_args is not None:
        floats = [t.dtype for t in call.tensors.values() if t.dtype.startswith("float")]
        cast = f".to(torch.{floats[0]})" if floats and floats[0] != "float32" else ""
        settings = arguments(call.init_args, call.init_kwargs, lambda name: f"self.{name}")
        lines.append(f"self.layer = {call.target}({settings}){cast}")
    if any(tensor.free for tensor in call.tensors.values()):
        lines.append(f"self.free_axes = {[list(call.tensors[name].free) for name in call.inputs]}")
    return lines


def _forward_lines(call: Call) -> list[str]:
    """Return the statements of `forward`."""
    outputs = call.outputs or [Output()]
    if len(outputs) == 1:
        return [f"return {_result(_expression(call), outputs[0])}"]
    return [f"y = {_expression(call)}", f"return {', '.join(_result('y', output) for output in outputs)}"]


def source(call: Call) -> str:
    lines = ["import torch", "", "", "class Model(torch.nn.Module):"]
    if setup := _setup_lines(call):
        lines += ["    def __init__(self):", "        super().__init__()"]
        lines += [*(f"        {line}" for line in setup), ""]
    lines.append(f"    def forward(self, {', '.join(call.inputs)}):")
    lines += [f"        {line}" for line in _forward_lines(call)]
    lines += ["", "", "model = Model().eval().requires_grad_(False)"]
    return "\n".join(lines) + (_FILL if call.init_args is not None else "\n")
