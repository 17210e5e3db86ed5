"""A program as TVMScript. Its names and attributes must have passed `storage.check`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ...core.arrays import unpack
from ..tir import printer as tir
from ..tir import scalars
from ..tir.printer import indented
from . import nodes as n


def _tuple(texts: Iterable[str]) -> str:
    texts = list(texts)
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def _dims(dims: Iterable[n.Dim]) -> list[str]:
    return [text[1:-1] if (text := scalars.text(dim)).startswith("(") else text for dim in dims]


def type_text(type: n.Type, portable: bool = False, quoted: bool = False) -> str:
    """With `portable`, TVM 0.25 reads it too. With `quoted`, symbolic extents are strings, as in its signatures."""
    dims = [repr(text) if quoted and not text.isdigit() else text for text in _dims(n.dims_of(type))]
    if isinstance(type, n.Tensor):
        return f'R.Tensor({_tuple(dims)}, "{type.dtype}")'
    if isinstance(type, n.ShapeType):
        return f"R.Shape([{', '.join(dims)}])"
    if isinstance(type, n.PrimType):
        return f'R.Prim("{type.dtype}")' if portable else f"T.{type.dtype}"
    if isinstance(type, n.TupleType):
        return f"R.Tuple({', '.join(type_text(field, portable, quoted) for field in type.fields)})"
    if type.kind == "any":
        return "R.Object" if portable else "R.Any"
    known = [f'dtype="{type.dtype}"'] * bool(type.dtype) + [f"ndim={type.ndim}"] * (type.ndim >= 0)
    return f"R.{type.kind.title()}({', '.join(known)})"


def _values(x: np.ndarray) -> str:
    if x.ndim:
        return f"[{', '.join(_values(np.asarray(row)) for row in x)}]"
    # `str` gives the shortest digits that read back as the same value of the array's own type.
    return str(x[()]) if np.isfinite(x) else f'float("{x}")'


def _constant(x: np.ndarray) -> str:
    if 0 in x.shape[:-1]:  # Nested lists end at the first empty axis.
        return f'R.zeros(R.shape({list(x.shape)}), dtype="{x.dtype}")'
    return f'R.const({_values(x)}, "{x.dtype}")'


class _ModulePrinter:
    def __init__(self, program: n.Program, standalone: bool) -> None:
        self._program = program
        self._standalone = standalone

    def type(self, type: n.Type, quoted: bool = False) -> str:
        return type_text(type, self._standalone, quoted and self._standalone)

    def expression(self, value: n.Expr) -> str:
        parts = [self.expression(operand) for operand in n.operands(value)]
        if isinstance(value, n.Var):
            return value.name
        if isinstance(value, n.Const):
            return _constant(unpack(value.array))
        if isinstance(value, n.Shape):
            return f"R.shape([{', '.join(_dims(value.dims))}])"
        if isinstance(value, n.Prim):
            return f"R.prim_value({_dims([value.value])[0]})"
        if isinstance(value, n.Item):
            return f"{parts[0]}[{value.index}]"
        if isinstance(value, n.Op):
            return (
                f"R.{value.name}({', '.join([*parts, *(f'{k}={v!r}' for k, v in value.attributes.items())])})"
            )
        if isinstance(value, n.Call):
            return (
                f"{'Module.' * (value.callee in self._program.functions)}{value.callee}({', '.join(parts)})"
            )
        if isinstance(value, n.Foreign):
            return f"recorded({', '.join(parts)})"
        if isinstance(value, n.CallTir):
            results = value.result.fields if isinstance(value.result, n.TupleType) else None
            types = type_text(value.result) if results is None else f"[{', '.join(map(type_text, results))}]"
            return f"R.call_tir(Module.{value.kernel}, {_tuple(parts)}, {'' if self._standalone else 'out_ty='}{types})"
        return _tuple(parts)

    def binding(self, binding: n.Binding) -> Iterator[str]:
        name, value = binding.name, binding.value
        if isinstance(value, n.Function):
            yield from self.function(name, value, private=False, declare=False)
        elif isinstance(value, n.If):
            for head, body in (
                (f"if {self.expression(value.condition)}:", value.then),
                ("else:", value.otherwise),
            ):
                yield head
                yield from indented([*self.body(body), *self.binding(n.Binding(name, body.result))])
        elif isinstance(value, n.Cast) and binding.type:
            yield f"{name} = R.match_cast({self.expression(value.value)}, {self.type(binding.type)})"
        else:
            # The parser reads `R.Shape([])` as any shape, so that annotation would change the program.
            annotated = self._standalone and isinstance(value, n.Op) and binding.type != n.ShapeType(())
            shown = binding.type if annotated else None
            yield f"{name}{f': {self.type(shown)}' if shown else ''} = {self.expression(value)}"

    def body(self, body: n.Body) -> Iterator[str]:
        for bindings, outputs in n.blocks(body):
            lines = [line for binding in bindings for line in self.binding(binding)]
            yield from (
                lines
                if outputs is None
                else ["with R.dataflow():", *indented([*lines, f"R.output({', '.join(outputs)})"])]
            )

    def function(self, name: str, function: n.Function, private: bool, declare: bool = True) -> Iterator[str]:
        options = ", ".join(["private=True"] * private + ["pure=False"] * (not function.pure))
        parameters = ", ".join(
            f"{key}: {self.type(type, declare)}" for key, type in function.parameters.items()
        )
        yield f"@R.function{f'({options})' * bool(options)}"
        yield f"def {name}({parameters}){f' -> {self.type(function.result, declare)}' if function.result else ''}:"
        above = set() if self._standalone else _in_signatures(function)
        inner = sorted(set(n.symbols_of(function)) - above) if declare else []
        yield from indented([f"R.func_attr({function.attributes!r})"] * bool(function.attributes))
        yield from indented(f"{symbol} = T.int64()" for symbol in inner)
        yield from indented([*self.body(function.body), f"return {self.expression(function.body.result)}"])


def _in_signatures(function: n.Function) -> set[str]:
    return n.defined_by(function.parameters.values())


def script(program: n.Program, standalone: bool = False) -> str:
    """With `standalone`, it is for a script that any release of TVM from 0.25 on may run.

    Each operator then has the type that is expected of it, which TVM's parser checks.
    """
    printer = _ModulePrinter(program, standalone)
    symbols = {name for kernel in program.kernels.values() for name in tir.symbols(kernel)}
    symbols |= {name for function in program.functions.values() for name in _in_signatures(function)}
    members = [
        tir.script(kernel, name, private=True).splitlines() if standalone else list(tir.lines(name, kernel))
        for name, kernel in program.kernels.items()
    ]
    members += [
        list(printer.function(name, f, private=name != "main")) for name, f in program.functions.items()
    ]
    head = "".join(f'{name} = TypeVar("{name}")\n' for name in sorted(symbols) if not standalone)
    return (
        f"{head}@I.ir_module\nclass Module:\n"
        + "\n\n".join("\n".join(indented(lines)) for lines in members)
        + "\n"
    )
