"""Wraps a call as a `torch.nn.Module`."""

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
_PROPERTIES = {"T", "H", "mT", "mH"}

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
    import torch

    found: Any = getattr(torch.ops.aten, name, None) if name not in ("name", "__file__") else None
    schemas = (
        [getattr(found, overload)._schema for overload in found.overloads()]
        if hasattr(found, "overloads")
        else []
    )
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
        return (
            isinstance(found, type)
            and issubclass(found, torch.nn.Module)
            and not re.search("Parallel|Lazy", last)
        )
    if space in _NAMESPACES:
        module = getattr(found, "__module__", None) or "torch"
        native = inspect.isbuiltin(found) and module.startswith("torch")
        own = inspect.isfunction(found) and module.startswith(space)
        return (native or own) and not last.startswith(("_", "has_torch_function"))
    if isinstance(found, torch.dtype | torch.memory_format | torch.layout):
        return True
    function = callable(found) and not isinstance(found, type)
    return (function or (space == "torch.Tensor" and last in _PROPERTIES)) and (
        last in _PYTHON_OPERATORS or _is_aten(last)
    )


def is_model(program: object) -> bool:
    import torch

    return isinstance(program, torch.nn.Module)


def invoke(model: Any, tensors: list[Any]) -> Any:
    return model(*tensors)


def _expression(call: Call) -> str:
    def tensor(name: str) -> str:
        return (
            "self." * (call.tensors[name].data is not None) + name + ".clone()" * call.tensors[name].written
        )

    if call.init_args is not None:
        return f"self.layer({arguments(call.args, call.kwargs, tensor)})"
    space, _, method = call.target.rpartition(".")
    if (
        space != "torch.Tensor"
        or not call.args
        or not isinstance(call.args[0], dict)
        or "tensor" not in call.args[0]
    ):
        return f"{call.target}({arguments(call.args, call.kwargs, tensor)})"
    member = f"{literal(call.args[0], tensor)}.{method}"
    return member if method in _PROPERTIES else f"{member}({arguments(call.args[1:], call.kwargs, tensor)})"


def _result(name: str, output: Output) -> str:
    name += "".join(f"[{index}]" for index in output.path)
    if output.exotic == "complex":
        return f"torch.view_as_real({name}.resolve_conj())"
    return f"{name}.float()" if output.exotic else name


def source(call: Call) -> str:
    setup = [
        f"self.register_buffer({name!r}, torch.tensor({elements(t)}, dtype=torch.{t.dtype})"
        f"{f'.reshape({t.shape})' * (len(t.shape) != 1)})"
        for name, t in call.tensors.items()
        if t.data is not None
    ]
    if call.init_args is not None:
        floats = [t.dtype for t in call.tensors.values() if t.dtype.startswith("float")]
        cast = f".to(torch.{floats[0]})" if floats and floats[0] != "float32" else ""
        setup.append(
            f"self.layer = {call.target}({arguments(call.init_args, call.init_kwargs, 'self.{}'.format)}){cast}"
        )
    if any(tensor.free for tensor in call.tensors.values()):
        setup.append(f"self.free_axes = {[list(call.tensors[name].free) for name in call.inputs]}")
    outputs = call.outputs or [Output()]
    body = [f"return {_result(_expression(call), outputs[0])}"]
    if len(outputs) > 1:
        body = [f"y = {_expression(call)}", f"return {', '.join(_result('y', output) for output in outputs)}"]
    lines = ["import torch", "", "", "class Model(torch.nn.Module):"]
    if setup:
        lines += [
            "    def __init__(self):",
            *(f"        {line}" for line in ("super().__init__()", *setup)),
            "",
        ]
    lines += [f"    def forward(self, {', '.join(call.inputs)}):", *(f"        {line}" for line in body)]
    lines += ["", "", "model = Model().eval().requires_grad_(False)"]
    return "\n".join(lines) + (_FILL if call.init_args is not None else "\n")
